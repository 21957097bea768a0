"""Runs studies of many trials on Ray Tune."""
