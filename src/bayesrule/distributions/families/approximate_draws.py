"""Beta and gamma draws from normal scores by the Cornish-Fisher expansion, for simulations that need millions of them.

An exact quantile is slower at larger shapes. But the logit of such a Beta variable, or the logarithm of a gamma one, is
nearly normal, and the expansion gives its quantile as a polynomial in the normal score. A draw is within 1e-4 standard
deviations of the exact one, so use these only for estimates that have a Monte Carlo error.
"""

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.gammas import Gammas
from bayesrule.distributions.piecewise import recompute_masked

# The expansion has that accuracy at a score z if each shape is at least MIN_SHAPE + SHAPE_PER_SQUARED_SCORE * z**2.
MIN_SHAPE = 50
SHAPE_PER_SQUARED_SCORE = 15
CUMULANT_ORDERS = np.arange(1, 6)[:, None]


def approximate_beta_draws(alpha: Array, beta: Array, z: Array) -> Array:
    """Return quantiles (element, score) of Beta(alpha, beta), for shapes (element,) and normal scores ``z``."""
    # The logit is a difference of two independent log-gamma variables. Their cumulants add, with odd ones negated.
    cumulants = _compute_log_gamma_cumulants(alpha) + (-1) ** CUMULANT_ORDERS * _compute_log_gamma_cumulants(beta)
    draws = special.expit(_evaluate_expansion(cumulants, z))
    is_inaccurate = _is_expansion_inaccurate(np.minimum(alpha, beta), z)
    return recompute_masked(
        is_inaccurate, draws, lambda a, b, z: Betas(a, b).from_normal(z), alpha[:, None], beta[:, None], z
    )


def approximate_unit_gamma_draws(alpha: Array, z: Array) -> Array:
    """Return quantiles (element, score) of Gamma(alpha, 1), for shapes (element,) and normal scores ``z``."""
    with np.errstate(over="ignore"):  # only where the expansion is inaccurate
        draws = np.exp(_evaluate_expansion(_compute_log_gamma_cumulants(alpha), z))
    is_inaccurate = _is_expansion_inaccurate(alpha, z)
    return recompute_masked(is_inaccurate, draws, lambda a, z: build_unit_gammas(a).from_normal(z), alpha[:, None], z)


def build_unit_gammas(shape: Array) -> Gammas:
    """Return the marginals Gamma(shape, 1)."""
    return Gammas.from_shape_and_rate(shape, np.ones(shape.shape))


def _is_expansion_inaccurate(shape: Array, z: Array) -> Array:
    return shape[:, None] < MIN_SHAPE + SHAPE_PER_SQUARED_SCORE * z**2


def _compute_log_gamma_cumulants(shape: Array) -> Array:
    """Return the first five cumulants (order, element). Those of a small shape are unused, and could overflow."""
    return special.polygamma(CUMULANT_ORDERS - 1, np.maximum(shape, MIN_SHAPE))


def _evaluate_expansion(cumulants: Array, z: Array) -> Array:
    """Return quantiles (element, score), by the expansion of Cornish and Fisher (1938) to the fifth cumulant."""
    mean, sd = cumulants[0], np.sqrt(cumulants[1])
    skewness, kurtosis, fifth = (cumulants[order - 1] / sd**order for order in (3, 4, 5))
    terms = [
        (skewness, (z**2 - 1) / 6),
        (kurtosis, (z**3 - 3 * z) / 24),
        (skewness**2, -(2 * z**3 - 5 * z) / 36),
        (fifth, (z**4 - 6 * z**2 + 3) / 120),
        (skewness * kurtosis, -(z**4 - 5 * z**2 + 2) / 24),
        (skewness**3, (12 * z**4 - 53 * z**2 + 17) / 324),
    ]
    coefficients, polynomials = zip(*terms, strict=True)
    standardized = z + np.column_stack(coefficients) @ np.array(polynomials)
    return mean[:, None] + sd[:, None] * standardized
