"""The means and variances of monotone functions of a posterior's elements."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.derived.monotone import MonotoneFunction
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.marginals import StandardizedContinuous
from bayesrule.numerics.lattice.averages import KnownValues
from bayesrule.posteriors.integrated.parameter_posterior import ParameterPosterior

# A marginal from a lattice is accurate up to this normal score, a tail probability of 1e-9.
MAX_ACCURATE_SCORE = 6.0
# The tails beyond it are negligible if a point mass of that probability there adds under this fraction of the variance.
MAX_TAIL_FRACTION = 3e-7
# Less probability than this at a pole cannot affect a moment that is finite.
NEGLIGIBLE_MASS = 1e-100
# Values are capped so that their squares are finite. An overflow at a node with no weight would look like divergence.
MAX_VALUE = 1e150
# The trapezoid rule for a function of a normal variable. This step integrates a logistic function of sd 10 to 1e-7.
NORMAL_SCORES = np.arange(-37, 37.1, 0.125)
NORMAL_WEIGHTS = special.softmax(-(NORMAL_SCORES**2) / 2)


class Moments(NamedTuple):
    mean: Array
    variance: Array


# The function may overflow in the tails or reach a pole, and a moment is then infinite or undefined.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def integrate_moments(base: StandardizedContinuous, function: MonotoneFunction) -> Moments | None:
    """Integrate ``function`` over ``base``. Return None if the result depends on tails that cannot be resolved."""
    quadrature, elements = base.build_quadrature(), np.arange(len(base))

    def evaluate_function(argument: Array, row: Array) -> Array:
        return function(np.asarray(argument), row[:, None])

    mean = quadrature.integrate(evaluate_function, elements).value
    centre = np.where(np.isfinite(mean), mean, 0.0)
    variance = quadrature.integrate(lambda x, row: (evaluate_function(x, row) - centre[row, None]) ** 2, elements).value
    if not base.has_accurate_tails:
        extremes = function(base.from_normal(np.array([[-MAX_ACCURATE_SCORE], [MAX_ACCURATE_SCORE]])), elements)
        tail_variance = special.ndtr(-MAX_ACCURATE_SCORE) * (extremes - mean) ** 2
        if not (np.isfinite(variance) & (tail_variance <= MAX_TAIL_FRACTION * variance)).all():
            return None
    if (~np.isfinite(variance) & _has_mass_at_pole(base, function)).any():
        return None  # rounding error makes an infinite moment indistinguishable from a large one
    return Moments(mean, np.where(np.isfinite(mean), variance, np.inf))


def _has_mass_at_pole(base: StandardizedContinuous, function: MonotoneFunction) -> Array:
    """Return a mask of the elements whose values can round to an end of the domain where the function is infinite."""
    low, high = function.domain
    rounded_mass = [base.cdf(np.nextafter([low], high) + np.finfo(float).tiny), base.sf(np.nextafter([high], low))]
    is_pole = np.isinf(function.limits) & np.isfinite(function.domain)[:, None]
    return (is_pole & (np.array(rounded_mass) > NEGLIGIBLE_MASS)).any(axis=0)


@dataclass(frozen=True, eq=False)
class _ConditionalMoments(KnownValues):
    """Conditional means ``values`` and conditional ``variances``, as (element, point)."""

    variances: Array

    def take(self, index: Any) -> _ConditionalMoments:
        return _ConditionalMoments(self.values[index], self.variances[index])

    def var(self) -> Array:
        return self.variances


def average_conditional_moments(
    posterior: ParameterPosterior,
    evaluate_normals: Callable[[Array], Normals],
    function: MonotoneFunction,
    elements: Array,
) -> Moments:
    """Return the moments of ``function(x, element)``, where x is normal given the parameters of ``posterior``.

    The lattice grows as far as these moments need, so they may depend on remote tails.
    """

    def evaluate_moments(points: Array) -> _ConditionalMoments:
        normals = evaluate_normals(points)
        means, variances = np.empty((2, len(elements), len(points)))
        for row, element in enumerate(elements):
            arguments = normals.mu[row, :, None] + normals.sigma[row, :, None] * NORMAL_SCORES
            values = function(arguments, element).clip(-MAX_VALUE, MAX_VALUE)
            means[row] = values @ NORMAL_WEIGHTS
            variances[row] = np.square((values - means[row, :, None]) * np.sqrt(NORMAL_WEIGHTS)).sum(axis=1)
        return _ConditionalMoments(means, variances)

    average = posterior.average_conditionals(evaluate_moments, len(elements) * len(NORMAL_SCORES))
    return Moments(average.mean, average.variance)
