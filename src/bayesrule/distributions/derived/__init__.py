"""Distributions that are derived numerically from others."""
