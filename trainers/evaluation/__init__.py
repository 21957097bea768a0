"""Evaluation of a run: the cases of a split, their metrics, and the stored results."""
