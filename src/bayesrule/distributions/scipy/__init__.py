"""Adapters for SciPy's distributions."""
