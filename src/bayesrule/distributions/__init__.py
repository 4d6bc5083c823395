"""Exact probability distributions as immutable values, built on SciPy's special functions."""
