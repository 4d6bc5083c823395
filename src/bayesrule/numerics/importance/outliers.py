"""Find the regions of standard normal space in which a function has outliers that affect its mean.

An overdispersed pilot sample finds the outliers, mostly far in the tails. Metropolis chains move those draws to the
most probable part of their region, and k-means on the chains' final states gives the centres of an importance proposal.
"""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array

# Maps normal scores (draw, dimension) to one or more series, each with one value per draw. A generator saves memory.
type SeriesFunction = Callable[[Array], Iterable[Array]]

# The pilot has equally many draws at these standard deviations: for small regions nearby, corners, and far tails.
PILOT_SDS = (2.0, 4.0, 8.0)
# The fence for outliers is this many times as far from the median as all but this fraction of the standard draws.
FENCE_FACTOR = 4.0
FENCE_TAIL_FRACTION = 0.01
# The median and the fence need no more standard draws than this.
MAX_FENCE_DRAWS = 2048
# Outliers are ignored if they add less than this fraction of the standard error to the mean.
MIN_CONTRIBUTION = 0.5
# The chains and the centres are divided among the series. Each series needs this many chains to show its direction.
CHAIN_COUNT = 512
CENTRE_COUNT = 32
MIN_CHAINS_PER_SERIES = 32
MAX_SERIES = 256
# Enough steps for a chain to converge from a start that is eight times too dispersed.
METROPOLIS_STEPS = 48
# The step size grows on acceptance and shrinks on rejection, so that about a third of the proposals are accepted.
MAX_STEP_SIZE, STEP_GROWTH, STEP_SHRINKAGE = 0.5, 1.3, 0.87


@dataclass(frozen=True, eq=False)
class Outliers:
    """The ``indices`` of the pilot draws at which one series is further than ``fence`` from its ``median``."""

    median: float
    fence: float
    indices: Array
    # The probability that a chain starts at each: half by its contribution to the mean, and half uniform, so that no
    # region is lost.
    probabilities: Array


def find_outliers(standard_values: Array, pilot_values: Array, pilot_weights: Array) -> Outliers | None:
    """Return the outliers among the ``pilot_values`` of one series, or None if they do not affect its mean.

    ``standard_values`` is (replicate, draw), from standard normal draws. The pilot is ordered by ``PILOT_SDS``.
    """
    subsample = standard_values[:, : MAX_FENCE_DRAWS // len(standard_values)].ravel()
    median = float(np.median(subsample))
    tail_deviation = np.sort(np.abs(subsample - median))[-int(FENCE_TAIL_FRACTION * len(subsample))]
    fence = FENCE_FACTOR * tail_deviation + len(subsample) * np.spacing(abs(median))  # rounding makes no outliers
    magnitudes = _compute_magnitudes(pilot_values, median, fence)
    if not magnitudes.any():
        return None
    clipped = np.clip(standard_values - median, -fence, fence)
    error = max(clipped.mean(axis=1).std() / np.sqrt(len(clipped)), np.abs(clipped).max() / clipped.size)
    # In many dimensions every pilot draw is atypical, and the weights are degenerate. So the draws of each standard
    # deviation are also compared with each other, with a fence that no quadratic function would exceed.
    by_sd, sds = pilot_values.reshape(len(PILOT_SDS), -1), np.array(PILOT_SDS)[:, None]
    within_sd = _compute_magnitudes(by_sd, np.median(np.nan_to_num(by_sd), axis=1, keepdims=True), fence * sds**2)
    contributions = magnitudes * pilot_weights
    if max(contributions.mean(), _estimate_half_space_contribution(within_sd)) < MIN_CONTRIBUTION * error:
        return None
    is_extreme = (magnitudes > 0) & (within_sd.ravel() > 0)
    weights = _normalise_sum(contributions) + _normalise_sum(is_extreme if is_extreme.any() else magnitudes > 0)
    return Outliers(median, fence, np.flatnonzero(weights), _normalise_sum(weights[weights > 0]))


def _normalise_sum(values: Array) -> Array:
    return values / (values.sum() or 1.0)


def _compute_magnitudes(values: Array, median: Array | float, fence: Array | float) -> Array:
    """Return each outlier's distance from the median, capped so that its square is finite, and 0 for other values."""
    distances = np.minimum(np.abs(values - median), np.sqrt(np.finfo(float).max))
    return np.where(distances > fence, distances, 0.0)


def _estimate_half_space_contribution(magnitudes: Array) -> float:
    """Return what the outliers would add to the mean, if those above each magnitude filled a half-space.

    ``magnitudes`` is (pilot sd, draw). A fraction Phi(-t) of draws with sd s lies beyond a plane at distance s * t.
    """
    descending = np.sort(magnitudes)[:, ::-1]
    fractions = np.arange(1, descending.shape[1] + 1) / descending.shape[1]
    return float(np.max(descending * special.ndtr(np.outer(PILOT_SDS, special.ndtri(fractions)))))


def find_centres(
    function: SeriesFunction, pilot: Array, outliers: dict[int, Outliers], rng: np.random.Generator
) -> Array:
    """Return points (centre, dimension) in the regions of the ``outliers``, which are keyed by the series' index."""
    selected = {series: outliers[series] for series in rng.permutation(list(outliers))[:MAX_SERIES].tolist()}
    chain_count = max(CHAIN_COUNT // len(selected), MIN_CHAINS_PER_SERIES)
    row_by_series = {series: row for row, series in enumerate(selected)}
    medians = np.array([[item.median] for item in selected.values()])
    fences = np.array([[item.fence] for item in selected.values()])

    def compute_chain_magnitudes(z: Array) -> Array:
        """Evaluate each chain's own series at the normal scores ``z``, which are (series, chain, dimension)."""
        chain_values = np.empty(z.shape[:2])
        for series, values in enumerate(function(z.reshape(-1, z.shape[2]))):
            if series in row_by_series:
                chain_values[row_by_series[series]] = np.reshape(values, chain_values.shape)[row_by_series[series]]
        return _compute_magnitudes(chain_values, medians, fences)

    starts = pilot[[rng.choice(item.indices, chain_count, p=item.probabilities) for item in selected.values()]]
    final_states = _run_chains(compute_chain_magnitudes, starts, rng)
    centre_count = max(CENTRE_COUNT // len(selected), 1)
    return np.concatenate([_cluster_points(_remove_noise(states), centre_count, rng) for states in final_states])


def _run_chains(compute_magnitudes: Callable[[Array], Array], z: Array, rng: np.random.Generator) -> Array:
    """Return the states after Metropolis steps from ``z``, whose target is the optimal importance density.

    That density is the magnitude times the standard normal one. Both proposals preserve the standard normal, so only
    the magnitudes decide acceptance. One is preconditioned Crank-Nicolson. The other redraws a random subset of the
    coordinates, which quickly resets those that the function ignores.
    """
    magnitudes, step_sizes = compute_magnitudes(z), np.full((2, *z.shape[:2], 1), MAX_STEP_SIZE)
    for iteration in range(METROPOLIS_STEPS):
        step_size = step_sizes[iteration % 2]
        noise_variance = step_size if iteration % 2 else 1.0 * (rng.random(z.shape) < step_size)
        proposal = np.sqrt(1 - noise_variance) * z + np.sqrt(noise_variance) * rng.standard_normal(z.shape)
        proposed_magnitudes = compute_magnitudes(proposal)
        is_accepted = proposed_magnitudes > magnitudes * rng.random(magnitudes.shape)
        z = np.where(is_accepted[..., None], proposal, z)
        magnitudes = np.where(is_accepted, proposed_magnitudes, magnitudes)
        step_size[:] = np.minimum(
            step_size * np.where(is_accepted[..., None], STEP_GROWTH, STEP_SHRINKAGE), MAX_STEP_SIZE
        )
    return z


def _remove_noise(points: Array) -> Array:
    """Project ``points`` onto the singular vectors along which they extend further than standard normal noise."""
    count, dimension = points.shape
    _, singular_values, directions = np.linalg.svd(points, full_matrices=False)
    # Noise has singular values up to sqrt(count) + sqrt(dimension), with a standard deviation of at most 1.
    signal = directions[singular_values > np.sqrt(count) + np.sqrt(dimension) + 2]
    return points @ signal.T @ signal


def _cluster_points(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return up to ``count`` k-means centres."""
    from scipy.cluster.vq import kmeans2

    count = min(count, len(np.unique(points, axis=0)))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its last centre, which is still valid
        return np.asarray(kmeans2(points, count, minit="++", rng=rng)[0])
