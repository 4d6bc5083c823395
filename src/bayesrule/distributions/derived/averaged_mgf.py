"""The moment generating function of distributions that are averaged over a lattice.

A lattice is refined for means, variances and central quantiles. exp(t X) can put its mass where the nodes are sparse
or absent. So its mean is confirmed on two lattices, and is otherwise the integral of the exponentially tilted density.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._pickling import Cloudpickled
from bayesrule._types import Array
from bayesrule.distributions.marginals import Marginals
from bayesrule.numerics.lattice.errors import IntegrationError, NotIntegrableError
from bayesrule.numerics.lattice.integral import ConvergedAverage

# The error allowed in log_mgf(t) / t, in standard deviations, unless the lattice's own error is larger.
TOLERANCE = 1e-6
# The rounding error in the logarithm of a sum of weights.
ROUNDING_ERROR = 1e-14
# A lattice covers an integrand if its boundary nodes hold less than this fraction of the integral.
MAX_BOUNDARY_FRACTION = 1e-6
# The mode search of a tilted density starts from this many of the nodes with the largest terms.
START_COUNT = 16


@dataclass(frozen=True, eq=False)
class Integrator(Cloudpickled):
    """``get_conditionals(points)`` gives the conditional distributions, as (element, point).

    ``compute_log_expectation(log_function, starts)`` integrates over the points, or raises ``IntegrationError``.
    """

    get_conditionals: Callable[[Array], Any]
    compute_log_expectation: Callable[[Callable[[Array], Array], Array], float]


# exp(t X) may overflow or have an infinite mean, and a weight may have underflowed to zero.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def compute_log_mgf(average: ConvergedAverage, integrator: Integrator, element: Array, t: Array) -> Array | None:
    """Return log E exp(t (X - E X)) for each ``element``, or None if there is no formula or no accurate integral."""
    if cast(Marginals, average.finer.conditionals.take(np.s_[:1, :1])).compute_log_mgf(1.0) is None:
        return None
    shape = element.shape
    element, t = element.ravel(), t.ravel()
    mean, lattice = average.mean[element], average.finer.lattice
    coarse_terms, fine_terms = (
        _compute_log_tilt(estimate.conditionals.take(element), mean[:, None], t[:, None])
        + np.log(estimate.lattice.weights)
        for estimate in (average.coarser, average.finer)
    )
    log_mgf = special.logsumexp(fine_terms, axis=1)
    boundary_fraction = np.exp(fine_terms[:, lattice.is_boundary] - log_mgf[:, None]).sum(axis=1)
    is_covered = boundary_fraction < MAX_BOUNDARY_FRACTION
    tolerance = max(TOLERANCE, average.error) * np.abs(t) * average.finer.scale[element] + ROUNDING_ERROR
    is_confirmed = is_covered & (np.abs(log_mgf - special.logsumexp(coarse_terms, axis=1)) <= tolerance)
    log_mgf[~np.isfinite(log_mgf)] = np.inf
    for index in np.flatnonzero(~is_confirmed & np.isfinite(log_mgf)):
        logger.debug("log_mgf: two lattices disagree at t = %g, so the tilted density is integrated", t[index])
        log_tilt = partial(_evaluate_log_tilt, integrator, element[index], mean[index], t[index])
        starts = lattice.points[np.argsort(fine_terms[index])[-START_COUNT:]]
        try:
            log_mgf[index] = integrator.compute_log_expectation(log_tilt, starts)
        except IntegrationError as error:
            if is_covered[index] and not isinstance(error, NotIntegrableError):
                return None
            log_mgf[index] = np.inf  # a divergent integrand has no mode within floating point
    return log_mgf.reshape(shape)


def _compute_log_tilt(conditionals: Any, mean: Array, t: Array) -> Array:
    """Return log E[exp(t (X - mean)) | point]."""
    return conditionals.compute_log_mgf(t) + t * (conditionals.mean() - mean)


def _evaluate_log_tilt(integrator: Integrator, element: int, mean: Array, t: Array, points: Array) -> Array:
    return _compute_log_tilt(integrator.get_conditionals(points).take(element), mean, t)
