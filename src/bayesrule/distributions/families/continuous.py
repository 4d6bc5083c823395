"""The marginals of the normal, Student t and Beta families."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.special import (
    LOG_2PI,
    MAX_EXPONENT,
    compute_log_beta_peak,
    compute_logit_beta_logpdf,
    compute_logit_sd,
)
from bayesrule.distributions.families.tails import (
    POWER_LAW_T,
    compute_beta_tail,
    compute_log_beta_tail,
    compute_normal_tail,
    compute_t_tail,
)
from bayesrule.distributions.marginals import MAX_NORMAL_SCORE, StandardizedContinuous
from bayesrule.distributions.piecewise import evaluate_piecewise, recompute_masked
from bayesrule.distributions.quantiles import ContinuousInverse, Level, compute_normal_score

# With both shapes at least this, our approximate Beta quantile usually passes verification without iteration, and takes
# half the time of SciPy's. That saving offsets the cost of the verification.
MIN_APPROXIMATED_BETA_SHAPE = 50.0
# Up to this value of x, 1 - x keeps thirteen significant digits.
MAX_COMPLEMENTED_VALUE = 0.999
# From this many degrees of freedom, and up to this normal score, a Chebyshev interpolant of this degree gives a t's
# normal score to 1e-13. It is several times faster than the CDF, which repays its construction from this many values.
MIN_INTERPOLATED_NU = 30
MAX_INTERPOLATED_SCORE = 6.0
INTERPOLANT_DEGREE = 8
MIN_INTERPOLATED_VALUES = 4_000
# Enough for a few levels in each of some dozens of models.
QUANTILE_CACHE_SIZE = 256


class _LocationScale(StandardizedContinuous):
    """A symmetric, unimodal family on the real line, whose coordinate is (x - mu) / sigma."""

    mu: Array
    sigma: Array
    is_symmetric_unimodal: ClassVar[bool] = True

    def to_coordinate(self, x: Array) -> Array:
        return (x - self.mu) / self.sigma

    def compute_raw_moment(self, order: int) -> Array:
        # The density is positive at zero, so E X**-2 is infinite and E X**-1 is undefined.
        return np.full(self.mu.shape, np.inf if order == -2 else np.nan)


@dataclass(frozen=True, eq=False)
class Normals(_LocationScale):
    mu: Array
    sigma: Array

    def mean(self) -> Array:
        return self.mu

    def var(self) -> Array:
        return self.sigma**2

    def inflate_variance(self, variance: Array) -> Normals:
        return Normals(self.mu, np.sqrt(self.var() + variance))

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return special.ndtr(np.where(upper, -1.0, 1.0) * self.to_coordinate(x))

    def quantile(self, level: Level) -> Array:
        return self.from_normal(_invert_normal_tail(level))

    def logpdf(self, x: Array) -> Array:
        return _compute_normal_logpdf(self.to_coordinate(x)) - np.log(self.sigma)

    def from_normal(self, z: Array) -> Array:
        return self.mu + self.sigma * z

    def to_normal(self, x: Array) -> Array:
        return np.clip(self.to_coordinate(x), -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        return self.from_normal(v), _compute_normal_logpdf(v)

    def compute_expected_excess(self, threshold: Array) -> Array:
        z = self.to_coordinate(threshold)
        return self.sigma * (np.exp(_compute_normal_logpdf(z)) - z * special.ndtr(-z))

    def compute_log_mgf(self, t: Array | float) -> Array:
        return (t * self.sigma) ** 2 / 2


def _compute_normal_logpdf(z: Array) -> Array:
    return -0.5 * (z * z + LOG_2PI)


_invert_normal_tail = ContinuousInverse(compute_normal_tail, compute_normal_score, _compute_normal_logpdf)


@dataclass(frozen=True, eq=False)
class StudentTs(_LocationScale):
    nu: Array
    mu: Array
    sigma: Array

    def mean(self) -> Array:
        return np.where(self.nu > 1, self.mu, np.nan)

    def var(self) -> Array:
        return np.where(self.nu > 2, self.sigma**2 * self.nu / np.where(self.nu > 2, self.nu - 2, 1), np.inf)

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return compute_t_tail(self.to_coordinate(x), upper, self.nu)

    def quantile(self, level: Level) -> Array:
        # The coefficients of a regression have the same nu, so the standard quantile is computed once.
        nu = self.nu.flat[0] if self.nu.size and (self.nu == self.nu.flat[0]).all() else self.nu
        if nu.size == level.tail.size == level.upper.size == 1:
            distance = np.full(level.tail.shape, _compute_t_critical_value(level.tail.item(), nu.item()))
            return self.mu + self.sigma * np.where(level.upper, distance, -distance)
        return self.mu + self.sigma * _invert_t_tail(level, nu)

    def logpdf(self, x: Array) -> Array:
        return _compute_t_logpdf(self.to_coordinate(x), self.nu) - np.log(self.sigma)

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return self.mu + self.sigma * rng.standard_t(self.nu, (*shape, len(self)))

    def to_normal(self, x: Array) -> Array:
        if x.size < MIN_INTERPOLATED_VALUES or np.ptp(self.nu) != 0 or self.nu.flat[0] < MIN_INTERPOLATED_NU:
            return super().to_normal(x)
        z = _interpolate_normal_scores(self.to_coordinate(x), self.nu.flat[0])
        missing = np.nonzero(np.isnan(z))
        z[missing] = StandardizedContinuous.to_normal(self.take(missing[-1]), np.broadcast_to(x, z.shape)[missing])
        return z

    def compute_log_constant(self) -> Array:
        return _compute_t_log_constant(self.nu)

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        return self.mu + self.sigma * v, _compute_t_log_kernel(v, self.nu)

    def compute_expected_excess(self, threshold: Array) -> Array:
        t = self.to_coordinate(threshold)
        factor = (self.nu + t * t) / np.where(self.nu > 1, self.nu - 1, 1)
        partial_mean = factor * np.exp(self.logpdf(threshold)) * self.sigma
        return np.where(self.nu > 1, self.sigma * (partial_mean - t * self.sf(threshold)), np.inf)

    def compute_log_mgf(self, t: Array | float) -> Array:
        return np.full(self.mu.shape, np.inf)


@np.errstate(over="ignore", invalid="ignore")
def _interpolate_normal_scores(t: Array, nu: float) -> Array:
    """Return the normal scores of standard t values, or NaN beyond about MAX_INTERPOLATED_SCORE.

    The ratio of a score to the square root of the deviance, nu log(1 + t**2 / nu), is near 1 and is smooth.
    """

    def compute_ratio(deviance: Array) -> Array:
        magnitude = np.sqrt(nu * np.expm1(deviance / nu))
        return -special.ndtri(special.stdtr(nu, -magnitude)) / np.sqrt(deviance)

    max_deviance = MAX_INTERPOLATED_SCORE**2
    interpolant = np.polynomial.Chebyshev.interpolate(compute_ratio, INTERPOLANT_DEGREE, domain=(0, max_deviance))
    deviance = nu * np.log1p(t * t / nu)
    return np.where(deviance <= max_deviance, np.copysign(np.sqrt(deviance), t) * interpolant(deviance), np.nan)


def _compute_t_log_constant(nu: Array) -> Array:
    return np.log(special.poch(nu / 2, 0.5)) - 0.5 * np.log(nu * np.pi)


def _compute_t_log_kernel(t: Array, nu: Array) -> Array:
    with np.errstate(over="ignore"):
        log_base = np.log1p(t * t / nu)
    log_base = recompute_masked(
        np.abs(t) > POWER_LAW_T, log_base, lambda t, nu: 2 * np.log(np.abs(t)) - np.log(nu), t, nu
    )
    return -(nu + 1) / 2 * log_base


def _compute_t_logpdf(t: Array, nu: Array) -> Array:
    return _compute_t_log_constant(nu) + _compute_t_log_kernel(t, nu)


def _guess_t_quantile(tail: Array, upper: Array, nu: Array) -> Array:
    return np.where(upper, -1.0, 1.0) * special.stdtrit(nu, tail)


_invert_t_tail = ContinuousInverse(compute_t_tail, _guess_t_quantile, _compute_t_logpdf)


@lru_cache(QUANTILE_CACHE_SIZE)
def _compute_t_critical_value(tail: float, nu: float) -> float:
    """Return the t with upper tail probability ``tail``. It is cached, since every interval of a model needs it."""
    return float(_invert_t_tail(Level(np.array(tail), np.array(True), np.array(False)), np.array(nu)))


@dataclass(frozen=True, eq=False)
class Betas(StandardizedContinuous):
    """The coordinate is logit x, centred at its mode and scaled by the sd of its Laplace approximation."""

    alpha: Array
    beta: Array

    @property
    def _complement_mean(self) -> Array:
        """E (1 - X), without cancellation."""
        return self.beta / (self.alpha + self.beta)

    def support(self) -> tuple[float, float]:
        return 0.0, 1.0

    def mean(self) -> Array:
        return self.alpha / (self.alpha + self.beta)

    def var(self) -> Array:
        return self.mean() * self._complement_mean / (self.alpha + self.beta + 1)

    def inflate_variance(self, variance: Array) -> Betas:
        """Add to 1 / (alpha + beta), so that the variance stays under that of a Bernoulli variable."""
        mean, complement = self.mean(), self._complement_mean
        concentration = 1 / (1 / (self.alpha + self.beta) + variance / (mean * complement))
        return Betas(mean * concentration, complement * concentration)

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return compute_beta_tail(x, upper, self.alpha, self.beta)

    def compute_tail_from_log(self, log_x: Array, upper: Array) -> Array:
        return compute_log_beta_tail(log_x, upper, self.alpha, self.beta)

    def compute_tail_from_logit(self, logit_x: Array, upper: Array) -> Array:
        is_reflected = logit_x > 0  # 1 - X stays accurate where X rounds to 1
        alpha, beta = np.where(is_reflected, self.beta, self.alpha), np.where(is_reflected, self.alpha, self.beta)
        return compute_log_beta_tail(special.log_expit(-np.abs(logit_x)), upper ^ is_reflected, alpha, beta)

    def quantile(self, level: Level) -> Array:
        return _invert_beta_tail(level, self.alpha, self.beta, support=self.support())

    def logpdf(self, x: Array) -> Array:
        a, b = self.alpha, self.beta
        is_inside = (x > 0) & (x < 1)
        safe_x = np.where(is_inside, x, 0.5)
        boundary_value = special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
        interior_value = compute_logit_beta_logpdf(a, b, safe_x, 1 - safe_x) - np.log(safe_x) - np.log1p(-safe_x)
        return np.where(is_inside, interior_value, np.where((x < 0) | (x > 1), -np.inf, boundary_value))

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.beta(self.alpha, self.beta, (*shape, len(self)))

    def compute_logits_from_normal(self, z: Array) -> Array:
        """Return the logits of ``from_normal(z)``, which stay accurate where the values themselves round to 1."""
        x = self.from_normal(z)
        complement = recompute_masked(
            x > MAX_COMPLEMENTED_VALUE, 1 - x, lambda a, b, z: Betas(b, a).from_normal(-z), self.alpha, self.beta, z
        )
        with np.errstate(divide="ignore"):
            return np.log(x) - np.log(complement)

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        a, b = self.alpha, self.beta
        logit_offset = compute_logit_sd(a, b) * v
        x = 1 / (1 + b / a * np.exp(-logit_offset))
        # Reflect so that the smaller shape is the first. The two large terms of the log density then do not cancel.
        min_shape = np.minimum(a, b)
        offset = logit_offset * np.where(a <= b, 1.0, -1.0)
        clipped = np.minimum(offset, MAX_EXPONENT)
        log_denominator = (a + b) * (np.log1p(min_shape / (a + b) * np.expm1(clipped)) + (offset - clipped))
        return x, min_shape * offset - log_denominator

    def compute_log_constant(self) -> Array:
        return compute_log_beta_peak(self.alpha, self.beta) + np.log(compute_logit_sd(self.alpha, self.beta))

    def to_coordinate(self, x: Array) -> Array:
        return (special.logit(x) - np.log(self.alpha / self.beta)) / compute_logit_sd(self.alpha, self.beta)

    def compute_expected_excess(self, threshold: Array) -> Array:
        x = np.clip(threshold, 0, 1)
        logit_density = np.exp(compute_logit_beta_logpdf(self.alpha, self.beta, x, 1 - x))
        return (self.mean() - threshold) * self.sf(threshold) + logit_density / (self.alpha + self.beta)

    def compute_raw_moment(self, order: int) -> Array:
        is_finite = self.alpha > -order
        safe_alpha = np.where(is_finite, self.alpha, 3.0)
        factors = [(safe_alpha + self.beta - step) / (safe_alpha - step) for step in range(1, 1 - order)]
        return np.where(is_finite, np.prod(factors, axis=0), np.inf)


def _guess_beta_quantile(tail: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    has_large_shapes = np.minimum(alpha, beta) >= MIN_APPROXIMATED_BETA_SHAPE
    return evaluate_piecewise(
        has_large_shapes, _approximate_beta_quantile, _compute_scipy_beta_quantile, tail, upper, alpha, beta
    )


def _compute_scipy_beta_quantile(tail: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    return evaluate_piecewise(upper, special.betainccinv, special.betaincinv, alpha, beta, tail)


def _approximate_beta_quantile(tail: Array, upper: Array, alpha: Array, beta: Array) -> Array:
    """Return the quantile by formula 26.5.22 of Abramowitz and Stegun, refined by one step of Halley's method."""
    z = compute_normal_score(tail, upper)
    alpha_term, beta_term = 1 / (2 * alpha - 1), 1 / (2 * beta - 1)
    harmonic_mean = 2 / (alpha_term + beta_term)
    quadratic = (z * z - 3) / 6
    scale_term = z * np.sqrt(harmonic_mean + quadratic) / harmonic_mean
    skew_term = (beta_term - alpha_term) * (quadratic + 5 / 6 - 2 / (3 * harmonic_mean))
    odds = alpha / beta * np.exp(2 * (scale_term + skew_term))
    x = odds / (1 + odds)

    cdf_error = np.where(upper, -1.0, 1.0) * (compute_beta_tail(x, upper, alpha, beta) - tail)
    log_density = (alpha - 1) * np.log(x) + (beta - 1) * np.log1p(-x) - special.betaln(alpha, beta)
    log_density_gradient = (alpha - 1) / x - (beta - 1) / (1 - x)
    newton_step = cdf_error / np.exp(log_density)
    refined = x - newton_step / (1 - newton_step * log_density_gradient / 2)
    return np.where(np.isfinite(refined), refined, x)


_invert_beta_tail = ContinuousInverse(compute_beta_tail, _guess_beta_quantile, lambda x, a, b: Betas(a, b).logpdf(x))
