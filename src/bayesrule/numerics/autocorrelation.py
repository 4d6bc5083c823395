"""Integrated autocorrelation times, by Geyer's (1992) initial positive sequence, and the standard error of a mean."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from bayesrule._types import Array

# The level of the test for dependence between chains, which the walkers of an ensemble sampler have.
DEPENDENCE_TEST_LEVEL = 0.025
# A chain is reduced to between this many block means and twice as many, which still resolve its autocorrelation.
MIN_BLOCKS_PER_CHAIN = 128
# The estimate for antithetic chains can be zero or negative, so a standard error assumes at least this time.
MIN_AUTOCORRELATION_TIME = 0.25


@dataclass(frozen=True, eq=False)
class Autocorrelation:
    """Estimates with one value for each series."""

    variance: Array
    # The integrated autocorrelation time if the chains are independent, and the degrees of freedom of that estimate.
    time: Array
    degrees_of_freedom: Array
    # The same from the mean across chains. They are noisier, but valid even if the chains depend on each other.
    joint_time: Array
    joint_degrees_of_freedom: Array


def estimate_autocorrelation(series: Array) -> Autocorrelation:
    """Return the autocorrelation times of ``series``, which is (series, chain, draw).

    Chains are centred on their common mean, so that chains which disagree give a long time.
    """
    _, chain_count, length = series.shape
    mean = series.mean(axis=(1, 2), dtype=float)
    fft_length = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(series - mean[:, None, None].astype(series.dtype), fft_length)
    pooled = spectra.sum(axis=1)
    powers = np.stack([(spectra.real**2 + spectra.imag**2).sum(axis=1), pooled.real**2 + pooled.imag**2])
    covariance, joint_covariance = fft.irfft(powers, fft_length)[..., :length].astype(float) / (chain_count * length)
    variance = covariance[:, 0].copy()  # a view would keep every lag in memory
    divisor = np.where(variance > 0, variance, 1.0)[:, None]
    time, window = _sum_initial_sequence(covariance / divisor)
    joint_time, joint_window = _sum_initial_sequence(joint_covariance / divisor)
    return Autocorrelation(variance, time, chain_count * length / window, joint_time, length / joint_window)


def _sum_initial_sequence(correlation: Array) -> tuple[Array, Array]:
    """Return the two-sided sum of (series, lag) up to the first nonpositive pair of lags, and its number of terms."""
    length = correlation.shape[1]
    pairs = np.zeros((len(correlation), (length + 1) // 2 + 1))
    pairs[:, :-1] = correlation[:, ::2]
    pairs[:, : length // 2] += correlation[:, 1::2]
    pair_count = np.maximum((pairs <= 0).argmax(axis=1), 1)
    total = np.cumsum(pairs[:, : pair_count.max()], axis=1)[np.arange(len(pairs)), pair_count - 1]
    return 2 * total - correlation[:, 0], np.minimum(4 * pair_count - 1, length)


def split_blocks(series: Array, width: int) -> Array:
    """Return ``series`` (..., draw) as (..., block, width), without the trailing draws that do not fill a block."""
    return series[..., : series.shape[-1] // width * width].reshape(*series.shape[:-1], -1, width)


def compute_block_means(series: Array) -> Array:
    """Return the means of consecutive draws as (series, chain, block). Their mean has the same error, at less cost."""
    block_length = max(1, series.shape[-1] // MIN_BLOCKS_PER_CHAIN)
    return split_blocks(series, block_length) @ np.full(block_length, 1 / block_length)


def estimate_mean_mcse(series: Array) -> Array:
    """Return the Monte Carlo standard error of the mean of each series in (series, chain, draw)."""
    means = compute_block_means(series - series.mean(axis=(1, 2), keepdims=True))
    estimate = estimate_autocorrelation(means)
    # The joint time is noisy, so it is used only where it is significantly longer.
    critical_ratio = (
        special.chdtri(estimate.joint_degrees_of_freedom, DEPENDENCE_TEST_LEVEL) / estimate.joint_degrees_of_freedom
    )
    time = np.where(estimate.joint_time > critical_ratio * estimate.time, estimate.joint_time, estimate.time)
    return np.sqrt(estimate.variance * np.maximum(time, MIN_AUTOCORRELATION_TIME) / max(means[0].size - 1, 1))
