"""The negative binomial (gamma-Poisson) family, and Poisson quantiles."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array, Numbers
from bayesrule.distributions.base import DiscreteDistribution, Parameter
from bayesrule.distributions.families.discrete import MAX_ATOMS, Counts
from bayesrule.distributions.families.special import compute_logit_beta_logpdf
from bayesrule.distributions.families.tails import compute_log_gamma_tail, compute_reflected_beta_tail
from bayesrule.distributions.quantiles import MIN_TAIL_PROBABILITY, CountInverse, Level, compute_normal_score
from bayesrule.inputs.arrays import read_array

# A sum that is truncated at MAX_ATOMS terms may omit this much mass.
MAX_OMITTED_MASS = 1e-15


@dataclass(frozen=True, eq=False)
class NegativeBinomials(Counts):
    mu: Array
    alpha: Array

    def support(self) -> tuple[float, float]:
        return 0.0, np.inf

    def mean(self) -> Array:
        return self.mu

    def var(self) -> Array:
        return self.mu * (1 + self.mu / self.alpha)

    def logpdf(self, x: Array) -> Array:
        is_positive_count = (x >= 1) & (x == np.floor(x)) & np.isfinite(x) & (self.mu > 0)
        k = np.where(is_positive_count, x, 1.0)
        total = self.mu + self.alpha
        with np.errstate(over="ignore", invalid="ignore"):  # for a count or a shape near the limits of floats
            log_mass = compute_logit_beta_logpdf(k, self.alpha, self.mu / total, self.alpha / total) - np.log(k)
        log_mass_of_zero = -self.alpha * np.log1p(self.mu / self.alpha)
        return np.where(is_positive_count, log_mass, np.where(x == 0, log_mass_of_zero, -np.inf))

    def compute_tail(self, x: Array, upper: Array) -> Array:
        k = np.floor(x)
        tail = _compute_negative_binomial_tail(np.where((k < 0) | np.isinf(k), 0, k), upper, self.mu, self.alpha)
        return np.where(k < 0, upper, np.where(k == np.inf, ~upper, tail))

    def quantile(self, level: Level) -> Array:
        inverse = CountInverse(_compute_negative_binomial_tail, _guess_negative_binomial_quantile)
        return inverse(level, self.mu, self.alpha, support=(0.0, np.where(self.mu > 0, np.inf, 0.0)))

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.poisson(rng.gamma(self.alpha, self.mu / self.alpha, (*shape, len(self))))

    def compute_expected_excess(self, threshold: Array) -> Array:
        # The size-biased count is 1 plus a count with the shape alpha + 1 and the same scale.
        size_biased = NegativeBinomials(self.mu * (1 + 1 / self.alpha), self.alpha + 1)
        return self.mu * size_biased.sf(threshold - 1) - threshold * self.sf(threshold)

    def compute_log_mgf(self, t: Array | float) -> Array:
        ratio = self.mu / self.alpha * np.expm1(t)
        return np.where(ratio < 1, -self.alpha * np.log1p(-np.where(ratio < 1, ratio, 0)) - t * self.mu, np.inf)

    def find_count_range(self) -> tuple[Array, Array]:
        """Return the range in which the mass does not underflow, truncated to MAX_ATOMS counts."""
        low = self.ppf(np.array(MIN_TAIL_PROBABILITY))
        return low, np.minimum(self.isf(np.array(MIN_TAIL_PROBABILITY)), low + MAX_ATOMS - 1)

    def enumerate_atoms(self) -> tuple[Array, Array]:
        low, high = self.find_count_range()
        if (self.sf(high) > MAX_OMITTED_MASS).any():
            raise ValueError(f"This distribution spans more than {MAX_ATOMS:,} counts. Use method='draws'.")
        return self.tabulate_pmf(low, high)


def _compute_negative_binomial_tail(k: Array, upper: Array, mu: Array, alpha: Array) -> Array:
    """Return the tail at an integer ``k``. P(X > k) is the CDF of Beta(k + 1, alpha) at mu / (mu + alpha)."""
    return compute_reflected_beta_tail(mu > alpha, np.minimum(mu, alpha) / (mu + alpha), ~upper, k + 1, alpha)


def _guess_negative_binomial_quantile(tail: Array, upper: Array, mu: Array, alpha: Array) -> Array:
    """Return the quantile of the gamma distribution with the same mean and variance."""
    scale = 1 + mu / alpha
    return scale * np.where(upper, special.gammainccinv(mu / scale, tail), special.gammaincinv(mu / scale, tail))


def compute_poisson_quantile(level: Level, exposure: Array, rate: Array) -> Array:
    """Return the quantile of the number of events in ``exposure``, at a known ``rate``."""
    return CountInverse(_compute_poisson_tail, _guess_poisson_quantile)(level, exposure * rate, support=(0.0, np.inf))


def _compute_poisson_tail(k: Array, upper: Array, mean: Array) -> Array:
    """Return the tail at an integer ``k``. P(X > k) is the CDF of Gamma(k + 1, 1), the next arrival, at ``mean``."""
    return compute_log_gamma_tail(np.log(mean), ~upper, k + 1)


def _guess_poisson_quantile(tail: Array, upper: Array, mean: Array) -> Array:
    """Return the normal approximation, with the Cornish-Fisher correction for skewness."""
    z = compute_normal_score(tail, upper)
    return mean + z * np.sqrt(mean) + (z * z - 1) / 6


class NegativeBinomial(DiscreteDistribution):
    """A Poisson count whose mean is drawn from ``Gamma(alpha, alpha / mu)``. Its variance is ``mu + mu**2 / alpha``.

    Parameters
    ----------
    mu : float or array
        The mean, which is zero or more.
    alpha : float or array
        The positive shape.
    """

    marginals: NegativeBinomials
    mu, alpha = Parameter(), Parameter()
    _parameter_names = ("mu", "alpha")

    def __init__(self, mu: Numbers, alpha: Numbers) -> None:
        self._set_parameters(
            NegativeBinomials, read_array("mu", mu).require_nonnegative(), read_array("alpha", alpha).require_positive()
        )
