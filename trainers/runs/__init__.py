"""Stored runs: their records, their checkpoints, and the checks on a warm start."""
