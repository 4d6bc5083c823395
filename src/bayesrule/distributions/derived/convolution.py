"""The distribution of a sum of independent variables, such as the difference of two means with separate variances.

Normal terms are added in closed form. Other terms are convolved numerically in pairs, and each result is tabulated.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.bijectors import Bijector
from bayesrule.distributions.derived.heterogeneous import HeterogeneousMarginals
from bayesrule.distributions.derived.tabulated import TabulatedMarginal
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.mixture_marginals import ContinuousMixtures, Mixtures
from bayesrule.distributions.marginals import Marginals
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.lattice.tabulation import tabulate_density
from bayesrule.numerics.transforms import SinhTransform

# A sum of mixtures has one component for each combination of their components.
MAX_COMPONENTS = 1024
# The error allowed in the CDF. The second applies if a term comes from a lattice, which is no more accurate.
TOLERANCE, LATTICE_TOLERANCE = 1e-9, 5e-8
# The nodes of a convolution are dense within this many scales of each term's centre.
DENSE_SCALES = 1.5
INITIAL_STEP, MIN_STEP = 1 / 8, 1 / 64
# The nodes extend this far in u beyond both centres. A power-law tail falls by at least exp(-MARGIN) over that range.
MARGIN = 24.0
# The range of a chunk's nodes depends on its largest deviation, so small chunks are faster.
DEVIATIONS_PER_CHUNK = 64
NONSMOOTH_MESSAGE = "the density of one of its terms has a jump, a spike or too heavy a tail to be convolved accurately"


class ConvolutionError(ValueError):
    """The distribution of a sum cannot be computed accurately. The message is a clause that gives the reason."""


@dataclass(frozen=True, eq=False)
class _TabulatedSum(TabulatedMarginal):
    """The table is truncated, so the moment generating function, which may be infinite, comes from the ``terms``."""

    terms: tuple[Marginals, ...]

    def compute_log_mgf(self, t: Array | float) -> Array | None:
        values = [value for term in self.terms if (value := term.take(self.row).compute_log_mgf(t)) is not None]
        return np.sum(np.broadcast_arrays(*values), axis=0) if len(values) == len(self.terms) else None


@dataclass(frozen=True, eq=False)
class _Term:
    """A marginal with one element, and its approximate centre and sd."""

    marginal: Marginals
    centre: float
    scale: float

    def compute_log_density(self, deviation: Array) -> Array:
        return self.marginal.logpdf(self.centre + deviation)


def convolve_marginals(terms: list[Marginals]) -> Marginals:
    """Return the distribution of the sum. Each term has one element, on the whole line, and may be a mixture."""
    if len(terms) == 1:
        return terms[0]
    components, log_weights = zip(*map(_split_components, terms), strict=True)
    count = math.prod(map(len, components))
    if count > MAX_COMPONENTS:
        raise ConvolutionError(f"it would mix {count:,} components, and the limit is {MAX_COMPONENTS:,}")
    sums = list(map(_add_components, itertools.product(*components)))
    if count == 1:
        return sums[0]
    sum_log_weights = np.array([list(map(sum, itertools.product(*log_weights)))])
    if isinstance(sums[0], Normals):
        return Mixtures.from_components(sums, sum_log_weights)
    indices = np.arange(count)
    return ContinuousMixtures(
        sum_log_weights, HeterogeneousMarginals.from_parts(sums, list(indices[:, None])).take(indices[None])
    )


def _split_components(marginal: Marginals) -> tuple[list[Marginals], Array]:
    """Return the components with positive weight, and their log weights."""
    if not isinstance(marginal, Mixtures):
        return [marginal], np.zeros(1)
    indices = np.flatnonzero(marginal.weights[0])
    return [marginal.get_component(index) for index in indices.tolist()], marginal.log_weights[0, indices]


# Densities are evaluated far into their tails, where they may be zero, and moments may be infinite.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def _add_components(components: tuple[Marginals, ...]) -> Marginals:
    """Return the distribution of the sum of ``components``, none of which is a mixture."""
    marginals = [component for component in components if not isinstance(component, Normals)]
    if normals := [component for component in components if isinstance(component, Normals)]:
        mean, variance = np.sum([(normal.mean(), normal.var()) for normal in normals], axis=0)
        marginals.append(Normals(mean, np.sqrt(variance)))
    if len(marginals) == 1:
        return marginals[0]
    queue = [
        _Term(marginal, *(value.item() for value in marginal.compute_median_and_scale())) for marginal in marginals
    ]
    # Rounding moves a value far from zero by this fraction of its sd, which limits the accuracy of any integral.
    rounding_error = max(np.spacing(abs(term.centre)) / term.scale for term in queue)
    is_closed_form = all(marginal.has_accurate_tails for marginal in marginals)
    tolerance = max(TOLERANCE if is_closed_form else LATTICE_TOLERANCE, 10 * rounding_error)
    logger.debug("Sum: convolving %d terms to within %.2g, since they are not all normal", len(queue), tolerance)
    # A density from a lattice is a sum over its nodes, which is too slow to evaluate at each node of a convolution.
    queue = [
        term if term.marginal.has_accurate_tails else _tabulate_sum([term], term.compute_log_density, tolerance)
        for term in queue
    ]
    while len(queue) > 1:
        first, second, *rest = queue
        log_density = partial(_convolve_densities, first, second, tolerance, INITIAL_STEP)
        queue = [*rest, _tabulate_sum([first, second], log_density, tolerance)]
    return queue[0].marginal


def _convolve_densities(first: _Term, second: _Term, tolerance: float, step: float, deviations: Array) -> Array:
    """Return the log density of the sum at ``deviations`` from its centre, halving ``step`` as necessary.

    The trapezoid rule runs along x + y = deviation in u = asinh(x / a) - asinh(y / b), where a and b are multiples of
    the terms' scales. Its nodes are dense near both x = 0 and y = 0, where heavy tails give the integrand two peaks.
    """
    a, b = DENSE_SCALES * first.scale, DENSE_SCALES * second.scale
    log_densities = np.empty(len(deviations))
    errors = np.empty(len(deviations))
    for chunk in slice_chunks(len(deviations), max_values=DEVIATIONS_PER_CHUNK):
        deviation = deviations[chunk]
        half_count = int((np.arcsinh(np.abs(deviation).max() / min(a, b)) + MARGIN) / step)
        u = np.arange(-half_count, half_count) * step
        increasing, decreasing = a + b * np.exp(u), a + b * np.exp(-u)
        # This solves x + y = deviation for t = asinh(x / a).
        t = np.log(increasing / decreasing) / 2 + np.arcsinh(
            deviation[:, None] / np.sqrt(increasing) / np.sqrt(decreasing)
        )
        x, y = SinhTransform(scale=a).apply(t), SinhTransform(scale=b).apply(t - u)
        log_jacobian = -np.log(1 / np.hypot(a, x) + 1 / np.hypot(b, y))
        log_terms = first.compute_log_density(x) + second.compute_log_density(y) + log_jacobian
        # The even and the odd nodes are two rules with twice the step. The error is about the square of theirs.
        even, odd = special.logsumexp(log_terms.reshape(len(deviation), -1, 2), axis=1).T
        log_densities[chunk] = np.logaddexp(even, odd) + np.log(step)
        errors[chunk] = np.exp(log_densities[chunk]) * np.hypot(max(a, b), deviation) * np.tanh(even - odd) ** 2
    if (is_inaccurate := errors > tolerance / 10).any():
        if step <= MIN_STEP:
            raise ConvolutionError(NONSMOOTH_MESSAGE)
        log_densities[is_inaccurate] = _convolve_densities(
            first, second, tolerance, step / 2, deviations[is_inaccurate]
        )
    return log_densities


def _tabulate_sum(terms: list[_Term], log_density: Callable[[Array], Array], tolerance: float) -> _Term:
    """Return the sum of ``terms``, given its ``log_density`` as a function of the deviation from its centre."""
    centre = sum(term.centre for term in terms)
    scale = math.hypot(*(term.scale for term in terms))
    table = tabulate_density(log_density, centre, scale, tolerance)
    if table is None:
        raise ConvolutionError(NONSMOOTH_MESSAGE)
    marginals = tuple(term.marginal for term in terms)
    mean, variance = np.sum([(marginal.mean(), marginal.var()) for marginal in marginals], axis=(0, 2))
    has_several_modes = any(marginal.may_be_multimodal for marginal in marginals)
    total = _TabulatedSum(np.zeros(1, dtype=int), has_several_modes, table, Bijector(), mean, variance, marginals)
    return _Term(total, centre, scale)
