"""A model's named variables, as functions of the flat parameter vector of a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.base import Posterior

# Computes a variable from a function of it, and from other variables by name. All arrays are (draw, element).
type Solver = Callable[[Array, Mapping[str, Array]], Array]


@dataclass(frozen=True, eq=False)
class LinearMap:
    """The map ``matrix @ parameters + offset``, for a sparse ``matrix``."""

    matrix: Any
    offset: Array


@dataclass(frozen=True, eq=False)
class Variable(ABC):
    """A labelled array that is a function of a posterior's parameters."""

    axes: Axes

    @abstractmethod
    def compute_values(self, parameters: Array) -> Array:
        """Map all the parameters (..., parameter) to the variable's values (..., element)."""

    @abstractmethod
    def compute_marginals(self, posterior: Posterior) -> Marginals | None:
        """Return the marginal of each element, or None if they have no exact form."""

    @abstractmethod
    def build_distribution(self, posterior: Posterior) -> Distribution:
        """Return the joint distribution. The variable must have marginals."""

    @property
    def is_integer(self) -> bool:
        """Whether a trace stores the variable as integers. Its values are computed as floats either way."""
        return False

    def get_parameter_index(self) -> Array | None:
        """Return the index of the one parameter that each element depends on, or None if it may depend on several."""
        return None

    def find_linear_map(self, parameter_count: int) -> LinearMap | None:
        """Return the elements as linear functions of all the parameters, or None if they are not linear."""
        return None

    def find_sum_marginals(self, weights: Mapping[str, Array]) -> Marginals | None:
        """Return the marginal of a weighted sum of this nonlinear variable and others, by name, or None."""
        return None

    def find_solver(self, unknown: str, known: Collection[str]) -> Solver | None:
        """Return a function that computes ``unknown`` from this variable and the ``known`` ones, or None."""
        return None


@dataclass(frozen=True, eq=False)
class Parameters(Variable):
    """The parameters at ``index``. Positive ones may be transformed to ``scale * parameter**power``, or to its ``log``.

    The last ``event_dims`` axes lie within one group, as the categories of a simplex do.
    """

    index: Array
    power: float = 1.0
    scale: float = 1.0
    log: bool = False
    event_dims: int = 0

    @property
    def is_identity(self) -> bool:
        """Whether the transform is the identity."""
        return self.power == 1 and self.scale == 1 and not self.log

    @property
    def groups(self) -> Axes:
        """The axes of the independent groups."""
        return self.axes[: len(self.axes.dims) - self.event_dims]

    def compute_values(self, parameters: Array) -> Array:
        selected = parameters[..., self.index]
        if self.log:
            return np.log(self.scale) + self.power * np.log(selected)
        return selected if self.is_identity else self.scale * selected**self.power

    def to_parameter(self, values: Array) -> Array:
        """Invert the transform: return the parameters at which the variable has these ``values``."""
        if self.log:
            return np.exp((values - np.log(self.scale)) / self.power)
        return values if self.is_identity else (values / self.scale) ** (1 / self.power)

    def compute_marginals(self, posterior: Posterior) -> Marginals:
        marginals = posterior.compute_marginals(self.index)
        return marginals if self.is_identity else marginals.apply_power_transform(self.scale, self.power, self.log)

    def build_distribution(self, posterior: Posterior) -> Distribution:
        if self.is_identity:
            return posterior.build_distribution(self.index, self.axes)
        return label_marginals(self.compute_marginals(posterior), self.axes)

    def get_parameter_index(self) -> Array:
        return self.index

    def find_linear_map(self, parameter_count: int) -> LinearMap | None:
        if not self.is_identity:
            return None
        return LinearMap(sparse.eye_array(parameter_count, format="csr")[self.index], np.zeros(len(self.index)))


@dataclass(frozen=True, eq=False)
class Element(Variable):
    """One element of the variable ``parent``, such as ``theta[B]``. ``index`` holds its flat index."""

    parent: Variable
    index: Array

    def compute_values(self, parameters: Array) -> Array:
        return self.parent.compute_values(parameters)[..., self.index]

    def compute_marginals(self, posterior: Posterior) -> Marginals | None:
        marginals = self.parent.compute_marginals(posterior)
        return None if marginals is None else marginals.take(self.index)

    def build_distribution(self, posterior: Posterior) -> Distribution:
        return self.parent.build_distribution(posterior).select_elements(self.index, self.axes)

    def get_parameter_index(self) -> Array | None:
        index = self.parent.get_parameter_index()
        return None if index is None else index[self.index]
