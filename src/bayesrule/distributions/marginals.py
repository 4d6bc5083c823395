"""The interface between distributions and the numerical layers: the marginal of each element, on plain arrays.

Every array field of a family has one entry per element, and arguments broadcast against those fields.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.quantiles import Level
from bayesrule.numerics.quadrature.adaptive import Quadrature
from bayesrule.numerics.quadrature.mixture import MixtureQuadrature
from bayesrule.numerics.tracing.breakpoints import RowFunction

# Beyond this many standard deviations a normal tail probability underflows.
MAX_NORMAL_SCORE = 37.5
# The interquartile range of the standard normal distribution.
NORMAL_INTERQUARTILE_RANGE = 1.349
# Up to this CDF value, 1 - CDF keeps ten significant digits.
MAX_ACCURATE_CDF = 1 - 1e-6


def _take_rows(parameter: Array, index: Any) -> Array:
    """Return ``parameter[index]``. If ``index`` broadcasts one integer, the result is a view that takes no memory."""
    if isinstance(index, np.ndarray) and index.strides == (0,) and index.dtype.kind == "i":
        return np.broadcast_to(parameter[index[:1]], index.shape + parameter.shape[1:])
    return parameter[index]


class PointMasses(NamedTuple):
    """Both fields are (element, point mass). A point may repeat, and a mass may be 0."""

    points: Array
    masses: Array

    def pmf(self, x: Array) -> Array:
        """Return the probability that each element equals ``x``, which is (..., element)."""
        return np.vecdot(np.equal(np.asarray(x)[..., None], self.points), self.masses)


@dataclasses.dataclass(frozen=True, eq=False)
class Marginals(ABC):
    """A batch of univariate distributions from one family, one for each element.

    A moment that is infinite is ``inf``, and one that is undefined is NaN.
    """

    is_symmetric_unimodal: ClassVar[bool] = False

    @property
    def may_be_multimodal(self) -> bool:
        return False

    @property
    def has_accurate_tails(self) -> bool:
        """Whether extreme tail probabilities are accurate. Those from numerical integration are not."""
        return True

    @property
    def has_power_transform(self) -> bool:
        """Whether the family implements ``apply_power_transform``."""
        return False

    @property
    def point_masses(self) -> PointMasses | None:
        """The point masses of a distribution that otherwise has a density, such as a spike-and-slab posterior."""
        return None

    def take(self, index: Any) -> Self:
        """Return the marginals of the elements at ``index``. The parameters get the shape of ``index``."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        selected: dict[str, Any] = {
            name: _take_rows(value, index) for name, value in values.items() if isinstance(value, np.ndarray)
        }
        return dataclasses.replace(self, **selected)

    def __len__(self) -> int:
        return len(getattr(self, dataclasses.fields(self)[0].name))

    def support(self) -> tuple[float, float]:
        """Return bounds that hold for every element. The default is the real line."""
        return -np.inf, np.inf

    @abstractmethod
    def mean(self) -> Array: ...

    @abstractmethod
    def var(self) -> Array: ...

    @abstractmethod
    def compute_tail(self, x: Array, upper: Array) -> Array:
        """Return P(X > x) where ``upper`` is true and P(X <= x) elsewhere, with a small relative error at any size."""

    @abstractmethod
    def quantile(self, level: Level) -> Array:
        """Return the smallest value whose CDF reaches ``level``, verified as in ``quantiles.py``."""

    @abstractmethod
    def logpdf(self, x: Array) -> Array:
        """Return the log density, or the log mass of a discrete distribution."""

    def compute_probe_values(self) -> Array:
        """Return central quantiles of the first element, with shape (7, 1), at which to probe a user's function."""
        return self.take([0]).ppf(np.linspace(0.1, 0.9, 7)[:, None])

    def locate_known_modes(self, min_mass: float) -> Array:
        """Return a point (mode, element) near each mode known to have over ``min_mass``, which a grid could miss."""
        return np.empty((0, len(self)))

    def compute_median_and_scale(self) -> tuple[Array, Array]:
        """Return the median, and the sd of the normal with the same interquartile range, which is always finite."""
        lower, median, upper = self.ppf(np.array([[0.25], [0.5], [0.75]]))
        return median, (upper - lower) / NORMAL_INTERQUARTILE_RANGE

    def compute_summary_columns(self, prob: float) -> dict[str, Array]:
        """Return the means, the standard deviations and the equal-tailed intervals with probability ``prob``."""
        tail = np.array([(1 - prob) / 2])
        return {"mean": self.mean(), "sd": np.sqrt(self.var()), "lower": self.ppf(tail), "upper": self.isf(tail)}

    def compute_tail_from_log(self, log_x: Array, upper: Array) -> Array:
        """Return the tail probability at exp(log_x). A family may override this where that value rounds to 0 or 1."""
        return self.compute_tail(np.exp(log_x), upper)

    def compute_tail_from_logit(self, logit_x: Array, upper: Array) -> Array:
        """Return the tail probability at expit(logit_x). A family may override this where its logarithm rounds to 0."""
        return self.compute_tail_from_log(special.log_expit(logit_x), upper)

    def cdf(self, x: Array) -> Array:
        return self.compute_tail(x, np.array(False))

    def sf(self, x: Array) -> Array:
        return self.compute_tail(x, np.array(True))

    def ppf(self, q: Array) -> Array:
        return self.quantile(Level.from_lower_tail(q))

    def isf(self, q: Array) -> Array:
        """Return ``ppf(1 - q)``, without the rounding error of 1 - q."""
        return self.quantile(Level.from_upper_tail(q))

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Return independent draws, with shape (*shape, element)."""
        return self.ppf(rng.random((*shape, len(self))))

    def from_normal(self, z: Array) -> Array:
        """Map normal scores to values, as accurately in the upper tail as in the lower."""
        return self.quantile(Level.from_normal_score(z))

    def to_normal(self, x: Array) -> Array:
        """Map values (..., element) to normal scores, as accurately in the upper tail as in the lower."""
        cdf = self.cdf(x)
        z = special.ndtri(cdf)
        upper_tail = np.nonzero(cdf > MAX_ACCURATE_CDF)
        z[upper_tail] = -special.ndtri(self.take(upper_tail[-1]).sf(x[upper_tail]))
        return np.clip(z, -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)

    def compute_expected_excess(self, threshold: Array) -> Array | None:
        """Return E max(X - threshold, 0), or None if the family has no closed form."""
        return None

    def compute_log_mgf(self, t: Array | float) -> Array | None:
        """Return log E exp(t (X - E X)), or None if the family has no closed form."""
        return None

    def compute_raw_moment(self, order: int) -> Array | None:
        """Return E X**order for an order of -1 or -2, or None if the family has no closed form."""
        return None

    def inflate_variance(self, variance: Array) -> Marginals:
        """Return marginals with the same means and about ``variance`` more variance, as a smooth function of it."""
        raise NotImplementedError

    def apply_power_transform(self, scale: float, power: float, log: bool) -> Marginals:
        """Return the marginals of ``scale * X**power``, or of its logarithm if ``log`` is true."""
        raise NotImplementedError


class Continuous(Marginals):
    """Marginals with densities, whose expectations are integrals."""

    @abstractmethod
    def build_quadrature(self) -> Quadrature | MixtureQuadrature:
        """Return a quadrature rule that can be reused for any number of integrands."""

    def expect(self, function: RowFunction) -> Array:
        """Return the expectation of ``function(x, element)`` for each element."""
        return self.build_quadrature().integrate(function, np.arange(len(self))).value


class StandardizedContinuous(Continuous):
    """Continuous marginals that are integrated over a standardized coordinate v, an increasing function of x.

    The coordinate spans the real line, has most of its mass within a few units of zero, and has a bounded density.
    """

    def build_quadrature(self) -> Quadrature:
        return Quadrature(self)

    @abstractmethod
    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        """Return the value x at coordinate ``v``, and the log density of v minus ``compute_log_constant()``."""

    def compute_log_constant(self) -> Array:
        """Return the term of the log density of v that does not depend on v, so that it is computed once."""
        return np.zeros(len(self))

    @abstractmethod
    def to_coordinate(self, x: Array) -> Array:
        """Return the coordinate v of the value ``x``. It is not finite outside the support."""


class Countable(Marginals):
    """Discrete marginals, whose expectations are sums."""

    @abstractmethod
    def enumerate_atoms(self) -> tuple[Array, Array]:
        """Return the sorted support points and their masses, both (element, atom)."""

    def iterate_pmfs(self, omitted_mass: float, max_count: int) -> Iterator[tuple[Array, Array]]:
        """Yield the distinct sorted values of each element and their masses, without ``omitted_mass`` of each tail.

        This default is for integer values, and raises if an element has more than ``max_count`` of them.
        """
        lows, highs = self.ppf(np.array(omitted_mass)), self.isf(np.array(omitted_mass))
        if not (highs - lows < max_count).all():
            raise ValueError(
                f"This distribution spans more than {max_count:,} counts, too many to enumerate. Use interval()."
            )
        for element, (low, high) in enumerate(zip(lows, highs, strict=True)):
            counts = np.arange(low, high + 1)
            yield counts, np.exp(self.take([element]).logpdf(counts))

    def enumerate_atoms_with_tail_distances(self) -> tuple[Array, Array, Array]:
        """Return the points, the masses and the tail distances, each (element, atom).

        A tail distance is the distance from the mode as a fraction of the largest. It is 0 on a bounded side.
        """
        points, masses = self.enumerate_atoms()
        low, high = self.support()
        offsets = points - np.take_along_axis(points, masses.argmax(axis=1)[:, None], 1)
        distances = np.abs(offsets) * np.where(offsets < 0, np.isinf(low), np.isinf(high))
        max_distance = distances.max(axis=1, keepdims=True)
        return points, masses, distances / np.where(max_distance > 0, max_distance, 1)

    def count_atoms(self) -> int:
        """Return the approximate number of atoms per element in ``enumerate_atoms()``."""
        return self.take(slice(0, 1)).enumerate_atoms()[0].shape[1]
