"""Test whether a callback is elementwise: whether its value for one element, row or draw is independent of the others.

The test is the same in each case. The callback is evaluated again on subsets of its input, and must reproduce the
values that it gave for those elements on the full input.
"""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from bayesrule._logging import logger
from bayesrule._types import Array

# Two evaluations may differ by this fraction of each value, which allows for float32 inside a callback, plus this
# fraction of the largest value, which allows for cancellation.
RELATIVE_TOLERANCE = 1e-5
SCALE_TOLERANCE = 1e-9
# The size of the subset of draws. It is prime, and unlike any usual number of elements.
SUBSET_DRAW_COUNT = 61
# Up to this many draws, half of them may well have the same extreme as all, so each is tested alone.
MAX_DRAWS_TESTED_ALONE = 8


def is_numerically_equal(
    actual: Array | None,
    expected: Array,
    relative_tolerance: float = RELATIVE_TOLERANCE,
    scale_tolerance: float = SCALE_TOLERANCE,
    axis: int | None = None,
) -> bool:
    """Return whether two evaluations are equal up to rounding. NaN equals NaN, and None is a failed evaluation.

    ``scale_tolerance`` is a fraction of the largest finite magnitude in ``expected``, along ``axis``.
    """
    if actual is None or actual.shape != expected.shape:
        return False
    is_equal = (actual == expected) | (pd.isna(actual) & pd.isna(expected))
    if is_equal.all() or object in (actual.dtype, expected.dtype):
        return bool(is_equal.all())
    scale = np.abs(expected).max(axis=axis, initial=0, where=np.isfinite(expected))
    with np.errstate(over="ignore"):  # the difference of two huge values
        return np.allclose(actual, expected, relative_tolerance, scale_tolerance * scale, equal_nan=True)


def find_dependent_subset(
    evaluate_subset: Callable[[Array], Array | None],
    values: Array,
    subsets: Iterable[Array],
    is_equal: Callable[[Array | None, Array], bool] = is_numerically_equal,
) -> Array | None:
    """Return the first of the index arrays ``subsets`` on which a callback does not reproduce its ``values``, or None.

    ``values`` is its result on the full input, with the elements on the first axis. ``evaluate_subset(indices)`` calls
    it on those elements alone.
    """
    for indices in subsets:
        with np.errstate(all="ignore"):  # a user's function, on trial input
            subset_values = evaluate_subset(indices)
        if not is_equal(subset_values, values[indices]):
            return indices
    return None


def validate_draw_independence(name: str, values: Array, evaluate_subset: Callable[[Array], Array]) -> None:
    """Raise ValueError if the value of the callback ``name`` for one draw depends on the other draws.

    ``values`` has the draws on its first axis, and ``evaluate_subset(indices)`` calls the callback on those draws.
    """

    def evaluate_floats(indices: Array) -> Array:
        return np.asarray(evaluate_subset(indices), dtype=float)

    try:
        indices = find_dependent_subset(evaluate_floats, values, _select_draw_subsets(values))
    except ValueError:
        logger.debug("%s fails on a subset of the draws, so its independence across draws is not tested", name)
        return
    if indices is None:
        return
    with np.errstate(all="ignore"):  # a user's function, on trial input
        is_deterministic = is_numerically_equal(evaluate_floats(indices), evaluate_floats(indices))
    if is_deterministic:  # a random callback cannot be tested
        raise ValueError(
            f"{name} mixes draws: its value for one draw depends on the others. Draws are on the first axis, so work "
            "along the others: write t[:, 0] for t[0], t / t[:, :1] for t / t[0], and t.max(axis=1) or "
            't.max("group") for t.max().'
        )


def _select_draw_subsets(values: Array) -> list[Array]:
    """Return index arrays of draws whose mean, extremes and order all differ from those of the full sample.

    Of a large sample, these are draws with values above the median but under the maximum, in descending order.
    """
    if len(values) <= MAX_DRAWS_TESTED_ALONE:
        return [np.array([draw, draw]) for draw in range(len(values))]
    spaced = np.arange(0, len(values), max(1, len(values) // (2 * SUBSET_DRAW_COUNT + 2)))
    descending = spaced[np.argsort(values[spaced].reshape(len(spaced), -1)[:, -1])[::-1]]
    return [descending[1 : min(SUBSET_DRAW_COUNT, len(spaced) // 2) + 1]]
