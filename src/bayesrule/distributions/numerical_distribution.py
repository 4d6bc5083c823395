"""Distributions outside the parametric families: numerical marginals, and a transport map for joint draws."""

from collections.abc import Callable
from typing import Self

import numpy as np

from bayesrule._display import format_numbers
from bayesrule._pickling import Cloudpickled
from bayesrule._types import Array, Numbers, Value
from bayesrule.distributions.arguments import align_values
from bayesrule.distributions.base import ContinuousDistribution, DiscreteDistribution
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes


class NumericalDistribution(Cloudpickled, ContinuousDistribution):
    """A distribution from numerical integration. ``rvs`` is joint, and every other method is per element."""

    _normal_count: int
    _transport_map: Callable[[Array], Array]
    is_independent = False

    @classmethod
    def from_transport_map(
        cls, marginals: Marginals, axes: Axes, normal_count: int, from_normal: Callable[[Array], Array]
    ) -> Self:
        """Return the distribution whose joint draws are ``from_normal`` of ``normal_count`` standard normals."""
        return cls.from_marginals(marginals, axes)._set_attributes(
            _normal_count=normal_count, _transport_map=from_normal
        )

    def select_elements(self, index: Array, axes: Axes) -> Self:
        return self.from_transport_map(
            self.marginals.take(index), axes, self.normal_count, lambda z: self.from_normal(z)[..., index]
        )

    @property
    def normal_count(self) -> int:
        return self._normal_count

    def from_normal(self, z: Array) -> Array:
        return self._transport_map(z)

    def compute_covariance(self) -> Array | None:
        return super().compute_covariance() if self.axes.size == 1 else None

    def __repr__(self) -> str:
        return f"NumericalDistribution(mean={format_numbers(self.mean())}, std={format_numbers(self.std())})"

    # There are no parameters to compare, so equality is identity.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


class DiscreteNumericalDistribution(NumericalDistribution, DiscreteDistribution):
    """A numerical distribution of counts."""


class NumericalDistributionWithPointMasses(NumericalDistribution):
    """A mixture of point masses and a density. ``pdf`` is that density, which integrates to less than 1."""

    def pmf(self, x: Numbers) -> Value:
        """The probability that each element equals ``x``."""
        values, axes = align_values(x, self.axes)
        point_masses = self.marginals.point_masses  # None if the data exclude them
        return axes.wrap_result(np.zeros(axes.shape) if point_masses is None else point_masses.pmf(values))
