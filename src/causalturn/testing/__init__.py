"""Random models of the real architectures, for tests and benchmarks."""
