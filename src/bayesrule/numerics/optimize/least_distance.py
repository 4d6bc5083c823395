"""Least-distance programming (Lawson and Hanson, 1974), with penalised constraints and a growing active set."""

import numpy as np
import scipy

from bayesrule._types import Array

# The cost of a squared violation, relative to that of a squared norm. Inequalities that conflict, if only by rounding,
# then give a compromise and not a failure. A much larger penalty would lose digits of the solution.
PENALTY = 1e11


def solve_least_distance(matrix: Array, lower: Array) -> Array:
    """Return the ``x`` of minimum norm with ``matrix @ x >= lower``, by non-negative least squares on the dual."""
    norms = np.linalg.norm(matrix, axis=1)
    is_nonzero = norms > 0
    matrix, lower = matrix[is_nonzero] / norms[is_nonzero, None], lower[is_nonzero] / norms[is_nonzero]
    solution, max_violation = np.zeros(matrix.shape[1]), lower.max(initial=0)
    if not 0 < max_violation < np.inf:
        return solution
    # Rows with much slack would dominate the least squares, so each row is added only once it is violated.
    is_active = np.zeros(len(lower), dtype=bool)
    while (is_violated := ~is_active & (matrix @ solution < lower)).any():
        is_active |= is_violated
        dual_matrix = np.vstack([matrix[is_active].T, np.eye(is_active.sum()) / np.sqrt(PENALTY)])
        target = np.concatenate([np.zeros(len(solution)), lower[is_active] / max_violation * np.sqrt(PENALTY)])
        solution = max_violation * scipy.optimize.nnls(dual_matrix, target)[0] @ matrix[is_active]
    return solution
