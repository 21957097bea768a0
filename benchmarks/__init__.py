"""Benchmarks of speed, scale and accuracy. docs/benchmarks.md and docs/results.md have their results."""
