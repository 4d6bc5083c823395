"""Tail probabilities of the standard families, with a small relative error down to 1e-300.

Each ``compute_*_tail(x, upper, ...)`` returns P(X > x) where ``upper`` is true, and P(X <= x) elsewhere. They call
SciPy's special functions, except in the regions where the accuracy benchmark shows that those fail.
"""

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.special import LOG_2PI, compute_logit_beta_logpdf, compute_logit_sd
from bayesrule.distributions.piecewise import evaluate_piecewise, recompute_masked
from bayesrule.numerics.chunking import CACHE_VALUE_COUNT, slice_chunks
from bayesrule.numerics.transforms import SinhTransform

# Above these shapes the saddle-point formula has a relative error under 1e-9 in either tail. There SciPy's
# incomplete beta function is slow, and its incomplete gamma function truncates its series too early.
SADDLE_POINT_BETA_SHAPE = 1e6
SADDLE_POINT_GAMMA_SHAPE = 2e5
# At such shapes, a tail has underflowed this many standard deviations from the mean.
UNDERFLOW_SCORE = 45.0
# The series of (log(1 + e) - e + e**2 / 2) / e**3, to full precision for the |e| <= 0.1 that occurs at such shapes.
LOG_REMAINDER_SERIES = np.array([(-1) ** power / (power + 3) for power in range(14)])

# For integer shapes SciPy may sum binomial terms, with a relative error of 1e-16 times the larger shape.
# A larger shape than this is perturbed by one ulp, which makes SciPy use its general method.
MAX_INTEGER_SHAPE = 1e4
# Rounding 1 - x shifts a Beta variable by about 1e-16 * sqrt(alpha) / x standard deviations. That is negligible where
# x / sqrt(alpha) is above this. For x above 0.5, 1 - x is exact.
MIN_REFLECTED_VALUE = 1e-3
# Down to this size, a tail that is computed as 1 minus the other keeps 13 digits.
MIN_COMPLEMENT = 1e-3
# Under about 1e-260, factors inside SciPy's incomplete beta function underflow before the result does.
MIN_SCIPY_BETA_TAIL = 1e-200
# For a smaller tail than that, the continued fraction converges within this many terms.
CONTINUED_FRACTION_TERMS = 10

# Beyond these points a tail is a power law to full precision, and SciPy's arguments soon underflow or overflow.
POWER_LAW_LOG_X = -500.0
POWER_LAW_T = 1e100

# A trapezoid rule under a sinh transform, in standard deviations. The nodes are 0.2 apart at the centre, and extend
# beyond 60, where even an exponential tail is negligible.
_STEP = 0.08
_GRID = _STEP * np.arange(-50, 51)
_TRANSFORM = SinhTransform(scale=2.5)
NODES = _TRANSFORM.apply(_GRID)
WEIGHTS = _TRANSFORM.compute_derivative(_GRID) * _STEP


def compute_normal_tail(z: Array, upper: Array) -> Array:
    # ndtr itself returns zero below 1e-308, and so omits the subnormal floats.
    return np.exp(special.log_ndtr(np.where(upper, -z, z)))


def compute_t_tail(t: Array, upper: Array, nu: Array) -> Array:
    t = np.where(upper, -t, t)
    cdf = special.stdtr(nu, t)
    cdf = recompute_masked(t < -POWER_LAW_T, cdf, _extrapolate_t_cdf, t, nu)
    cdf = recompute_masked(t > POWER_LAW_T, cdf, lambda t, nu: 1 - _extrapolate_t_cdf(-t, nu), t, nu)
    # SciPy's formula for one degree of freedom keeps only half its digits near the centre.
    return recompute_masked(nu == 1, cdf, lambda t: np.arctan2(1, -t) / np.pi, t)


def _extrapolate_t_cdf(t: Array, nu: Array) -> Array:
    return special.stdtr(nu, -POWER_LAW_T) * (POWER_LAW_T / -t) ** nu


def compute_log_gamma_tail(log_g: Array, upper: Array, alpha: Array) -> Array:
    """Return the tail of log G, for G ~ Gamma(alpha, 1). G itself underflows when ``alpha`` is small."""
    with np.errstate(over="ignore"):
        g = np.exp(log_g)
    tail = evaluate_piecewise(
        alpha > SADDLE_POINT_GAMMA_SHAPE, _approximate_gamma_tail, _compute_scipy_gamma_tail, g, upper, alpha
    )
    return recompute_masked(log_g < POWER_LAW_LOG_X, tail, _extrapolate_gamma_tail, log_g, upper, alpha)


def _compute_scipy_gamma_tail(g: Array, upper: Array, alpha: Array) -> Array:
    return evaluate_piecewise(upper, special.gammaincc, special.gammainc, alpha, g)


def _extrapolate_gamma_tail(log_g: Array, upper: Array, alpha: Array) -> Array:
    x = np.exp(POWER_LAW_LOG_X)
    return _extrapolate_power_law(special.gammainc(alpha, x), special.gammaincc(alpha, x), log_g, upper, alpha)


def _extrapolate_power_law(cdf: Array, sf: Array, log_x: Array, upper: Array, power: Array) -> Array:
    """Return the tail at ``log_x`` if the CDF is proportional to x**power, from both tails at POWER_LAW_LOG_X."""
    log_ratio = power * (log_x - POWER_LAW_LOG_X)
    return np.where(upper, sf - cdf * np.expm1(log_ratio), cdf * np.exp(log_ratio))


def _approximate_gamma_tail(g: Array, upper: Array, alpha: Array) -> Array:
    """Return the saddle-point approximation, for a large ``alpha``."""
    sd = np.sqrt(alpha)
    z = np.clip((g - alpha) / sd, -UNDERFLOW_SCORE, UNDERFLOW_SCORE)
    return _compute_saddle_point_tail(z, upper, _compute_asymmetry(z, 1 / sd))


def compute_beta_tail(x: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    x = np.clip(x, 0.0, 1.0, dtype=float)  # in single precision, 1 - x would lose half its digits
    has_large_shapes = np.minimum(alpha, beta) > SADDLE_POINT_BETA_SHAPE
    return evaluate_piecewise(has_large_shapes, _approximate_beta_tail, _compute_incomplete_beta, x, upper, alpha, beta)


def compute_reflected_beta_tail(is_reflected: Array, x: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    """Return the tail of Beta(alpha, beta) at ``x``, or at 1 - x where ``is_reflected``, without rounding 1 - x."""
    return compute_beta_tail(
        x, upper ^ is_reflected, np.where(is_reflected, beta, alpha), np.where(is_reflected, alpha, beta)
    )


def compute_log_beta_tail(log_x: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    """Return the tail of log X. With a small shape, much of the mass is where X itself would round to 0 or 1."""
    is_reflected = log_x > -np.log(2)
    boundary_distance = np.where(is_reflected, -np.expm1(log_x), np.exp(log_x))
    tail = compute_reflected_beta_tail(is_reflected, boundary_distance, upper, alpha, beta)
    return recompute_masked(log_x < POWER_LAW_LOG_X, tail, _extrapolate_beta_tail, log_x, upper, alpha, beta)


def _extrapolate_beta_tail(log_x: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    x = np.exp(POWER_LAW_LOG_X)
    cdf, sf = special.betainc(alpha, beta, x), special.betaincc(alpha, beta, x)
    return _extrapolate_power_law(cdf, sf, log_x, upper, alpha)


def _compute_incomplete_beta(x: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    shapes = (np.where(shape > MAX_INTEGER_SHAPE, shape * (1 + np.finfo(float).eps), shape) for shape in (alpha, beta))
    tail = evaluate_piecewise(upper, _compute_beta_sf, special.betainc, *shapes, x)
    is_extreme = (tail < MIN_SCIPY_BETA_TAIL) & (x > 0) & (x < 1)
    return recompute_masked(is_extreme, tail, _evaluate_continued_fraction, x, upper, alpha, beta)


def _compute_beta_sf(alpha: Array, beta: Array, x: Array) -> Array:
    """Return the upper tail. ``betaincc`` is up to ten times slower than ``betainc``, so it is the last resort."""
    can_reflect = x > np.minimum(MIN_REFLECTED_VALUE * np.sqrt(1 + alpha), 0.5)
    return evaluate_piecewise(
        can_reflect, lambda a, b, x: special.betainc(b, a, 1 - x), _compute_beta_sf_near_zero, alpha, beta, x
    )


def _compute_beta_sf_near_zero(alpha: Array, beta: Array, x: Array) -> Array:
    sf = 1 - special.betainc(alpha, beta, x)
    return recompute_masked(sf < MIN_COMPLEMENT, sf, special.betaincc, alpha, beta, x)


def _evaluate_continued_fraction(x: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    """Return a Beta tail by the continued fraction of DiDonato and Morris (1992). An upper tail is the CDF of 1 - X."""
    a, b = np.where(upper, beta, alpha), np.where(upper, alpha, beta)
    x, complement = np.where(upper, 1 - x, x), np.where(upper, x, 1 - x)
    deviation = a * complement - b * x  # (a + b) times the distance of x under the mean
    fraction = np.zeros(x.shape)
    for n in range(CONTINUED_FRACTION_TERMS, 0, -1):
        common = n * (b - n) * x / (a + 2 * n - 1)
        numerator = (a + n - 1) / (a + 2 * n - 1) * (a + b + n - 1) * x * common
        denominator = n + common + (a + n) / (a + 2 * n + 1) * (deviation + 1 + n * (1 + complement))
        fraction = numerator / (denominator + fraction)
    return np.exp(compute_logit_beta_logpdf(a, b, x, complement)) / (a / (a + 1) * (deviation + 1) + fraction)


def _approximate_beta_tail(x: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    """Return the saddle-point approximation, for two large shapes."""
    total = alpha + beta
    mean, complement = alpha / total, beta / total
    # The deviation from the mean is most accurate if both are measured from the nearer boundary.
    deviation = np.where(x < 0.5, x - mean, complement - (1 - x))
    z = np.clip(deviation * np.sqrt(total) / np.sqrt(mean * complement), -UNDERFLOW_SCORE, UNDERFLOW_SCORE)
    alpha_term = complement * _compute_asymmetry(z, np.sqrt(complement / alpha))
    beta_term = mean * _compute_asymmetry(z, -np.sqrt(mean / beta))
    return _compute_saddle_point_tail(z, upper, alpha_term + beta_term)


def _compute_asymmetry(z: Array, relative_sd: Array) -> Array:
    """Return the h for which a gamma variable's deviance, ``z`` sds from its mean, is z**2 * (1 - z * h)."""
    return 2 * relative_sd * polynomial.polyval(z * relative_sd, LOG_REMAINDER_SERIES)


def _compute_saddle_point_tail(z: Array, upper: Array, asymmetry: Array) -> Array:
    """Return a tail by the formula of Lugannani and Rice (1980), rearranged so that nothing cancels at the mean.

    The CDF is Phi(r) + phi(r) (1 / r - 1 / z), where r is the signed square root of the deviance.
    """
    ratio = np.sqrt(1 - z * asymmetry)
    root_deviance = z * ratio
    correction = np.exp(-(root_deviance**2 + LOG_2PI) / 2) * asymmetry / (ratio * (1 + ratio))
    sign = np.where(upper, -1.0, 1.0)
    return np.maximum(special.ndtr(sign * root_deviance) + sign * correction, 0.0)


def compute_binomial_tail(k: Array, upper: Array, n: Array, rate: Array) -> Array:
    """Return the tail of Binomial(n, rate) at an integer ``k`` from 0 to n - 1.

    At most k of n uniform variables are under the rate exactly when order statistic k + 1, which is
    Beta(k + 1, n - k), is above it.
    """
    return compute_beta_tail(rate, ~upper, k + 1, n - k)


def compute_beta_binomial_tail(k: Array, upper: Array, n: Array, alpha: Array, beta: Array) -> Array:
    """Return the tail of BetaBinomial(n, alpha, beta) at an integer ``k`` from 0 to n - 1, for flat arguments.

    As for a binomial, it is the probability that the rate is above or under an order statistic. The tail of the wider
    of those two Beta variables is integrated against the density of the narrower, over which it is smooth.
    """
    order_alpha, order_beta = k + 1, n - k
    is_rate_narrower = compute_logit_sd(alpha, beta) < compute_logit_sd(order_alpha, order_beta)
    narrow_alpha, wide_alpha = np.where(is_rate_narrower, (alpha, order_alpha), (order_alpha, alpha))
    narrow_beta, wide_beta = np.where(is_rate_narrower, (beta, order_beta), (order_beta, beta))
    arguments = upper ^ is_rate_narrower, narrow_alpha, narrow_beta, wide_alpha, wide_beta
    tail = np.empty(len(k))
    # The Beta tail needs many temporary arrays, so half the default chunk size is measurably faster.
    for chunk in slice_chunks(len(k), len(NODES), CACHE_VALUE_COUNT // 2):
        tail[chunk] = _integrate_beta_comparison(*(argument[chunk, None] for argument in arguments))
    return tail


def _integrate_beta_comparison(
    upper: Array, narrow_alpha: Array, narrow_beta: Array, wide_alpha: Array, wide_beta: Array
) -> Array:
    """Return P(wide > narrow) where ``upper`` is true, and P(wide <= narrow) elsewhere. The arguments are columns."""
    # The nodes are centred on the mode of the integrand. For an improbable ordering, that is near the mode of the
    # product of the two densities.
    is_improbable = upper == (wide_alpha / wide_beta < narrow_alpha / narrow_beta)
    mode_alpha = narrow_alpha + is_improbable * wide_alpha
    mode_beta = narrow_beta + is_improbable * wide_beta
    sd = compute_logit_sd(mode_alpha, mode_beta)
    odds = mode_alpha / mode_beta * np.exp(sd * NODES)
    x, complement = odds / (1 + odds), 1 / (1 + odds)
    density = np.exp(compute_logit_beta_logpdf(narrow_alpha, narrow_beta, x, complement))
    tail = compute_reflected_beta_tail(x > complement, np.minimum(x, complement), upper, wide_alpha, wide_beta)
    return np.minimum(sd[:, 0] * np.sum(density * tail * WEIGHTS, axis=1), 1.0)
