"""Recommendations for the histories, item lists and output files that a user supplies."""
