"""Models and problems with known answers, which the tests and the benchmarks share."""
