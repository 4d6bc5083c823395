"""Log densities that stay accurate at counts of 10**12, where differences of log-gamma functions cancel.

They use the saddle-point form of Loader (2000), "Fast and accurate computation of binomial probabilities".
"""

import numpy as np
from scipy import special

from bayesrule._types import Array

LOG_2PI = float(np.log(2 * np.pi))
# The exponential of a larger number is close to overflow.
MAX_EXPONENT = 700.0
# From this shape on, four terms of Stirling's series give full precision.
MIN_STIRLING_SHAPE = 30.0


def compute_log_gamma_peak(a: Array) -> Array:
    """Return log(a**a * exp(-a) / Gamma(a)): the log density of log G at its mode, for G ~ Gamma(a)."""
    large = np.maximum(a, MIN_STIRLING_SHAPE)
    inverse_square = (1 / large) ** 2
    stirling_error = (1 / 12 - (1 / 360 - (1 / 1260 - inverse_square / 1680) * inverse_square) * inverse_square) / large
    series_value = 0.5 * (np.log(large) - LOG_2PI) - stirling_error
    direct_value = special.xlogy(a, a) - a - special.gammaln(a)
    return np.where(a < MIN_STIRLING_SHAPE, direct_value, series_value)


def compute_half_deviance(a: Array, mean: Array) -> Array:
    """Return half the Poisson deviance, a log(a / mean) + mean - a, without cancellation near mean = a."""
    excess = (mean - a) / a
    with np.errstate(divide="ignore", invalid="ignore"):
        return a * (excess - np.where(excess > -0.5, np.log1p(excess), np.log(mean / a)))


def compute_log_beta_peak(a: Array, b: Array) -> Array:
    """Return the log density of logit X at its mode, for X ~ Beta(a, b)."""
    return compute_log_gamma_peak(a) + compute_log_gamma_peak(b) - compute_log_gamma_peak(a + b)


def compute_logit_sd(a: Array, b: Array) -> Array:
    """Return the sd of the Laplace approximation to logit X, for X ~ Beta(a, b)."""
    return np.sqrt(1 / a + 1 / b)


def compute_logit_beta_logpdf(a: Array, b: Array, x: Array, complement: Array) -> Array:
    """Return the log density of logit X at X = x. ``complement`` is 1 - x, which the caller has more accurately."""
    return (
        compute_log_beta_peak(a, b)
        - compute_half_deviance(a, (a + b) * x)
        - compute_half_deviance(b, (a + b) * complement)
    )


def compute_binomial_logpmf(k: Array, n: Array, rate: Array, complement: Array) -> Array:
    """Return the log probability of ``k`` successes in ``n`` trials, for 0 < rate < 1 and complement = 1 - rate."""
    return compute_logit_beta_logpdf(k + 1, n - k + 1, rate, complement) - np.log(rate * complement * (n + 1))


def compute_beta_binomial_logpmf(k: Array, n: Array, a: Array, b: Array) -> Array:
    """Return the log probability of ``k`` successes in ``n`` trials, at a rate from Beta(a, b).

    It is likelihood times prior over posterior, which holds at any rate and is most accurate at the posterior mean.
    """
    posterior_a, posterior_b = a + k, b + (n - k)
    rate, complement = posterior_a / (posterior_a + posterior_b), posterior_b / (posterior_a + posterior_b)
    log_joint = compute_binomial_logpmf(k, n, rate, complement) + compute_logit_beta_logpdf(a, b, rate, complement)
    return log_joint - compute_log_beta_peak(posterior_a, posterior_b)
