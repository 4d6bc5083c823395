"""The integrated autocorrelation time of a series, by Geyer's (1992) initial positive sequence at several scales.

Geyer's estimator stops at the first lag with no correlation, and assumes independent chains. So it is also applied to
the mean across chains, and to the means of ever longer blocks. A significantly larger estimate from those replaces it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from bayesrule._types import Array
from bayesrule.inputs.draws import Chains
from bayesrule.numerics.autocorrelation import estimate_autocorrelation, split_blocks
from bayesrule.numerics.chunking import PROBE_COUNT, select_probe_indices
from bayesrule.numerics.records import Records

# A long series is first reduced to about this many block means, but to no fewer than this many per chain.
INITIAL_BLOCKS, MIN_INITIAL_BLOCKS_PER_CHAIN = 2048, 128
# Each further scale averages this many blocks, while that leaves this many blocks in all, and per chain.
COARSENING_FACTOR, MIN_BLOCKS, MIN_BLOCKS_PER_CHAIN = 8, 100, 8
# A larger time is significant if it exceeds Geyer's by this many standard errors.
SINGLE_SERIES_THRESHOLD = 4.0
# It is also significant if the mean excess of the n series of one test is over intercept + slope * n**-0.25.
GROUP_THRESHOLD_INTERCEPT, GROUP_THRESHOLD_SLOPE = 0.5, 1.5
# Walkers are interleaved if the autocorrelation at some lag exceeds that at both neighbouring lags by this much, and
# by this many standard errors.
MIN_PEAK_HEIGHT, MIN_PEAK_Z_SCORE = 0.1, 6.0
MIN_STEPS_PER_WALKER = 4
# The dependence between chains of unequal lengths is measured on this many elements. It counts from this many standard
# errors, which is few because a false positive costs only a little power.
DEPENDENCE_PROBE_COUNT, DEPENDENCE_THRESHOLD = 8, 2.0


@dataclass(frozen=True, eq=False)
class SeriesSummary(Records):
    """Each series' mean and variance, and estimates (series, estimator) of its autocorrelation time.

    The first estimator is Geyer's at the finest scale.
    """

    mean: Array
    variance: Array
    times: Array
    degrees_of_freedom: Array

    def select_times(self, groups: list[Array]) -> tuple[Array, Array]:
        """Return the largest significant time of each series, or else Geyer's, and its degrees of freedom.

        Each of ``groups`` is a mask of the series of one test, whose evidence is pooled.
        """
        times = np.maximum(self.times, 1.0)
        excess = np.log(times / times[:, :1]) * np.sqrt(self.degrees_of_freedom / 2)
        is_significant = excess > SINGLE_SERIES_THRESHOLD
        for group in groups:
            threshold = GROUP_THRESHOLD_INTERCEPT + GROUP_THRESHOLD_SLOPE * group.sum() ** -0.25
            is_significant[group] |= excess[group].mean(axis=0) > threshold
        estimators = np.where(is_significant & (times > times[:, :1]), times, 0).argmax(axis=1)
        selected = np.arange(len(times)), estimators
        return times[selected], self.degrees_of_freedom[selected]


def summarise_series(series: Array, walker_count: int) -> SeriesSummary:
    """Return the summary of ``series`` (series, chain, draw). Each chain interleaves ``walker_count`` walkers."""
    mean = series.mean(axis=(1, 2), dtype=float)
    centred = series - mean[:, None, None].astype(series.dtype)
    variance = np.vecdot(centred, centred).sum(axis=1, dtype=float) / series[0].size
    centred = separate_walkers(centred, walker_count)
    width = max(1, min(centred[0].size // INITIAL_BLOCKS, centred.shape[-1] // MIN_INITIAL_BLOCKS_PER_CHAIN))
    blocks = _average_blocks(centred, width)
    times, degrees_of_freedom = list[Array](), list[Array]()
    while True:
        mixing = estimate_autocorrelation(blocks)
        time_unit = width * mixing.variance / np.where(variance > 0, variance, 1.0)  # converts blocks to draws
        times.append(mixing.time * time_unit)
        degrees_of_freedom.append(mixing.degrees_of_freedom)
        if blocks.shape[1] > 1:
            times.append(mixing.joint_time * time_unit)
            degrees_of_freedom.append(mixing.joint_degrees_of_freedom)
        if (
            blocks[0].size < COARSENING_FACTOR * MIN_BLOCKS
            or blocks.shape[-1] < COARSENING_FACTOR * MIN_BLOCKS_PER_CHAIN
        ):
            return SeriesSummary(mean, variance, np.column_stack(times), np.column_stack(degrees_of_freedom))
        blocks, width = _average_blocks(blocks, COARSENING_FACTOR), width * COARSENING_FACTOR


def separate_walkers(series: Array, walker_count: int) -> Array:
    """Return ``series`` (series, chain, draw) with each interleaved walker as a chain of its own."""
    return split_blocks(series, walker_count).swapaxes(2, 3).reshape(len(series), series.shape[1] * walker_count, -1)


def count_interleaved_walkers(z: Array) -> int:
    """Return how many walkers alternate within each chain of ``z`` (element, chain, draw), as in emcee's flat chain.

    The count is the lag of the first significant peak of the autocorrelation function, or 1 if there is none.
    """
    probes, length = z[:PROBE_COUNT], z.shape[-1]
    max_lag = length // MIN_STEPS_PER_WALKER
    if max_lag < 3:
        return 1
    fft_length = fft.next_fast_len(length + max_lag + 1, real=True)
    spectra = fft.rfft(probes - probes.mean(axis=(1, 2), keepdims=True), fft_length)
    covariance = fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=(0, 1)), fft_length)[: max_lag + 2]
    correlation = covariance / max(covariance[0], np.finfo(np.float32).tiny)
    # An antithetic chain also has a peak at lag 2, but between negative correlations.
    peaks = correlation[2:-1] - np.maximum(np.abs(correlation[1:-2]), np.abs(correlation[3:]))
    is_significant = peaks.max() > max(MIN_PEAK_HEIGHT, MIN_PEAK_Z_SCORE / np.sqrt(z[0].size))
    # Each walker's autocorrelation decays, so the first peak is the highest, up to noise.
    return 2 + int(np.argmax(peaks > peaks.max() / 2)) if is_significant else 1


def estimate_cross_chain_inflation(z: Array, chains: Chains) -> float:
    """Return the factor by which dependence between chains of unequal lengths inflates the variance of a mean.

    Such chains are tested concatenated, as ``z`` (element, draw), which hides the dependence of an ensemble's walkers.
    """
    probes, steps = z[select_probe_indices(len(z), DEPENDENCE_PROBE_COUNT)], chains.compute_iteration_indices()
    series = np.concatenate([probes, probes**2])
    # A missing draw adds nothing to a sum, so it is a zero among the centred values.
    aligned = np.zeros((len(series), len(chains.lengths), steps.max() + 1))
    for grid, values in zip(aligned, series, strict=True):
        np.add.at(grid, (chains.compute_chain_indices(), steps), values - values.mean())
    mixing = estimate_autocorrelation(aligned)
    ratio = np.maximum(mixing.joint_time, 1.0) / np.maximum(mixing.time, 1.0)
    excess = np.log(ratio) * np.sqrt(mixing.joint_degrees_of_freedom / 2)
    return float(ratio[excess > DEPENDENCE_THRESHOLD].max(initial=1.0))


def _average_blocks(series: Array, width: int) -> Array:
    """Return the means of each ``width`` consecutive draws, as (..., block)."""
    return series if width == 1 else split_blocks(series, width) @ np.full(width, 1 / width, dtype=series.dtype)
