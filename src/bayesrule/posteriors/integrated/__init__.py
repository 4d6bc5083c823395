"""Posteriors with parameters that are integrated numerically, and a block that is conjugate given those."""
