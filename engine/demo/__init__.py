"""A simulated shop whose truth is known: it drives the demo, the tests and the benchmarks."""
