"""Markov chains with a known stationary distribution and autocorrelation."""

import numpy as np
from scipy import signal, special, stats


def simulate_autoregressive(rng, correlation, shape):
    """Return stationary AR(1) chains with standard normal marginals. The draws are on the second axis of ``shape``."""
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def build_poisson_transform(mean):
    """Return the function that maps standard normal draws to Poisson draws with this mean."""
    return lambda z: np.searchsorted(stats.poisson(mean).cdf(np.arange(4 * mean + 20)), special.ndtr(z))
