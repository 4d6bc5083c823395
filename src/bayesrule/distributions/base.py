"""The public interface of every distribution: SciPy's methods, with results under the user's labels."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import FrozenInstanceError, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._display import build_row_index, format_items, format_numbers
from bayesrule._types import Array, Numbers, Seed, Value
from bayesrule.distributions.arguments import align_probabilities, align_values
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.hdi import find_hdi
from bayesrule.distributions.marginals import Countable, Marginals
from bayesrule.distributions.shared_rate import SharedRate
from bayesrule.inputs.arrays import LabelledArray, align_arrays, read_integer, read_probability
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.selection import Selection


class Immutable:
    """An object whose attributes are set once, by ``_set_attributes``."""

    def _set_attributes(self, **attributes: Any) -> Self:
        self.__dict__.update(attributes)
        return self

    def _copy_attributes(self, source: Self) -> None:
        """Initialize this object from ``source``, which an alternative constructor has built."""
        self._set_attributes(**vars(source))

    def _replace(self, **attributes: Any) -> Self:
        """Return a shallow copy with new values of ``attributes``."""
        return copy.copy(self)._set_attributes(**attributes)

    def __setattr__(self, name: str, value: Numbers) -> None:
        raise FrozenInstanceError(f"{type(self).__name__} is immutable: make a new one to change {name}.")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"{type(self).__name__} is immutable.")


class Parameter:
    """A descriptor that reads the field of the same name from a distribution's marginals, and labels it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Distribution | None, owner: type | None = None) -> Any:
        return self if instance is None else instance.axes.wrap_result(getattr(instance.marginals, self.name))


class Distribution(Immutable):
    """An exact distribution. Scalar results are floats; the rest are DataArrays with the distribution's labels.

    The last axes of a plain array ``x`` are paired with the elements, as in SciPy, so ``x[:, None]`` gives a table. A
    plain list ``q`` always gives a table. A dict, Series or DataArray is matched by label. A moment that is
    infinite is ``inf``, and one that is undefined is NaN.
    """

    axes: Axes
    marginals: Marginals
    # The attributes that ``repr`` shows and ``==`` compares, in the constructor's order.
    _parameter_names: ClassVar[tuple[str, ...]] = ()
    # Set on a predictive distribution whose counts all depend on one unknown rate.
    _shared_rate: SharedRate | None = None

    @classmethod
    def from_marginals(cls, marginals: Marginals, axes: Axes) -> Self:
        """Return the distribution with these ``marginals``, whose parameters are already validated."""
        return cls.__new__(cls)._set_attributes(marginals=marginals, axes=axes)

    def _set_parameters(self, family: Callable[..., Marginals], *parameters: LabelledArray) -> None:
        """Align ``parameters``, which must be finite, and set the marginals to ``family(*parameters)``."""
        aligned = align_arrays(*(parameter.require_finite() for parameter in parameters))
        self._set_attributes(
            marginals=family(*(parameter.values.flatten() for parameter in aligned)), axes=aligned[0].axes
        )

    def _evaluate_elements(self, method: Callable[[Array], Array], x: Numbers) -> Value:
        """Return ``method`` of the marginals at the user's argument ``x``, with labels."""
        values, axes = align_values(x, self.axes)
        return axes.wrap_result(method(values))

    def mean(self) -> Value:
        """The mean of each element."""
        return self.axes.wrap_result(self.marginals.mean())

    def var(self) -> Value:
        """The variance of each element."""
        return self.axes.wrap_result(self.marginals.var())

    def std(self) -> Value:
        """The standard deviation of each element."""
        return self.axes.wrap_result(np.sqrt(self.marginals.var()))

    def median(self) -> Value:
        """The median of each element."""
        return self.ppf(0.5)

    def cdf(self, x: Numbers) -> Value:
        """The probability that each element is at most ``x``."""
        return self._evaluate_elements(self.marginals.cdf, x)

    def sf(self, x: Numbers) -> Value:
        """The probability that each element is above ``x``."""
        return self._evaluate_elements(self.marginals.sf, x)

    def ppf(self, q: Numbers) -> Value:
        """The ``q`` quantile of each element. A plain list of probabilities gives a table."""
        values, axes = align_probabilities(q, self.axes)
        return axes.wrap_result(self.marginals.ppf(values))

    def interval(self, prob: float = 0.95) -> tuple[Value, Value]:
        """The lower and upper endpoints of each element's equal-tailed interval."""
        tail = np.array([(1 - read_probability("prob", prob)) / 2])
        return self.axes.wrap_result(self.marginals.ppf(tail)), self.axes.wrap_result(self.marginals.isf(tail))

    def hdi(self, prob: float = 0.95) -> tuple[Value, Value]:
        """The endpoints of each element's highest-density interval, the shortest with probability ``prob``.

        For a discrete distribution it has at least that probability. If the highest-density region is disconnected,
        this raises ``ValueError``.

        Examples
        --------
        >>> [round(end, 4) for end in br.Beta(1, 30).hdi()]
        [0.0, 0.095]
        """
        if self.marginals.point_masses is not None:
            raise ValueError(
                "This distribution has a point mass, so it has no highest-density interval. Use interval()."
            )
        intervals = find_hdi(self.marginals, read_probability("prob", prob))
        if intervals.is_disconnected.any():
            location = self.axes.format_location(int(intervals.is_disconnected.argmax()))
            raise ValueError(
                f"The {100 * prob:g}% highest-density region of this distribution{location} is disconnected, so it is "
                "not an interval. Use interval() for equal tails."
            )
        return self.axes.wrap_result(intervals.lower), self.axes.wrap_result(intervals.upper)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Means, standard deviations and equal-tailed intervals, with one labelled row per element."""
        return pd.DataFrame(
            self.marginals.compute_summary_columns(read_probability("prob", prob)),
            index=build_row_index(self.axes.build_coords()),
        )

    def sel(self, indexers: Mapping[str, object] | None = None, /, **labels: object) -> Distribution:
        """The joint distribution of some elements, selected by label as in xarray.

        One label drops its dimension, and a list or a slice keeps it. Elements without labels are selected by position.

        Examples
        --------
        >>> br.BetaBinomialModel({"old": 12, "new": 15}, 100).posterior.sel(group="new")
        Beta(alpha=16, beta=86)
        """
        if not isinstance(indexers, Mapping | None):
            raise TypeError(
                f"Name the dimension, as in sel(group='B'). This distribution has: {format_items(self.axes.dims)}."
            )
        selection = Selection.from_labels(self.axes, {**(indexers or {}), **labels})
        return self.select_elements(selection.index, selection.axes)

    def rvs(self, size: int | tuple[int, ...] | None = None, random_seed: Seed = None) -> Value:
        """Independent draws, along ``draw`` or, for a size of two numbers, ``chain`` and ``draw``."""
        shape = () if size is None else tuple(read_integer("size", length, 0) for length in np.atleast_1d(size))
        leading = Axes.from_shape(shape, "draw")
        if len(shape) in (1, 2):
            leading = leading.rename_dims(*("chain", "draw")[-len(shape) :])
        return (leading + self.axes).wrap_result(self._sample_joint(shape, np.random.default_rng(random_seed)))

    def _sample_joint(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Return joint draws, with leading axes ``shape``."""
        if self.is_independent:
            return self.marginals.rvs(shape, rng)
        return self.from_normal(rng.standard_normal((*shape, self.normal_count)))

    @property
    def is_independent(self) -> bool:
        """Whether the elements are independent of each other."""
        return self._shared_rate is None

    def attach_shared_rate(self, rate: SharedRate) -> Self:
        """Return a distribution with the same marginals, whose counts all depend on one ``rate``."""
        return self._replace(_shared_rate=rate)

    def take(self, index: Array, axes: Axes) -> Self:
        """Return independent copies of the elements at ``index``, which may repeat, labelled by ``axes``."""
        return self.from_marginals(self.marginals.take(index), axes)

    def select_elements(self, index: Array, axes: Axes) -> Distribution:
        """Return the joint distribution of the distinct elements at ``index``, which keeps their dependence."""
        selected = self.take(index, axes)
        if self._shared_rate is None or len(index) == 1:
            return selected
        return selected.attach_shared_rate(replace(self._shared_rate, sizes=self._shared_rate.sizes[index]))

    def align_elements(self, axes: Axes, name: str, owner: str) -> Self:
        """Return this distribution with its elements matched to ``axes`` by label. A scalar one is broadcast.

        An error calls this distribution ``name``, and the object that has those axes ``owner``.
        """
        indices = np.arange(self.axes.size).reshape(self.axes.shape)
        return self.take(axes.align_values(name, indices, self.axes, owner).reshape(-1), axes)

    def get_variable(self, name: str) -> Distribution:
        """Return the distribution of the variable ``name``, if this is a joint distribution of several variables."""
        raise ValueError(
            "var_name is for models and traces: a distribution has one variable. Select elements with sel()."
        )

    def compute_covariance(self) -> Array | None:
        """Return the covariance matrix of the flattened elements, or None if it is unknown."""
        diagonal = Covariance.from_sd(np.sqrt(self.marginals.var())).to_dense()
        if self._shared_rate is None:
            return diagonal
        return np.where(np.eye(self.axes.size, dtype=bool), diagonal, self._shared_rate.compute_cross_covariances())

    def enumerate_joint_atoms(self, max_value_count: int) -> tuple[Array, Array] | None:
        """Return the joint support points (atom, element) and their masses (atom,).

        Return None unless the elements are discrete and independent, with at most ``max_value_count`` values in all.
        """
        if not isinstance(self.marginals, Countable) or not self.is_independent:
            return None
        points, masses = np.empty((1, 0)), np.ones(1)
        for element in range(self.axes.size):
            (new_points,), (new_masses,) = self.marginals.take([element]).enumerate_atoms()
            if len(masses) * len(new_masses) * self.axes.size > max_value_count:
                return None
            points = np.column_stack([points.repeat(len(new_points), axis=0), np.tile(new_points, len(points))])
            masses = np.outer(masses, new_masses).ravel()
        return points, masses

    @property
    def normal_count(self) -> int:
        """The number of standard normal variables that ``from_normal`` maps to one joint draw."""
        return self._shared_rate.normal_count if self._shared_rate else self.axes.size

    def from_normal(self, z: Array) -> Array:
        """Map independent standard normal variables (..., normal_count) to joint draws (..., element)."""
        return (self._shared_rate or self.marginals).from_normal(z)

    def _get_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._parameter_names}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={format_numbers(value)}" for name, value in self._get_parameters().items())
        return f"{type(self).__name__}({arguments})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Distribution) or type(other) is not type(self):
            return NotImplemented
        pairs = zip(self._get_parameters().values(), other._get_parameters().values(), strict=True)
        return all(xr.DataArray(left).equals(xr.DataArray(right)) for left, right in pairs)

    def __hash__(self) -> int:
        return hash((type(self), self.axes.shape))


class ContinuousDistribution(Distribution):
    """A distribution with a density for each element."""

    def logpdf(self, x: Numbers) -> Value:
        """The log density of each element at ``x``."""
        return self._evaluate_elements(self.marginals.logpdf, x)

    def pdf(self, x: Numbers) -> Value:
        """The density of each element at ``x``."""
        return exponentiate_value(self.logpdf(x))


class DiscreteDistribution(Distribution):
    """A distribution with a probability mass function for each element."""

    def logpmf(self, x: Numbers) -> Value:
        """The log probability that each element equals ``x``."""
        return self._evaluate_elements(self.marginals.logpdf, x)

    def pmf(self, x: Numbers) -> Value:
        """The probability that each element equals ``x``."""
        return exponentiate_value(self.logpmf(x))


def exponentiate_value(value: Any) -> Value:
    """Return ``exp(value)``, as a Python float or a DataArray like ``value``."""
    return float(np.exp(value)) if isinstance(value, float) else np.exp(value)
