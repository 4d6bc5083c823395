"""The parametric families, their special functions and their mixtures."""
