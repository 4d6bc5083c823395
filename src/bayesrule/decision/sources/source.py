"""Read the ``source`` of a decision, which is a model, a distribution or draws, into one interface."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array, Seed
from bayesrule.decision.sources.effective_draws import reduce_to_effective_draws
from bayesrule.decision.sources.pooling import validate_pooling
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.derived.heterogeneous import HeterogeneousMarginals
from bayesrule.distributions.marginals import Continuous, Marginals
from bayesrule.distributions.scipy.conversion import SciPyDistribution, to_distribution
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws import Draws, DrawsLike
from bayesrule.inputs.element_names import resolve_name, strip_subscript
from bayesrule.models.named import NamedPosterior
from bayesrule.numerics.importance.rare_events import NormalDraws
from bayesrule.numerics.tracing.callbacks import (
    VectorisedFunction,
    to_example_column,
    to_real_array,
    vectorise_elementwise,
)
from bayesrule.numerics.tracing.independence import validate_draw_independence
from bayesrule.recognition.entry import Model, is_model, read_model

SOBOL_DRAW_COUNT = 16_384
# In many dimensions the draws are halved until they hold at most this many values, but not below MIN_SOBOL_DRAWS.
MAX_SOBOL_VALUES = 2**19
MIN_SOBOL_DRAWS = 4096
# The joint support of independent discrete elements is enumerated if it holds at most this many values.
MAX_ENUMERATED_VALUES = 2**21
DEFAULT_NAME = "theta"

UNLABELLED_TRANSFORM_MESSAGE = """A transform gets plain arrays, with the draws on the first axis, so it cannot call \
.{method}. To work by label, compute on the draws with xarray, and pass the result as the source:

    theta = model.exact_draws()["theta"]  # or trace.posterior["theta"], or distribution.rvs((4, 1000))
    br.bayes_estimate(theta.sel(group="B") - theta.sel(group="A"), loss)

For differences and ratios of groups, see also compare_groups and model.contrast."""

# Any description of the distribution of theta.
type Source = Model | Distribution | SciPyDistribution | DrawsLike


@contextmanager
def _explain_label_errors() -> Iterator[None]:
    """Convert the ``AttributeError`` of a transform that selects by label to an error with a remedy."""
    try:
        yield
    except AttributeError as error:
        if error.name in ("sel", "isel", "loc") and isinstance(error.obj, np.ndarray | np.generic | float | dict):
            raise ValueError(UNLABELLED_TRANSFORM_MESSAGE.format(method=error.name)) from None
        raise


@_explain_label_errors()
def vectorise_transform(transform: Any, examples: Array) -> VectorisedFunction:
    """Return the elementwise form of a ``transform`` of a scalar theta, after testing it on ``examples``."""
    hint = "Theta is one number here, so write the transform for one number."
    return vectorise_elementwise(transform, "transform", (examples,), hint)


@dataclass(frozen=True, eq=False)
class Simulation:
    """The standard ``normals`` behind a sample, and the map to a sample from normal scores (chain, draw, dimension)."""

    normals: NormalDraws
    from_normal: Callable[[Array], Sample]


@dataclass(frozen=True, eq=False)
class Sample:
    """Joint draws of named variables. Each of ``values`` is (chain, draw, element), with its elements along ``axes``.

    ``is_replicated`` says that the chains are independent sets of Sobol points. ``is_keyed_by_name`` says that
    ``var_name`` was a list, so that a user's function gets the variables by name. ``weights`` are (chain, draw) with a
    mean of 1, or None if they are equal. ``simulation`` is set if more draws can be made.
    """

    values: dict[str, Array]
    axes: dict[str, Axes]
    is_replicated: bool
    is_keyed_by_name: bool
    weights: Array | None = None
    simulation: Simulation | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws per chain."""
        return next(iter(self.values.values())).shape[:2]

    @property
    def draw_count(self) -> int:
        return self.shape[0] * self.shape[1]

    def describe_method(self) -> str:
        return f"{'simulation' if self.is_replicated else 'draws'} ({self.draw_count:,} points)"

    def get_single_variable(self) -> tuple[Array, Axes]:
        """Return the values and the axes of the sample's one variable."""
        if self.is_keyed_by_name:
            raise ValueError(
                "A list in var_name needs a losses.Joint loss, or a transform that combines the variables."
            )
        (name,) = self.values
        return self.values[name], self.axes[name]

    def to_arrays(self) -> Any:
        """Return a read-only array (draw, ...) of the variable, or a dict of them if ``is_keyed_by_name``."""
        views = self._build_views()
        return views if self.is_keyed_by_name else next(iter(views.values()))

    def to_xarray(self) -> xr.DataArray | xr.Dataset:
        """Return the arrays of ``to_arrays`` with their labels."""
        draw_axes = Axes.from_dim("draw", self.draw_count)
        arrays = {name: (draw_axes + self.axes[name]).to_data_array(view) for name, view in self._build_views().items()}
        return xr.Dataset(arrays) if self.is_keyed_by_name else next(iter(arrays.values()))

    def _build_views(self) -> dict[str, Array]:
        views = {name: values.reshape(self.draw_count, *self.axes[name].shape) for name, values in self.values.items()}
        for view in views.values():
            view.flags.writeable = False
        return views

    def take(self, index: Array) -> Sample:
        """Return the draws at ``index``, which runs through all the chains, as one unweighted chain."""
        chain, draw = np.unravel_index(index, self.shape)
        selected = {name: values[chain, draw][None] for name, values in self.values.items()}
        return Sample(selected, self.axes, is_replicated=False, is_keyed_by_name=self.is_keyed_by_name)

    def add_importance_draws(self, function: Callable[[Sample], Iterable[Array]], seed: Seed) -> Sample:
        """Return a weighted sample with importance draws wherever rare values of ``function`` affect its mean.

        ``function`` gives one or more series, each with a value, or NaN, for every draw. If it has no such values, or
        no draws can be added, the result is ``self``. A weighted result takes no further draws: to cover more series,
        call this again on the original sample.
        """
        if self.simulation is None:
            return self
        normals, from_normal = self.simulation.normals, self.simulation.from_normal
        with np.errstate(all="ignore"):  # the user's loss and the model's graph, far in the tails
            proposal = normals.adapt_proposal(
                lambda z: function(from_normal(z[None])), np.random.default_rng(seed), function(self)
            )
            if proposal is normals:
                return self
            logger.debug("Importance sampling with %d draws: rare values affect the mean", proposal.weights.size)
            return replace(from_normal(proposal.z), weights=proposal.weights)

    def apply_transform(self, transform: Any) -> Sample:
        """Return the sample of ``transform(theta)``, which must be finite and must not mix draws."""
        if transform is None:
            return self
        if not self.is_keyed_by_name and not self.get_single_variable()[1].dims:
            transform = vectorise_transform(transform, to_example_column(self.to_arrays()))
        with _explain_label_errors():
            result = self._map_sample(lambda sample: sample._call_transform(transform))
        validate_draw_independence(
            "transform", result.to_arrays(), lambda index: transform(self.take(index).to_arrays())
        )
        if not np.isfinite(result.to_arrays()).all():
            raise ValueError("The transform is NaN or infinite for some draws.")
        return result

    def broadcast_variable(self, axes: Axes) -> Sample:
        """Return the sample of the one variable along ``axes``. A scalar is repeated for every element."""

        def broadcast_values(sample: Sample) -> Sample:
            values = np.broadcast_to(sample.get_single_variable()[0], (*sample.shape, axes.size))
            return replace(sample, values={DEFAULT_NAME: values}, axes={DEFAULT_NAME: axes})

        return self._map_sample(broadcast_values)

    def _map_sample(self, function: Callable[[Sample], Sample]) -> Sample:
        """Return ``function(self)``, whose simulation applies ``function`` to any further draws too."""
        if (original := self.simulation) is None:
            return function(self)
        simulation = Simulation(original.normals, lambda z: function(original.from_normal(z)))
        return replace(function(self), simulation=simulation)

    @np.errstate(all="ignore")  # the user's transform
    def _call_transform(self, transform: Any) -> Sample:
        """Return the sample of ``transform(theta)``. It keeps the labels of theta if it keeps the shape."""
        values = to_real_array("transform", np.asarray(transform(self.to_arrays())))
        if values.shape[:1] != (self.draw_count,):
            raise ValueError(
                f"transform must keep the draws on the first axis, length {self.draw_count}, but gave shape "
                f"{values.shape}."
            )
        keeps_shape = not self.is_keyed_by_name and self.get_single_variable()[1].shape == values.shape[1:]
        axes = self.get_single_variable()[1] if keeps_shape else Axes.from_shape(values.shape[1:])
        values = values.reshape(*self.shape, -1)
        return Sample({DEFAULT_NAME: values}, {DEFAULT_NAME: axes}, self.is_replicated, False, self.weights)


@dataclass(frozen=True, eq=False)
class PosteriorSource:
    """The posterior of the requested variables. The callables defer work that a decision may not need."""

    # The exact marginals of the elements, or None for draws, a list of variables, or a variable that has none.
    marginals: Marginals | None
    axes: Axes
    # Gives joint draws from a seed and a suggested number of draws.
    draw_sample: Callable[[Seed, int], Sample]
    # Gives the exact joint distribution.
    get_joint_distribution: Callable[[], Distribution] | None = None
    # Gives the support of a discrete distribution as a weighted sample, or None.
    enumerate_support: Callable[[], Sample | None] = lambda: None
    # Multiplies every Monte Carlo error, for the effects of weighting and resampling that the draws do not show.
    error_factor: float = 1.0
    name: str = ""
    # Gives whether the elements are known to be independent.
    is_independent: Callable[[], bool] = lambda: False
    # Gives the marginals of a list of continuous scalar variables, or None.
    get_scalar_marginals: Callable[[], Marginals | None] = lambda: None


def read_source(source: Any, var_name: Any) -> PosteriorSource:
    """Return the posterior of the variables or the element that ``var_name`` selects from ``source``."""
    if isinstance(source, NamedPosterior) or is_model(source):
        return _read_model_source(source if isinstance(source, NamedPosterior) else read_model(source), var_name)
    if (distribution := to_distribution(source)) is not None:
        return _read_distribution_source(distribution, var_name)
    return _read_draws_source(source, var_name)


def select_var_names(var_name: Any, available: list[str], default: str | None) -> list[str]:
    """Return ``var_name`` as a list. If it is None, use ``default``, or else the only ``available`` name."""
    if var_name is not None:
        names = list(var_name) if isinstance(var_name, list | tuple) else [var_name]
        if not names:
            raise ValueError(f"var_name is empty. Choose from {format_items(available, 30)}.")
        return names
    if default is None and len(available) != 1:
        raise ValueError(
            f"Say which variable with var_name=, or list several. There are {format_items(available, 30)}."
        )
    return [default or available[0]]


def _read_draws_source(source: Any, var_name: Any) -> PosteriorSource:
    requested = select_var_names(var_name or None, [], DEFAULT_NAME)
    draws = Draws.from_container(
        source, default_name=strip_subscript(requested[0]), requested=requested, include_predictive=True
    )
    names = select_var_names(var_name, list(draws.variables), None)
    variables, weights = draws.read_variables(dict.fromkeys(names))
    values = {name: variable.flatten_elements().astype(float, copy=False) for name, variable in variables.items()}
    axes = {name: variable.axes for name, variable in variables.items()}
    for name in variables:
        if not (is_finite := np.isfinite(values[name])).all():
            element = axes[name].format_element_names(name)[int(is_finite.all(axis=(0, 1)).argmin())]
            raise ValueError(f"{np.sum(~is_finite):,} draws are not finite, the first in {element}. Check the sampler.")
    if variables[names[0]].chains.lengths.sum() < 2:
        raise ValueError("One draw is not enough to estimate an error. Pass more.")
    for name, variable in variables.items():
        validate_pooling(name, variable, weights, parameters=names)
    effective = reduce_to_effective_draws(values, weights)
    sample = Sample(
        effective.values,
        axes,
        is_replicated=False,
        is_keyed_by_name=isinstance(var_name, list | tuple),
        weights=effective.weights,
    )
    return PosteriorSource(
        None,
        axes[names[0]],
        lambda seed, draw_count: sample,
        error_factor=effective.error_factor,
        name=", ".join(map(str, names)),
    )


def _read_distribution_source(distribution: Distribution, var_name: Any) -> PosteriorSource:
    if var_name is not None:
        name = strip_subscript(var_name)
        variable = distribution.get_variable(name)
        element = resolve_name(var_name, [name], lambda _: variable.axes, "The distribution").element
        distribution = variable if element is None else variable.select_elements(element.index, element.axes)
    axes = {DEFAULT_NAME: distribution.axes}

    def build_sample(z: Array) -> Sample:
        return Sample({DEFAULT_NAME: distribution.from_normal(z)}, axes, is_replicated=True, is_keyed_by_name=False)

    def enumerate_support() -> Sample | None:
        if (atoms := distribution.enumerate_joint_atoms(MAX_ENUMERATED_VALUES)) is None:
            return None
        points, masses = atoms
        points, masses = points[masses > 0], masses[masses > 0]
        weights = masses[None] / masses.mean()
        return Sample({DEFAULT_NAME: points[None]}, axes, is_replicated=False, is_keyed_by_name=False, weights=weights)

    return PosteriorSource(
        distribution.marginals,
        distribution.axes,
        partial(_simulate_sample, distribution.normal_count, build_sample),
        lambda: distribution,
        enumerate_support,
        name=var_name or "",
        is_independent=lambda: distribution.is_independent,
    )


def _read_model_source(model: NamedPosterior, var_name: Any) -> PosteriorSource:
    names = select_var_names(var_name, list(model.get_display_names(model.var_names)), model.default_name)
    is_keyed_by_name = isinstance(var_name, list | tuple)

    def build_sample(z: Array) -> Sample:
        return select_variables(model, names, is_keyed_by_name, model.posterior.from_normal(z))

    def stack_scalar_marginals() -> Marginals | None:
        marginals = [model.find_marginals(name) for name in names]
        if not all(isinstance(marginal, Continuous) and len(marginal) == 1 for marginal in marginals):
            return None
        return HeterogeneousMarginals.from_parts(marginals, list(np.arange(len(marginals))[:, None]))

    return PosteriorSource(
        None if is_keyed_by_name else model.find_marginals(names[0]),
        model.get_axes(names[0]),
        partial(_simulate_sample, model.posterior.normal_count, build_sample),
        lambda: model.build_distribution(names[0]),
        name=", ".join(names),
        is_independent=lambda: model.are_independent(names),
        get_scalar_marginals=stack_scalar_marginals,
    )


def select_variables(model: NamedPosterior, names: list[str], is_keyed_by_name: bool, parameters: Array) -> Sample:
    """Return the sample of the variables ``names`` at simulated ``parameters`` (chain, draw, parameter)."""
    values = {name: model.compute_values(name, parameters) for name in names}
    return Sample(
        values, {name: model.get_axes(name) for name in names}, is_replicated=True, is_keyed_by_name=is_keyed_by_name
    )


def _simulate_sample(dimension: int, from_normal: Callable[[Array], Sample], seed: Seed, draw_count: int) -> Sample:
    """Return at most ``draw_count`` randomised quasi-Monte Carlo draws, as a map of ``dimension`` standard normals."""
    while draw_count > MIN_SOBOL_DRAWS and draw_count * dimension > MAX_SOBOL_VALUES:
        draw_count //= 2
    normals = NormalDraws.draw_standard(dimension, draw_count, np.random.default_rng(seed))
    return replace(from_normal(normals.z), simulation=Simulation(normals, from_normal))
