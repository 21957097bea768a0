"""Ranking over the full catalog, shared by evaluation and recommendation."""
