"""The marginals of powers and logarithms of gamma variables, which describe rates and noise scales."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.special import MAX_EXPONENT, compute_half_deviance, compute_log_gamma_peak
from bayesrule.distributions.families.tails import POWER_LAW_LOG_X, SADDLE_POINT_GAMMA_SHAPE, compute_log_gamma_tail
from bayesrule.distributions.marginals import StandardizedContinuous
from bayesrule.distributions.piecewise import evaluate_piecewise, recompute_masked
from bayesrule.distributions.quantiles import ContinuousInverse, Level, compute_normal_score

# Where |power| / alpha is under this, E X**2 - (E X)**2 suffers cancellation. A series in the square of that ratio
# replaces it, and this many terms give full precision.
MAX_SERIES_RATIO = 0.02
VARIANCE_SERIES_TERMS = 4


@dataclass(frozen=True, eq=False)
class LogGammas(StandardizedContinuous):
    """X = shift + power * log G, for G ~ Gamma(alpha, 1)."""

    alpha: Array
    shift: Array
    power: Array

    def mean(self) -> Array:
        return self.shift + self.power * special.digamma(self.alpha)

    def var(self) -> Array:
        return self.power**2 * special.polygamma(1, self.alpha)

    def _to_log_g(self, x: Array) -> Array:
        return (x - self.shift) / self.power

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return compute_log_gamma_tail(self._to_log_g(x), upper ^ (self.power < 0), self.alpha)

    def quantile(self, level: Level) -> Array:
        return self.shift + self.power * _invert_log_gamma_tail(level.swap_tails(self.power < 0), self.alpha)

    def logpdf(self, x: Array) -> Array:
        return _compute_log_gamma_logpdf(self._to_log_g(x), self.alpha) - np.log(np.abs(self.power))

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        size = (*shape, len(self))
        # G(alpha) = G(alpha + 1) U**(1 / alpha), whose logarithm does not underflow for a small alpha.
        log_g = np.log(rng.gamma(self.alpha + 1, size=size)) - rng.standard_exponential(size) / self.alpha
        return self.shift + self.power * log_g

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        offset = v * (np.sign(self.power) / np.sqrt(self.alpha))  # of log G from its mode
        return self.shift + self.power * (np.log(self.alpha) + offset), self.alpha * (offset - np.expm1(offset))

    def compute_log_constant(self) -> Array:
        return compute_log_gamma_peak(self.alpha) - 0.5 * np.log(self.alpha)

    def to_coordinate(self, x: Array) -> Array:
        return (self._to_log_g(x) - np.log(self.alpha)) * np.sqrt(self.alpha) * np.sign(self.power)


def _compute_log_gamma_logpdf(log_g: Array, alpha: Array) -> Array:
    log_density_drop = compute_half_deviance(alpha, np.exp(np.clip(log_g, POWER_LAW_LOG_X, MAX_EXPONENT)))
    # Where G underflows, the log density is linear in log G.
    return compute_log_gamma_peak(alpha) - log_density_drop + alpha * np.minimum(log_g - POWER_LAW_LOG_X, 0)


def _guess_log_gamma_quantile(tail: Array, upper: Array, alpha: Array) -> Array:
    g = evaluate_piecewise(
        alpha > SADDLE_POINT_GAMMA_SHAPE,
        _compute_wilson_hilferty_quantile,
        _compute_scipy_gamma_quantile,
        tail,
        upper,
        alpha,
    )
    log_g = np.log(g)
    return recompute_masked(log_g < POWER_LAW_LOG_X, log_g, _extrapolate_log_gamma_quantile, tail, upper, alpha)


def _compute_scipy_gamma_quantile(tail: Array, upper: Array, alpha: Array) -> Array:
    return evaluate_piecewise(upper, special.gammainccinv, special.gammaincinv, alpha, tail)


def _compute_wilson_hilferty_quantile(tail: Array, upper: Array, alpha: Array) -> Array:
    """Return the quantile of G under the approximation that its cube root is normal."""
    return alpha * (1 - 1 / (9 * alpha) + compute_normal_score(tail, upper) / (3 * np.sqrt(alpha))) ** 3


def _extrapolate_log_gamma_quantile(tail: Array, upper: Array, alpha: Array) -> Array:
    """Return the quantile of log G where G is near zero, so that its CDF is g**alpha / Gamma(alpha + 1)."""
    log_cdf = np.where(upper, np.log1p(-tail), np.log(tail))
    return (log_cdf + special.gammaln(alpha + 1)) / alpha


_invert_log_gamma_tail = ContinuousInverse(compute_log_gamma_tail, _guess_log_gamma_quantile, _compute_log_gamma_logpdf)


@dataclass(frozen=True, eq=False)
class PowerGammas(StandardizedContinuous):
    """X = scale * G**power, for G ~ Gamma(alpha, 1): a noise variance, precision or standard deviation."""

    alpha: Array
    scale: Array
    power: Array
    has_power_transform = True

    @property
    def _log_marginals(self) -> LogGammas:
        """The marginals of log X."""
        return LogGammas(self.alpha, np.log(self.scale), self.power)

    def support(self) -> tuple[float, float]:
        return 0.0, np.inf

    def compute_raw_moment(self, order: int) -> Array:
        is_finite = self.alpha + order * self.power > 0
        moment = self.scale**order * special.poch(self.alpha, np.where(is_finite, order * self.power, 0))
        return np.where(is_finite, moment, np.inf)

    def mean(self) -> Array:
        return self.compute_raw_moment(1)

    def var(self) -> Array:
        is_finite = self.alpha + 2 * self.power > 0
        squared_mean = np.where(is_finite, self.mean(), 1.0) ** 2
        has_cancellation = np.abs(self.power) < MAX_SERIES_RATIO * self.alpha
        variance = self.compute_raw_moment(2) - squared_mean
        return recompute_masked(has_cancellation, variance, _sum_variance_series, squared_mean, self.alpha, self.power)

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return self.compute_tail_from_log(_to_log_scale(x), upper)

    def compute_tail_from_log(self, log_x: Array, upper: Array) -> Array:
        return self._log_marginals.compute_tail(log_x, upper)

    @np.errstate(over="ignore")
    def quantile(self, level: Level) -> Array:
        return np.exp(self._log_marginals.quantile(level))

    def logpdf(self, x: Array) -> Array:
        log_x = np.log(np.where(x <= 0, 1.0, x))
        return np.where(x <= 0, -np.inf, self._log_marginals.logpdf(log_x) - log_x)

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.exp(self._log_marginals.rvs(shape, rng))

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        log_x, log_density = self._log_marginals.evaluate_coordinate(v)
        return np.exp(log_x), log_density

    def compute_log_constant(self) -> Array:
        return self._log_marginals.compute_log_constant()

    def to_coordinate(self, x: Array) -> Array:
        return self._log_marginals.to_coordinate(_to_log_scale(x))

    def apply_power_transform(self, scale: float, power: float, log: bool) -> PowerGammas | LogGammas:
        if log:
            return LogGammas(self.alpha, np.log(scale) + power * np.log(self.scale), power * self.power)
        return PowerGammas(self.alpha, scale * self.scale**power, power * self.power)


@dataclass(frozen=True, eq=False)
class Gammas(PowerGammas):
    """The case power = 1. It stores the rate ``beta``, since the reciprocal of ``scale`` has a rounding error."""

    beta: Array

    @classmethod
    def from_shape_and_rate(cls, alpha: Array, beta: Array) -> Gammas:
        return cls(alpha, 1 / beta, np.ones(alpha.shape), beta)

    def inflate_variance(self, variance: Array) -> Gammas:
        rate = self.mean() / (self.var() + variance)
        return self.from_shape_and_rate(self.mean() * rate, rate)

    def mean(self) -> Array:
        return self.alpha / self.beta

    def var(self) -> Array:
        return self.mean() / self.beta

    def logpdf(self, x: Array) -> Array:
        boundary_value = special.xlogy(self.alpha - 1, 0) + np.log(self.beta)
        return np.where(x == 0, boundary_value, super().logpdf(x))

    def compute_expected_excess(self, threshold: Array) -> Array:
        g = np.maximum(threshold, 0) * self.beta
        density_of_log = np.exp(compute_log_gamma_peak(self.alpha) - compute_half_deviance(self.alpha, g))
        return (self.mean() - threshold) * self.sf(threshold) + density_of_log / self.beta

    def compute_log_mgf(self, t: Array | float) -> Array:
        ratio = t / self.beta
        return np.where(ratio < 1, -self.alpha * (np.log1p(-np.where(ratio < 1, ratio, 0)) + ratio), np.inf)


def _sum_variance_series(squared_mean: Array, alpha: Array, power: Array) -> Array:
    """Return the variance from a Taylor series of log(E X**2 / (E X)**2), a second difference of log Gamma."""
    orders = range(1, VARIANCE_SERIES_TERMS + 1)
    log_ratio = sum(power ** (2 * order) * special.zeta(2 * order, alpha + power) / order for order in orders)
    return squared_mean * np.expm1(log_ratio)


@np.errstate(divide="ignore")
def _to_log_scale(x: Array) -> Array:
    """Return log x, or -inf where x <= 0."""
    return np.log(np.maximum(x, 0))


def build_sqrt_inverse_gammas(alpha: Array, beta: Array) -> PowerGammas:
    """Return the marginals of sigma, where sigma**2 ~ InverseGamma(alpha, beta)."""
    return PowerGammas(alpha, np.sqrt(beta), np.full(alpha.shape, -0.5))


def build_chi_squared(degrees_of_freedom: float) -> PowerGammas:
    """Return the chi-squared distribution, as marginals with one element."""
    return PowerGammas(np.array([degrees_of_freedom / 2]), scale=np.array([2.0]), power=np.array([1.0]))
