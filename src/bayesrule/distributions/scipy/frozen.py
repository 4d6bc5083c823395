"""Convert SciPy's distributions to ``Distribution`` objects."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.continuous import Betas, Normals, StudentTs
from bayesrule.distributions.families.discrete import MAX_ATOMS, Atoms, Counts
from bayesrule.distributions.families.gammas import PowerGammas
from bayesrule.distributions.families.multivariate import MvNormal, MvStudentT
from bayesrule.distributions.families.special import MAX_EXPONENT
from bayesrule.distributions.marginals import NORMAL_INTERQUARTILE_RANGE, Marginals, StandardizedContinuous
from bayesrule.distributions.piecewise import evaluate_piecewise
from bayesrule.distributions.quantiles import Level
from bayesrule.distributions.scipy.tails import ContinuousTails, DiscreteTails
from bayesrule.inputs.axes import Axes

# Distances from the median at which to test whether the mass has underflowed, up to a quarter of MAX_ATOMS.
TRIAL_DISTANCES = np.floor(2.0 ** np.linspace(2, 20, 37))
# A sum over a discrete distribution may omit this much mass.
MAX_OMITTED_MASS = 1e-8


@dataclass(frozen=True, eq=False)
class _Frozen(Marginals):
    """Marginals from any SciPy ``family``. ``parameters`` is (element, parameter), in the family's order."""

    parameters: Array
    family: Any

    @property
    def _columns(self) -> tuple[Array, ...]:
        return tuple(np.moveaxis(self.parameters, -1, 0))

    def support(self) -> tuple[float, float]:
        low, high = self.family.support(*self._columns)
        return float(np.min(low)), float(np.max(high))

    def mean(self) -> Array:
        return self.family.mean(*self._columns)

    def var(self) -> Array:
        return self.family.var(*self._columns)


@dataclass(frozen=True, eq=False)
class _FrozenContinuous(_Frozen, StandardizedContinuous):
    """A logit or a logarithm maps each support (low, high) to an unconstrained y. The coordinate standardizes y."""

    low: Array
    high: Array
    centre: Array
    scale: Array

    def compute_tail(self, x: Array, upper: Array) -> Array:
        return ContinuousTails(self.family).compute_tail(x, upper, *self._columns)

    def quantile(self, level: Level) -> Array:
        return ContinuousTails(self.family).quantile(level, *self._columns)

    def logpdf(self, x: Array) -> Array:
        return self.family.logpdf(x, *self._columns)

    def evaluate_coordinate(self, v: Array) -> tuple[Array, Array]:
        y = self.centre + self.scale * v
        low, high = self.low, self.high
        is_bounded = np.isfinite(low) & np.isfinite(high)
        x = evaluate_piecewise(is_bounded, _to_interval, _to_unbounded_support, y, low, high)
        log_jacobian = evaluate_piecewise(
            is_bounded, _compute_interval_log_jacobian, _compute_unbounded_log_jacobian, y, low, high
        )
        return x, np.where((x > low) & (x < high), self.logpdf(x) + log_jacobian + np.log(self.scale), -np.inf)

    def to_coordinate(self, x: Array) -> Array:
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        log_distance_to_low = np.log(np.where(has_low, x - self.low, 1.0))
        log_distance_to_high = np.log(np.where(has_high, self.high - x, 1.0))
        y = np.where(has_low | has_high, log_distance_to_low - log_distance_to_high, x)
        return (y - self.centre) / self.scale


def _to_interval(y: Array, low: Array, high: Array) -> Array:
    return low + (high - low) / (1 + np.exp(-y))


def _compute_interval_log_jacobian(y: Array, low: Array, high: Array) -> Array:
    return np.log(high - low) - np.logaddexp(0, y) - np.logaddexp(0, -y)


def _to_unbounded_support(y: Array, low: Array, high: Array) -> Array:
    distance = np.exp(_compute_unbounded_log_jacobian(y, low, high))
    return np.where(np.isfinite(low), low + distance, np.where(np.isfinite(high), high - distance, y))


def _compute_unbounded_log_jacobian(y: Array, low: Array, high: Array) -> Array:
    return np.where(np.isfinite(low), y, np.where(np.isfinite(high), -y, 0.0))


@dataclass(frozen=True, eq=False)
class _FrozenDiscrete(_Frozen, Counts):
    def compute_tail(self, x: Array, upper: Array) -> Array:
        *shapes, loc = self._columns
        return DiscreteTails(self.family).compute_tail(np.floor(x - loc), upper, *shapes)

    def quantile(self, level: Level) -> Array:
        *shapes, loc = self._columns
        return loc + DiscreteTails(self.family).quantile(level, *shapes)

    def logpdf(self, x: Array) -> Array:
        return self.family.logpmf(x, *self._columns)

    def find_count_range(self) -> tuple[Array, Array]:
        median = self.ppf(np.array(0.5))
        endpoints = []
        for sign, bound in zip((-1, 1), self.family.support(*self._columns), strict=True):
            is_endpoint = self.logpdf(median + sign * TRIAL_DISTANCES[:, None]) < -MAX_EXPONENT
            is_endpoint[-1] = True
            distance = np.minimum(TRIAL_DISTANCES[np.argmax(is_endpoint, axis=0)], np.abs(bound - median))
            endpoints.append(median + sign * distance)
        return endpoints[0], endpoints[1]

    def enumerate_atoms(self) -> tuple[Array, Array]:
        points, masses = self.tabulate_pmf(*self.find_count_range())
        if (np.abs(masses.sum(axis=1) - 1) > MAX_OMITTED_MASS).any():
            raise ValueError(f"This distribution spans more than {MAX_ATOMS // 2:,} points. Use method='draws'.")
        return points, masses


def from_scipy(candidate: Any) -> Distribution | None:
    """Convert a frozen distribution or a random variable of SciPy's. Return None for an object from another library."""
    if not any(base.__module__.startswith("scipy.stats") for base in type(candidate).__mro__):
        return None
    from scipy import stats

    from bayesrule.distributions.scipy import internals

    class_name = type(candidate).__name__
    if class_name == internals.MULTIVARIATE_NORMAL_CLASS:
        return MvNormal(candidate.mean, candidate.cov)
    if class_name == internals.MULTIVARIATE_T_CLASS:
        return MvStudentT(candidate.df, candidate.loc, candidate.shape)
    if class_name == internals.POISSON_BINOMIAL_CLASS:  # its vector of rates is one parameter, not one per element
        low, high = candidate.support()
        counts = np.add.outer(np.arange(np.max(high - low) + 1), low)
        points, masses = (table.reshape(len(counts), -1).T for table in (counts, candidate.pmf(counts)))
        return Distribution.from_marginals(Atoms(points, masses), Axes.from_shape(counts.shape[1:]))
    if isinstance(candidate, stats.Normal):
        return _from_family(stats.norm, candidate.mean(), candidate.standard_deviation())
    if hasattr(candidate, "iccdf"):
        return _from_family(*internals.adapt_random_variable(candidate))
    if hasattr(candidate, "dist"):
        # The density of vonmises is periodic on the real line, and vonmises_line is one period of it.
        family = stats.vonmises_line if candidate.dist.name == "vonmises" else candidate.dist
        return _from_family(family, *candidate.args, **candidate.kwds)
    if getattr(candidate, "numargs", None) == 0:
        return _from_family(candidate)
    raise TypeError(f"{class_name} is not a SciPy distribution with its parameters, such as scipy.stats.gamma(3).")


def _from_family(family: Any, /, *arguments: Any, **keywords: Any) -> Distribution:
    """Return the distribution ``family(*arguments, **keywords)``, for an ``rv_continuous`` or ``rv_discrete``."""
    is_discrete = hasattr(family, "pmf")
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", *([] if is_discrete else ["scale"])]
    values = {"loc": 0.0, "scale": 1.0} | dict(zip(names, arguments, strict=False)) | keywords
    columns = np.broadcast_arrays(*(np.asarray(values[name], dtype=float) for name in names))
    if np.isnan(family.support(*columns)).any():
        raise ValueError(f"The parameters of scipy.stats.{family.name} are not valid: {values}.")
    parameters = np.stack([column.ravel() for column in columns], axis=-1)
    if hasattr(family, "xk"):  # rv_discrete(values=(xk, pk))
        marginals: Marginals = Atoms.from_unsorted(family.xk + parameters, family.pk)
    else:
        marginals = _FrozenDiscrete(parameters, family) if is_discrete else _build_continuous(family, parameters)
    implementation = "SciPy's methods" if isinstance(marginals, _Frozen) else f"the built-in {type(marginals).__name__}"
    logger.debug("The SciPy distribution %s is evaluated by %s", family.name, implementation)
    return Distribution.from_marginals(marginals, Axes.from_shape(columns[0].shape))


def _build_continuous(family: Any, parameters: Array) -> StandardizedContinuous:
    """Return the equivalent built-in family if there is one, since it is faster and more accurate than a wrapper."""
    *shapes, loc, scale = parameters.T
    name = family.name if type(family).__module__.startswith("scipy.") else ""
    if name == "norm":
        return Normals(loc, scale)
    if name == "t" and np.isfinite(shapes[0]).all():
        return StudentTs(shapes[0], loc, scale)
    if name == "beta" and not loc.any() and (scale == 1).all():
        return Betas(*shapes)
    if name in ("gamma", "invgamma") and not loc.any():
        return PowerGammas(shapes[0], scale, np.full(scale.shape, 1.0 if name == "gamma" else -1.0))
    low, high = (np.broadcast_to(bound, loc.shape) for bound in family.support(*parameters.T))
    unscaled = _FrozenContinuous(parameters, family, low, high, np.zeros(loc.shape), np.ones(loc.shape))
    lower, median, upper = unscaled.to_coordinate(unscaled.ppf(np.array([[0.25], [0.5], [0.75]])))
    return replace(unscaled, centre=median, scale=(upper - lower) / NORMAL_INTERQUARTILE_RANGE)
