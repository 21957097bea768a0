"""The sequence encoders that BAR wraps. Each file can be checked against its paper."""
