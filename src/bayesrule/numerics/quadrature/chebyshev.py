"""Polynomials through Chebyshev points, for Clenshaw-Curtis quadrature and for interpolation."""

import numpy as np
from numpy.polynomial import chebyshev

from bayesrule._types import Array

DEGREE = 16
# The nodes include both ends of [-1, 1], so the rule detects a jump next to an end.
NODES = -np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)
# ``values @ TO_COEFFICIENTS`` is the Chebyshev series that interpolates ``values`` at the nodes.
TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE)).T
WEIGHTS = TO_COEFFICIENTS[:, ::2] @ (2 / (1 - np.arange(0, DEGREE + 1, 2.0) ** 2))
# One coefficient may vanish by symmetry or by coincidence. The last three bound the error even across a jump.
_TO_LAST_COEFFICIENTS = np.ascontiguousarray(TO_COEFFICIENTS[:, -3:])


def estimate_error(values: Array) -> Array:
    """Return an estimate of the maximum error of the polynomial through ``values`` (..., node)."""
    return np.abs(values @ _TO_LAST_COEFFICIENTS) @ np.ones(_TO_LAST_COEFFICIENTS.shape[1])
