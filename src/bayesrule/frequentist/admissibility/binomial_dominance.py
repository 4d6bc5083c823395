"""Search for a binomial rule that dominates a given one under squared error.

A linear program finds a direction that lowers the risk on a grid of rates. The Bernstein form of the difference in risk
then proves dominance on all of [0, 1].
"""

import numpy as np
from scipy import special

from bayesrule._types import Array

# Beyond this many trials the search takes too long.
MAX_TRIALS = 500
# The size of the grid of rates at which the risk must fall.
MIN_RATES, RATES_PER_TRIAL = 200, 4
# The grid stays this far from 0 and 1.
BOUND_MARGIN = 1e-14
# A smaller improvement is within the tolerance of the linear program.
MIN_IMPROVEMENT = 1e-7
MAX_SUBDIVISIONS = 24
TINY = np.finfo(float).tiny


def find_dominating_table(table: Array) -> Array | None:
    """Return an action per count that dominates the actions in ``table``, or None if the search finds none."""
    from scipy.optimize import linprog

    n = len(table) - 1
    # A leading run of zeros or a trailing run of ones is fixed, or the risk would rise near that bound.
    leading_zeros = np.logical_and.accumulate(table == 0)
    trailing_ones = np.logical_and.accumulate(table[::-1] == 1)[::-1]
    is_adjustable = ~leading_zeros & ~trailing_ones
    if n > MAX_TRIALS or not is_adjustable.any():
        return None
    theta = np.clip(
        np.sin(np.linspace(0, np.pi / 2, MIN_RATES + RATES_PER_TRIAL * n)) ** 2, BOUND_MARGIN, 1 - BOUND_MARGIN
    )
    counts = np.flatnonzero(is_adjustable)
    log_likelihoods = special.xlogy(counts, theta[:, None]) + special.xlog1py(n - counts, -theta[:, None])
    probabilities = special.softmax(log_likelihoods - special.betaln(counts + 1, n - counts + 1), axis=1)
    # A step t * e in the actions changes the risk by 2 t (gradients @ e) + t**2 (probabilities @ e**2).
    gradients = probabilities * (table[is_adjustable] - theta[:, None])
    row_norms = np.abs(gradients).sum(axis=1, keepdims=True).clip(TINY)
    result = linprog(
        np.append(np.zeros(len(counts)), -1),
        A_ub=np.column_stack([gradients / row_norms, np.ones(len(theta))]),
        b_ub=np.zeros(len(theta)),
        bounds=[(-1, 1)] * len(counts) + [(0, 1)],
    )
    if not result.success or result.x[-1] < MIN_IMPROVEMENT:
        return None
    direction = result.x[:-1]
    better = table.copy()
    better[is_adjustable] += direction * np.min(-(gradients @ direction) / (probabilities @ direction**2).clip(TINY))
    return better if is_dominant(better, table) else None


def is_dominant(better: Array, table: Array) -> bool:
    """Return whether the risk of ``better`` is at most that of ``table`` on all of [0, 1], and not identical to it.

    The difference is a polynomial in theta. It is not positive on an interval where none of its Bernstein
    coefficients is, and subdividing the intervals makes that test sharp.
    """
    n, counts = len(table) - 1, np.arange(len(table))
    change = better - table
    # With s = better + table, each count adds its probability times change * (s * (1 - theta) + (s - 2) * theta).
    failure_terms = np.append(change * (better + table) * (n + 1 - counts), 0)
    success_terms = np.append(0, change * (better + table - 2) * (counts + 1))
    coefficients = failure_terms + success_terms
    operation_count = 4 * MAX_SUBDIVISIONS * (n + 2)  # a bound on the roundings of any coefficient
    rounding_error = operation_count * np.finfo(float).eps * (np.abs(failure_terms) + np.abs(success_terms))
    unproved = (coefficients + rounding_error)[None]
    for _ in range(MAX_SUBDIVISIONS):
        unproved = unproved[(unproved > 0).any(axis=1)]
        if not len(unproved):
            return bool(coefficients.any())
        if (unproved[:, [0, -1]] > 0).any():
            return False
        left, right = np.empty((2, *unproved.shape))
        for level in range(n + 2):  # de Casteljau's subdivision
            left[:, level], right[:, -1 - level] = unproved[:, 0], unproved[:, -1]
            unproved = (unproved[:, 1:] + unproved[:, :-1]) / 2
        unproved = np.vstack([left, right])
    return False
