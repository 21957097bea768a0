"""Export of a run as files for a service that has no PyTorch."""
