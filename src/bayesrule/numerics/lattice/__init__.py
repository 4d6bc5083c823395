"""The trapezoid rule on adaptive lattices, for densities in up to six dimensions."""
