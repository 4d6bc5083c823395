"""Find an element on which groups of draws, such as chains, disagree significantly.

The size of a disagreement is measured by R-hat (Gelman and Rubin 1992), also of clipped and folded values (Vehtari and
others 2021). Slow chains have a large R-hat by chance, so a moderate one must also be significant.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.checking.inference.disagreement import find_disagreements
from bayesrule.inputs.draws import Chains
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.importance.weights import count_effective_draws

# The significance level, over all elements.
FALSE_ALARM = 1e-5
# Above this R-hat, the groups hardly overlap. Correct chains would have about one effective draw each.
DISJOINT_RHAT = 2.0
# R-hat is computed from at most this many evenly spaced draws of each group.
MAX_SCREENED_DRAWS = 128
# For its robust form, values are clipped to this quantile at each end.
CLIPPED_FRACTION = 0.05
# The elements with the largest R-hat get the test of significance.
MAX_TESTED_ELEMENTS = 16
# A chunk is gathered from scattered rows, which is slow if it has only a few columns.
ELEMENTS_PER_CHUNK = 128


@dataclass(frozen=True)
class Separation:
    """The index of an element on which the groups disagree, and its R-hat."""

    element: int
    rhat: float


@dataclass(frozen=True, eq=False)
class GroupedDraws:
    """``values`` are (draw, element), and ``weights`` (draw,). The groups are consecutive, with these ``lengths``."""

    values: Array
    weights: Array | None
    lengths: Array


def find_separation(draws: GroupedDraws, max_rhat: float, may_be_disjoint: bool) -> Separation | None:
    """Return an element with a significant R-hat over ``max_rhat``, or None.

    Unless ``may_be_disjoint``, groups that hardly overlap count as significant whatever their autocorrelation.
    """
    rows = _select_screened_rows(draws)
    if len(rows) < 2 or rows.shape[1] < 2:
        return None
    weights = np.ones(rows.shape) if draws.weights is None else draws.weights[rows]
    element_count = draws.values.shape[1]
    chunks = slice_chunks(element_count, max_values=ELEMENTS_PER_CHUNK)
    ratios = np.concatenate([_compute_max_variance_ratio(draws.values[rows, chunk], weights) for chunk in chunks])
    rhats = np.sqrt(1 + ratios)
    candidates = np.argsort(-rhats, kind="stable")[:MAX_TESTED_ELEMENTS]
    candidates = candidates[rhats[candidates] > max_rhat]
    if not len(candidates):
        return None
    worst = int(candidates[0])
    is_disjoint = (
        rhats[worst] > DISJOINT_RHAT and _compute_anova_p_value(ratios[worst], weights) < FALSE_ALARM / element_count
    )
    if is_disjoint and not may_be_disjoint:
        return Separation(worst, float(rhats[worst]))
    scores = np.stack([_normalise_ranks(draws.values[:, element], draws.weights) for element in candidates])
    level = FALSE_ALARM * len(candidates) / element_count
    significant = find_disagreements(scores[:, None], draws.weights, Chains(draws.lengths), level, margin=0)
    if not significant:
        return None
    element = int(candidates[significant[0].element])
    return Separation(element, float(rhats[element]))


def _select_screened_rows(draws: GroupedDraws) -> Array:
    """Return row indices (group, draw), without the groups that are far shorter than the median or have no weight."""
    lengths, starts = draws.lengths, Chains(draws.lengths).starts
    count = min(int(np.median(lengths)), MAX_SCREENED_DRAWS)
    rows = starts[:, None] + lengths[:, None] * np.arange(count) // count
    is_kept = lengths >= count // 8
    return rows[is_kept if draws.weights is None else is_kept & draws.weights[rows].any(axis=1)]


def _compute_max_variance_ratio(values: Array, weights: Array) -> Array:
    """Return each element's largest variance ratio, over its raw, clipped and folded ``values``.

    ``values`` is (group, draw, element), and ``weights`` is (group, draw).
    """
    ordered = np.sort(values[:, ::2].reshape(-1, values.shape[-1]).T)
    ranks = (np.array([CLIPPED_FRACTION, 0.5, 1 - CLIPPED_FRACTION]) * ordered.shape[1]).astype(int)
    low, median, high = ordered[:, ranks].T
    centred = values - median
    clipped = np.clip(centred, low - median, high - median)
    return np.max([_compute_variance_ratio(form, weights) for form in (centred, clipped, np.abs(clipped))], axis=0)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _compute_variance_ratio(values: Array, weights: Array) -> Array:
    """Return the variance between groups over that within, less its expectation for independent draws."""
    masses = weights.sum(axis=1)
    fractions, normalised = masses / masses.sum(), (weights / masses[:, None])[:, None]
    means, mean_squares = (normalised @ values)[:, 0], (normalised @ np.square(values))[:, 0]
    within = fractions @ np.maximum(mean_squares - means**2, 0)
    between = fractions @ (means - fractions @ means) ** 2 * len(masses) / (len(masses) - 1)
    is_resolved = between > 1e-12 * (fractions @ mean_squares)
    return np.where(is_resolved, np.maximum(between / within - 1 / _compute_median_draw_count(weights), 0), 0)


def _compute_median_draw_count(weights: Array) -> float:
    """Return the median over the groups of Kish's effective sample size."""
    return float(np.median(count_effective_draws(weights)))


def _compute_anova_p_value(variance_ratio: float, weights: Array) -> float:
    """Return the p-value of a one-way analysis of variance. Groups of a few draws can be disjoint by chance."""
    group_count, length = len(weights), _compute_median_draw_count(weights)
    return float(special.fdtrc(group_count - 1, group_count * (length - 1), variance_ratio * (length - 1)))


def _normalise_ranks(values: Array, weights: Array | None) -> Array:
    """Return the normal scores of the weighted mid-ranks of ``values``."""
    codes = np.unique(values, return_inverse=True)[1]
    masses = np.bincount(codes, weights)
    levels = (np.cumsum(masses) - masses / 2) / masses.sum()
    return special.ndtri(np.clip(levels, 0.5 / len(values), 1 - 0.5 / len(values)))[codes]
