"""Split a component into a conjugate block and the parameters that are integrated numerically."""
