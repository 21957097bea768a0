"""Runs training, inference and sweeps on Ray."""
