"""Test each chain's location and spread against the other chains, with standard errors from batch means.

The tests against the exact posterior read a disagreement between chains as autocorrelation, and so only lose power.
Here the standard error of a chain's mean comes from the variation within chains, which one faulty chain does not
inflate.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.inputs.draws import Chains
from bayesrule.numerics.chunking import MEMORY_VALUE_COUNT, slice_chunks

BATCH_COUNT, MIN_BATCH_LENGTH = 16, 2
# The lag-1 correlation of the batch means is raised by this many standard errors, so that chains which mix slowly are
# not reported to disagree. It is then capped.
CORRELATION_MARGIN, MAX_CORRELATION = 2.0, 0.95
# That estimate is biased low for slow chains, however many there are. So more chains than this do not reduce its error.
MAX_POOLED_CHAINS = 16
# Spreads are compared by |z|, which has this mean. With z², one long excursion into a tail would flag a correct chain.
HALF_NORMAL_MEAN = (2 / np.pi) ** 0.5


@dataclass(frozen=True)
class Disagreement:
    """A significant difference between one chain and the median of the others, in one element.

    The means are of the normal scores z or, if ``is_spread``, of ``|z| - HALF_NORMAL_MEAN``.
    """

    t_statistic: float
    chain: int
    element: int
    is_spread: bool
    chain_mean: float
    reference_mean: float

    def format_finding(self, chains: Chains, element_name: str) -> str:
        label = self.chain if chains.chain_labels is None else chains.chain_labels[self.chain]
        if self.is_spread:
            reference_spread = max(self.reference_mean + HALF_NORMAL_MEAN, np.finfo(np.float32).eps)
            ratio = max(self.chain_mean + HALF_NORMAL_MEAN, 0) / reference_spread
            comparison = f"spreads {ratio:.2g} times as far from the exact centre as"
        else:
            shift = self.chain_mean - self.reference_mean
            comparison = f"lies {abs(shift):.2g} sd {'above' if shift > 0 else 'below'} that"
        return (
            f"The chains disagree: in chain {label}, {element_name} {comparison} in the others. Inspect that chain's "
            "initial point and tuning, since more of the same draws are unlikely to help."
        )


def find_disagreements(
    z: Array, weights: Array | None, chains: Chains, false_alarm: float, margin: float
) -> list[Disagreement]:
    """Return the most significant disagreement of each chain that has one, in descending order of significance.

    ``z`` holds normal scores (element, chain, draw), and ``weights`` has one value for each draw. ``false_alarm`` is
    the significance level over all elements and chains. Each chain may be biased by ``margin``.
    """
    compared = np.flatnonzero(chains.lengths >= BATCH_COUNT * MIN_BATCH_LENGTH)
    if len(compared) < 2:
        return []
    lengths = chains.lengths[compared]
    edges = chains.starts[compared, None] + lengths[:, None] * np.arange(BATCH_COUNT + 1) // BATCH_COUNT
    level = false_alarm / (2 * len(z) * len(compared))
    by_chain: dict[int, Disagreement] = {}
    for chunk in slice_chunks(len(z), z[0].size, MEMORY_VALUE_COUNT):
        scores = z[chunk].reshape(-1, z[0].size)
        for is_spread, series in ((False, scores), (True, np.abs(scores) - HALF_NORMAL_MEAN)):
            batch_means = _compute_batch_means(series if weights is None else series * weights.ravel(), edges)
            means, references, t_statistics, p_values = _compare_chain_means(batch_means, lengths, 2 * margin)
            for row, column in np.argwhere(p_values < level):
                index, chain = (row, column), int(compared[column])
                if chain not in by_chain or t_statistics[index] > by_chain[chain].t_statistic:
                    by_chain[chain] = Disagreement(
                        t_statistics[index], chain, chunk.start + row, is_spread, means[index], references[index]
                    )
    return sorted(by_chain.values(), key=lambda disagreement: -disagreement.t_statistic)


def _compute_batch_means(series: Array, edges: Array) -> Array:
    """Return the means (series, chain, batch) of ``series`` (series, draw) between ``edges`` (chain, batch + 1)."""
    sums = np.add.reduceat(np.pad(series, ((0, 0), (0, 1))), edges.ravel(), axis=1, dtype=float)
    return sums.reshape(len(series), *edges.shape)[..., :-1] / np.diff(edges)


@np.errstate(divide="ignore", invalid="ignore")  # constant chains have no variance
def _compare_chain_means(batch_means: Array, lengths: Array, margin: float) -> tuple[Array, Array, Array, Array]:
    """Return each chain's mean, the median of the other means, and their difference's t statistic and p-value.

    ``batch_means`` is (series, chain, batch), and each result is (series, chain). A difference up to ``margin`` is 0.
    """
    chain_count = len(lengths)
    means = batch_means.mean(axis=-1)
    deviations = batch_means - means[..., None]
    sum_of_squares = np.vecdot(deviations, deviations)
    # A chain's variance per draw is taken to be at least the average over the chains.
    variance = sum_of_squares * lengths / (BATCH_COUNT * (BATCH_COUNT - 1))
    variance = np.maximum(variance, variance.mean(axis=1, keepdims=True))
    correlation = np.vecdot(deviations[..., 1:], deviations[..., :-1]).sum(axis=1) / sum_of_squares.sum(axis=1)
    correlation += (1 + 4 * correlation) / BATCH_COUNT  # Marriott and Pope's (1954) bias correction
    correlation_margin = CORRELATION_MARGIN / np.sqrt(min(chain_count, MAX_POOLED_CHAINS) * BATCH_COUNT)
    correlation = np.clip(np.nan_to_num(correlation[:, None]) + correlation_margin, 0, MAX_CORRELATION)
    variance = variance * (1 + correlation) / (1 - correlation) / lengths
    references = _compute_leave_one_out_medians(means)
    # A median's variance is at most π / 2 times a mean's.
    error = np.sqrt(variance + np.pi / 2 * (variance.sum(axis=1, keepdims=True) - variance) / (chain_count - 1) ** 2)
    t_statistics = np.maximum(np.abs(means - references) - margin, 0) / error
    degrees_of_freedom = chain_count * (BATCH_COUNT - 1) * (1 - correlation**2) / (1 + correlation**2)
    return means, references, t_statistics, 2 * special.stdtr(degrees_of_freedom, -t_statistics)


def _compute_leave_one_out_medians(values: Array) -> Array:
    """Return, for each entry of ``values`` (series, chain), the median of the other entries of its row.

    Unlike a mean, it does not make the correct chains differ from the reference because of one faulty chain.
    """
    ordered, ranks = np.sort(values, axis=1), np.argsort(np.argsort(values, axis=1), axis=1)
    middles = (values.shape[1] - 2) // 2, (values.shape[1] - 1) // 2
    lower, upper = (np.take_along_axis(ordered, middle + (ranks <= middle), axis=1) for middle in middles)
    return (lower + upper) / 2
