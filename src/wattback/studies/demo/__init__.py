"""Generated histories, for the demo and the benchmarks."""
