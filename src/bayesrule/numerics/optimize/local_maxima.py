"""The local maxima of a function of one variable, by grid search and refinement of brackets."""

from collections.abc import Callable

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.optimize.brackets import BEST, Brackets, refine_minimum_brackets

# The numerical error of the values, as a fraction of the largest.
RELATIVE_NOISE = 1e-13
# A maximum is located to about this fraction of the grid's spacing.
LOCATION_TOLERANCE = 1e-4


def find_highest_maxima(
    function: Callable[[Array], Array], grid: Array, values: Array, max_count: int
) -> tuple[Array, Array]:
    """Return the locations and values of up to ``max_count`` highest local maxima, given ``values`` on a sorted grid.

    If any value is not finite, the first such point is returned alone, with an infinite value.
    """
    if not np.isfinite(values).all():
        return grid[~np.isfinite(values)][:1], np.array([np.inf])
    padded = np.pad(values, 1, constant_values=-np.inf)
    maxima = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    maxima = maxima[np.argsort(-values[maxima])[:max_count]]
    triples = np.clip(maxima[:, None] + np.arange(-1, 2), 0, len(grid) - 1)
    noise = RELATIVE_NOISE * np.abs(values).max()

    def evaluate_negated(_: Array, points: Array) -> tuple[Array, Array]:
        return -function(points.ravel()).reshape(points.shape), np.full(points.shape, noise)

    start = Brackets(grid[triples], -values[triples], np.full(len(maxima), noise))
    refined = refine_minimum_brackets(evaluate_negated, start, np.full(len(maxima), np.inf), LOCATION_TOLERANCE)
    return refined.x[:, BEST], -refined.f[:, BEST]
