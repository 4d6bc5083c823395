"""The public ``Mixture`` distribution."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesrule._display import format_numbers
from bayesrule._types import Array, Numbers, Value
from bayesrule.distributions.base import ContinuousDistribution, DiscreteDistribution, Distribution
from bayesrule.distributions.families.mixture_marginals import Mixtures
from bayesrule.distributions.marginals import Countable
from bayesrule.inputs.arrays import LabelledArray, align_arrays, read_array
from bayesrule.inputs.axes import Axes

COMPONENT = "component"


class Mixture(ContinuousDistribution, DiscreteDistribution):
    """The distribution of a value that is drawn from one of several components, chosen with the given weights.

    As a prior it gives a ``Mixture`` posterior, in which the data have reweighted the components. If the components
    have several elements, such as one per group, each element chooses its component independently.

    Parameters
    ----------
    components : list or dict of distributions
        Distributions of one family, such as ``Beta``. The keys of a dict name the components. A component that is
        itself a ``Mixture`` is replaced by its components.
    weights : list, dict or table
        One for each component. They are scaled to sum to one. A table has a row for each element.

    Examples
    --------
    >>> robust = br.Mixture([br.Beta(11, 32), br.Beta(1, 1)], [0.8, 0.2])
    >>> br.BetaBinomialModel(14, 30, robust).posterior.weights.values.round(3)
    array([0.69, 0.31])
    """

    marginals: Mixtures
    _components: tuple[Distribution, ...]
    component_axes: Axes

    def __init__(self, components: Sequence[Distribution] | Mapping[str, Distribution], weights: Numbers) -> None:
        if not isinstance(components, list | tuple | Mapping) or not components:
            raise TypeError("components must be a list or a dict of distributions, such as [Beta(11, 32), Beta(1, 1)].")
        names = pd.Index(list(components)) if isinstance(components, Mapping) else None
        distributions = list(components.values() if isinstance(components, Mapping) else components)
        for component in distributions:
            _validate_component(component)
        component_axes = Axes.from_dim(COMPONENT, len(distributions), names)
        weight_table = _read_weight_table(weights, component_axes)
        axes = _find_common_axes(distributions, weight_table.axes[:-1])
        log_weights = _compute_log_weights(weight_table, axes, component_axes)
        distributions = [component.align_elements(axes, "a component", "the mixture") for component in distributions]
        if any(isinstance(component, Mixture) for component in distributions):
            distributions, log_weights, component_axes = _flatten_components(distributions, log_weights, names)
        families = sorted({type(component).__name__ for component in distributions})
        if len(families) > 1:
            raise TypeError(f"components must be distributions of one family, but they are {' and '.join(families)}.")
        self._copy_attributes(self.from_components(distributions, log_weights, component_axes))

    @classmethod
    def from_components(cls, components: Sequence[Distribution], log_weights: Array, component_axes: Axes) -> Self:
        """Return the mixture of ``components``, which have the same axes, with ``log_weights`` (element, component)."""
        marginals = Mixtures.from_components([component.marginals for component in components], log_weights)
        return cls.from_marginals(marginals, components[0].axes)._set_attributes(
            _components=tuple(components), component_axes=component_axes
        )

    @property
    def components(self) -> tuple[Distribution, ...]:
        """The distributions that are mixed."""
        return self._components

    @property
    def weights(self) -> xr.DataArray:
        """The probability of each component, along ``component``."""
        return (self.axes + self.component_axes).to_data_array(self.marginals.weights.copy())

    def take(self, index: Array, axes: Axes) -> Self:
        components = [component.take(index, axes) for component in self._components]
        return self.from_components(components, self.marginals.log_weights[index], self.component_axes)

    def get_variable(self, name: str) -> Distribution:
        components = [component.get_variable(name) for component in self._components]
        return self.from_components(components, self.marginals.log_weights, self.component_axes)

    def logpdf(self, x: Numbers) -> Value:
        if isinstance(self.marginals, Countable):
            raise TypeError("This mixture is discrete. Use pmf or logpmf.")
        return super().logpdf(x)

    def logpmf(self, x: Numbers) -> Value:
        if not isinstance(self.marginals, Countable):
            raise TypeError("This mixture is continuous. Use pdf or logpdf.")
        return super().logpmf(x)

    def __repr__(self) -> str:
        return f"Mixture([{', '.join(map(repr, self._components))}], weights={format_numbers(self.weights)})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mixture):
            return NotImplemented
        return self._components == other._components and self.weights.equals(other.weights)

    def __hash__(self) -> int:
        return hash(self._components)


def _validate_component(component: object) -> None:
    if not isinstance(component, Distribution):
        raise TypeError(f"components must be bayesrule's distributions, such as Beta, not {type(component).__name__}.")
    if not component.is_independent:
        raise TypeError(
            "A Mixture takes distributions of one number, or of independent numbers, from a parametric family. "
            f"This {type(component).__name__} is not one."
        )


def _read_weight_table(weights: Numbers, component_axes: Axes) -> LabelledArray:
    """Validate ``weights``, and return them with the components on the last axis."""
    table = read_array("weights", weights).require_finite().require_nonnegative()
    if not table.axes.dims:
        raise ValueError(f"weights must have a number for each of the {component_axes.size} components.")
    table = table.transpose(sorted(range(table.values.ndim), key=lambda axis: table.axes.dims[axis] == COMPONENT))
    if not table.values.any(axis=-1).all():
        raise ValueError("weights must not all be zero.")
    labels = table.axes.labels[-1]
    if labels is not None and labels.dtype.kind not in "iu" and not component_axes.is_labelled:
        raise ValueError("weights are given by name, so give components as a dict with the same names.")
    return table


def _find_common_axes(components: list[Distribution], weight_axes: Axes) -> Axes:
    """Return the axes of the mixture's elements: those with which the components and the weights all align."""
    indices = [
        LabelledArray("a component", np.arange(component.axes.size).reshape(component.axes.shape), component.axes)
        for component in components
    ]
    return align_arrays(*indices, LabelledArray("weights", np.zeros(weight_axes.shape), weight_axes))[0].axes


@np.errstate(divide="ignore")
def _compute_log_weights(table: LabelledArray, axes: Axes, component_axes: Axes) -> Array:
    """Return the normalized log weights, as (element, component)."""
    table_axes = component_axes if table.values.ndim == 1 else axes + component_axes
    weights = np.broadcast_to(table.align_axes(table_axes, "components").values, axes.shape + component_axes.shape)
    return special.log_softmax(np.log(weights.reshape(axes.size, -1)), axis=-1)


def _flatten_components(
    components: list[Distribution], log_weights: Array, names: pd.Index | None
) -> tuple[list[Distribution], Array, Axes]:
    """Replace each nested mixture by its components. Return the new components, log weights and component axes."""
    flattened, columns, labels = list[Distribution](), [], list[object]()
    for index, component in enumerate(components):
        name = None if names is None else names[index]
        if isinstance(component, Mixture):
            flattened += component.components
            columns.append(log_weights[:, [index]] + component.marginals.log_weights)
            labels += [f"{name}: {inner_name}" for inner_name in component.component_axes.build_coords()[COMPONENT]]
        else:
            flattened.append(component)
            columns.append(log_weights[:, [index]])
            labels.append(name)
    component_axes = Axes.from_dim(COMPONENT, len(flattened), None if names is None else pd.Index(labels))
    return flattened, np.hstack(columns), component_axes
