"""Reports on datasets, runs and sweeps."""
