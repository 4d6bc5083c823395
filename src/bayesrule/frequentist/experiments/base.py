"""The interface of a statistical experiment: the distribution of a sufficient statistic, given theta.

The API reference lists each method that has a docstring, so internal methods have comments instead.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._types import Array, Numbers
from bayesrule.distributions.base import Immutable
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.tracing.breakpoints import RowFunction

# Returns the expectation of ``function(statistic, row)`` at each theta of a batch. ``row`` indexes the batch.
type Expect = Callable[[RowFunction], Array]
# Returns the breakpoints between two values of the statistic, where a function may vary within a standard error.
type BreakpointFinder = Callable[[float, float], Array]


class Experiment(Immutable, ABC):
    """A model before its data.

    ``axes`` are those of one theta and of one statistic, and ``n`` is the number of raw observations.
    """

    axes = Axes()
    n: int
    support = (-np.inf, np.inf)
    # Whether the statistic is a count from 0 to n, so that a rule is a lookup table.
    is_discrete = False
    estimate_name: str

    @property
    def is_scalar(self) -> bool:
        return not self.axes.dims

    def read_theta(self, theta: Numbers) -> tuple[Array, Axes]:
        """Return ``theta`` as (value,) or (value, coefficient), and the axes of a result with one entry per value."""
        argument = read_array("theta", theta).require_finite()
        low, high = self.support
        if not argument.values.size:
            raise ValueError("theta is empty.")
        argument.reject_values((argument.values < low) | (argument.values > high), f"between {low:g} and {high:g}")
        if argument.values.ndim != 1:
            return argument.values.flatten(), argument.axes
        return argument.values.copy(), Axes.from_dim("theta", len(argument.values), pd.Index(argument.values))

    def read_statistic(self, statistic: Numbers) -> LabelledArray:
        return read_array("The statistic", statistic).require_finite()

    @abstractmethod
    def read_conjugate_prior(self, prior: Any) -> Any:
        """Validate that ``prior`` is conjugate, and return it aligned with the axes of theta."""

    def _validate_scalar_prior(self, prior: Any, *families: type) -> Any:
        if not isinstance(prior, families):
            names = ", ".join(family.__name__ for family in families)
            raise TypeError(f"The prior for {self!r} must be {names}, Mixture or Discrete, not {type(prior).__name__}.")
        if (axes := getattr(prior, "axes", Axes())).size > 1:
            raise ValueError(f"The prior must be a distribution of one number, but has shape {axes.shape}.")
        return prior

    def is_rule_compatible(self, other: Experiment) -> bool:
        return type(other) is type(self) and other.axes.shape == self.axes.shape

    def compute_mle(self, statistic: Array) -> Array:
        """Return the maximum-likelihood estimate of theta."""
        return np.positive(statistic)

    @abstractmethod
    def compute_covariance_factor(self, theta: Array) -> Array:
        """Return a square-root factor of the inverse Fisher information, as (theta or 1, dimension, dimension)."""

    def compute_standard_errors(self, theta: Array) -> Array:
        """Return the standard errors of the maximum-likelihood estimate, as (theta or 1, dimension)."""
        return np.linalg.norm(self.compute_covariance_factor(theta), axis=2)

    @abstractmethod
    def compute_log_likelihood(self, statistic: Array, theta: Array) -> Array:
        """Return the log likelihood (statistic, theta), up to a term that depends only on the statistic."""

    @abstractmethod
    def compute_posterior(self, prior: Any, statistic: Array) -> Marginals:
        """Return the marginal posteriors of theta under a conjugate ``prior``, flattened from (statistic, element)."""

    @abstractmethod
    def simulate_statistic(self, theta: Array, z: Array) -> Array:
        """Return the statistics for standard normals ``z`` (draw, dimension), at one theta or at one per draw."""

    @abstractmethod
    def simulate_sample(self, statistic: Array, z: Array) -> Array:
        """Return raw observations (..., n) conditional on ``statistic``, from standard normals ``z`` (..., n)."""

    @abstractmethod
    def build_comparison_grid(self, centres: Array, fine: bool) -> Array:
        """Return a grid of theta on which to compare risks: near zero, far from it, and around ``centres``.

        The ``fine`` grid is for exact risks, and the coarse one for simulated risks.
        """

    @abstractmethod
    def build_plot_grid(self, count: int) -> Array: ...

    @abstractmethod
    def _get_key(self) -> tuple[Any, ...]: ...

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())

    # The remaining methods are for a scalar statistic, whose expectations are exact.

    def iterate_expectations(self, theta: Array) -> Iterator[tuple[slice, Expect]]:
        """Yield slices of ``theta``, each with a function that computes expectations over the statistic there."""
        raise NotImplementedError

    def compute_predictive(self, prior: Any) -> Marginals:
        """Return the prior predictive distribution of the statistic, under a conjugate ``prior``."""
        raise NotImplementedError

    def compute_prior_expectation(
        self, function: Callable[[Array], Array], prior: Any, find_breakpoints: BreakpointFinder
    ) -> float:
        """Return the prior predictive expectation of ``function(statistic)``, under a conjugate ``prior``."""
        raise NotImplementedError

    def count_standard_errors(self, low: float, high: float) -> float:
        """Return the distance from theta = ``low`` to theta = ``high``, in standard errors."""
        raise NotImplementedError

    def build_even_grid(self, low: float, high: float, count: int) -> Array:
        """Return ``count`` values of theta from ``low`` to ``high``, evenly spaced in standard errors."""
        return np.linspace(low, high, count)

    def discretise_statistic(self, low: float, high: float, spacing: float) -> tuple[Array, Callable[[Array], Array]]:
        """Return the values of the statistic, and a function of theta that gives their probabilities (theta, value).

        Theta is between ``low`` and ``high``. A continuous statistic is rounded to ``spacing`` standard errors.
        """
        raise NotImplementedError


def compute_expectation(probabilities: Array, values: Array) -> Array:
    """Return the sum of ``probabilities * values`` over the last axis, in which 0 times infinity is 0."""
    total = np.vecdot(probabilities, values)
    return total if np.isfinite(total).all() else np.vecdot(probabilities, np.where(probabilities > 0, values, 0.0))


def read_experiment(experiment: Any) -> Experiment:
    if not isinstance(experiment, Experiment):
        raise TypeError(
            f"experiment must be a Binomial, NormalMean or Linear of br.experiments, not {type(experiment).__name__}."
        )
    return experiment
