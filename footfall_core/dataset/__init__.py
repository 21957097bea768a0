"""The format of a prepared dataset, which docs/formats.md describes for users."""
