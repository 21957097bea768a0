"""CPU kernels. `python -m benchmarks.ops` times each against its reference."""
