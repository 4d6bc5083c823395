"""Evaluate a formula only at the elements that need it, whereas ``np.where`` evaluates both branches everywhere."""

from collections.abc import Callable

import numpy as np

from bayesrule._types import Array

type Formula = Callable[..., Array]


def evaluate_piecewise(condition: Array, if_true: Formula, if_false: Formula, *arguments: Array) -> Array:
    """Return ``if_true(*arguments)`` where ``condition`` holds, and ``if_false(*arguments)`` elsewhere."""
    condition, *broadcast = np.broadcast_arrays(condition, *arguments)
    true_count = np.count_nonzero(condition)
    if true_count in (0, condition.size):
        return np.asarray((if_true if true_count else if_false)(*broadcast))
    values = np.empty(condition.shape)
    for formula, index in ((if_true, np.nonzero(condition)), (if_false, np.nonzero(~condition))):
        values[index] = formula(*(argument[index] for argument in broadcast))
    return values


def recompute_masked(mask: Array, values: Array, formula: Formula, *arguments: Array) -> Array:
    """Return ``formula(*arguments)`` where ``mask`` is true, and ``values`` elsewhere. The formula gets flat arrays."""
    if not mask.any():
        return values
    mask, values, *broadcast = np.broadcast_arrays(mask, values, *arguments)
    values = values.copy()
    values[mask] = formula(*(argument[mask] for argument in broadcast))
    return values
