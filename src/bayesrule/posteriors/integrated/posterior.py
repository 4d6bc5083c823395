"""A Rao-Blackwellised posterior: a few parameters integrated on a lattice, and a block that is conjugate given them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.marginals import Marginals
from bayesrule.posteriors.base import DensityPosterior, DependentBlock
from bayesrule.posteriors.densities import Density, Tensor
from bayesrule.posteriors.integrated.conditional import ConditionalPosterior
from bayesrule.posteriors.integrated.conditional_gaussian import ConditionalGaussian
from bayesrule.posteriors.integrated.function_marginals import compute_function_marginals
from bayesrule.posteriors.integrated.parameter_posterior import EmptyParameterPosterior, ParameterPosterior
from bayesrule.posteriors.integrated.parameters import IntegratedParameters
from bayesrule.posteriors.product import Product

# With up to this many conditional distributions, the marginals of the entire block are computed at once.
MAX_BLOCK_CONDITIONALS = 20_000_000
# The step of the finite differences for the gradient, as a fraction of each coordinate's scale.
RELATIVE_STEP = 1e-2
# The location and scale of each unconstrained coordinate are estimated from this many draws.
PILOT_DRAW_COUNT = 64


class IntegratedPosterior(DensityPosterior):
    """Its parameters are the values of the integrated parameters, followed by those of the conjugate ``block``.

    Its density is in NumPy only. ``IntegratedProduct`` adds the graph that a sampler needs.
    """

    def __init__(self, parameters: IntegratedParameters, block: ConditionalPosterior) -> None:
        self.parameters, self.block = parameters, block
        self.parameter_posterior = (ParameterPosterior if parameters.dim else EmptyParameterPosterior)(
            parameters, block
        )
        self._cached_marginals: dict[bytes, Marginals] = {}

    @cached_property
    def _determined(self) -> Array:
        """A mask of the parameters that are functions of the others."""
        return np.concatenate([self.parameters.determined, self.block.determined])

    # A sampler's draws may be on the boundary of the support or outside it, and remote scores may overflow.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def _map_rows(self, function: Callable[[Array, Array], Array], array: Array, split: int) -> Array:
        """Return ``function(array[..., :split], array[..., split:])``, for a function of 2-D arrays, in chunks."""
        rows = array.reshape(-1, array.shape[-1])
        results = self.parameter_posterior.budget.evaluate_chunks(
            lambda chunk: function(chunk[:, :split], chunk[:, split:]), rows
        )
        return results.reshape(array.shape[:-1] + results.shape[1:])

    @property
    def size(self) -> int:
        return self.parameters.size + self.block.size

    def compute_marginals(self, index: Array) -> Marginals:
        block_index = index - self.parameters.size
        if block_index[0] >= 0 and self._all_block_marginals is not None:
            return self._all_block_marginals.take(block_index)
        if (key := index.astype(np.int64).tobytes()) not in self._cached_marginals:
            self._cached_marginals[key] = (
                self._average_block(block_index) if block_index[0] >= 0 else self._tabulate_parameters(index)
            )
        return self._cached_marginals[key]

    def _tabulate_parameters(self, index: Array) -> Marginals:
        """Return the marginals of the integrated parameters at ``index``."""
        marginals = compute_function_marginals(
            self.parameter_posterior, lambda points: self.parameters.to_values(points)[:, index], len(index)
        )
        assert marginals is not None
        return marginals

    def _average_block(self, index: Array) -> Marginals:
        """Return the marginals of the block's parameters at ``index``, as mixtures over the lattice."""
        return self.parameter_posterior.apply_lattice_rule(
            partial(self.block.compute_marginals, index=index), len(index)
        )

    @cached_property
    def _all_block_marginals(self) -> Marginals | None:
        """The marginals of the entire block, which cost little more than a subset. None if they exceed the memory."""
        index = np.arange(self.block.size)
        marginals = self.parameter_posterior.apply_gauss_rule(
            partial(self.block.compute_marginals, index=index), len(index)
        )
        is_small = len(index) * self.parameter_posterior.node_count <= MAX_BLOCK_CONDITIONALS
        return self._average_block(index) if marginals is None and is_small else marginals

    def from_normal(self, z: Array) -> Array:
        def compute_parameters(z_integrated: Array, z_block: Array) -> Array:
            points = self.parameter_posterior.from_normal(z_integrated)
            return np.hstack([self.parameters.to_values(points), self.block.from_normal(points, z_block)])

        return self._map_rows(compute_parameters, z, self.parameters.dim)

    def compute_log_evidence(self) -> Array:
        return np.array([self.parameter_posterior.log_evidence])

    @property
    def unconstrained_size(self) -> int:
        return self.size - int(self._determined.sum())

    def get_unconstrained_index(self, index: Array) -> Array:
        has_coordinate = ~self._determined
        return (np.cumsum(has_coordinate) - 1)[index[has_coordinate[index]]]

    def split_sum(self, weights: Array, offset: float) -> list[Marginals] | None:
        """Return the entire sum as one term, unless it involves a block that is not Gaussian."""
        integrated_weights, block_weights = np.split(weights, [self.parameters.size])

        def sum_integrated(points: Array) -> Array:
            return offset + self.parameters.to_values(points) @ integrated_weights[:, None]

        marginals = None
        if not block_weights.any():
            marginals = compute_function_marginals(self.parameter_posterior, sum_integrated, max_curved_count=1)
        elif isinstance(self.block, ConditionalGaussian):
            function = self.block.build_weighted_sum(
                block_weights,
                lambda points: sum_integrated(points).T if integrated_weights.any() else np.array([[offset]]),
            )
            if function is not None:
                marginals = self.parameter_posterior.compute_marginals(
                    partial(self.block.compute_function_marginals, functions=function), 1
                )
        return None if marginals is None else [marginals]

    def iterate_dependent_blocks(self) -> Iterator[DependentBlock]:
        def compute_scores(values: Array, block_values: Array) -> Array:
            points = self.parameter_posterior.to_points(values)
            scores = values - self.parameters.to_values(points)
            scores[:, ~self.parameters.determined] = self.parameter_posterior.to_normal(points)
            return np.hstack([scores, self.block.to_normal(points, block_values)])

        is_conditional = ~self._determined
        # The first coordinate is conditioned on nothing, so its score is marginal if it has its own bijector.
        is_conditional[0] &= not any(self.parameters.chart_bijectors[:1])
        to_scores = partial(self._map_rows, compute_scores, split=self.parameters.size)
        yield DependentBlock(np.arange(self.size), is_conditional, self._determined, to_scores)

    @property
    def integrated(self) -> Array:
        return np.arange(self.parameters.size)

    def get_integration_error(self) -> float:
        return self.parameter_posterior.integration_error

    def count_missed_draws(self, get_draws: Callable[[Array], Array]) -> int:
        return self.parameter_posterior.count_missed_draws(get_draws(self.integrated)) if self.parameters.dim else 0

    @cached_property
    def density(self) -> Density:
        return _NumPyDensity(
            self.unconstrained_size, partial(self._map_rows, self._compute_log_joint, split=self.parameters.dim)
        )

    def _compute_log_joint(self, points: Array, x_block: Array) -> Array:
        return self.parameter_posterior.compute_log_density(points) + self.block.compute_log_density(points, x_block)

    @cached_property
    def _difference_steps(self) -> Array:
        return RELATIVE_STEP * _estimate_location_and_scale(self)[1]

    def compute_gradient(self, x: Array) -> Array:
        """Use fourth-order central differences. ``scipy.differentiate.jacobian`` is slower at the same order."""
        offsets = np.array([1, -1, 2, -2])[:, None, None] * np.diag(self._difference_steps)
        plus_one, minus_one, plus_two, minus_two = self.density.compute_log_density(x + offsets)
        return (8 * (plus_one - minus_one) - (plus_two - minus_two)) / (12 * self._difference_steps)

    def from_unconstrained(self, x: Array) -> Array:
        def compute_parameters(points: Array, x_block: Array) -> Array:
            return np.hstack([self.parameters.to_values(points), self.block.from_unconstrained(points, x_block)])

        return self._map_rows(compute_parameters, x, self.parameters.dim)

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        def compute_coordinates(z_integrated: Array, z_block: Array) -> Array:
            points = self.parameter_posterior.from_normal(z_integrated)
            return np.hstack([points, self.block.map_normal_to_unconstrained(points, z_block)])

        return self._map_rows(compute_coordinates, z, self.parameters.dim)


@dataclass(frozen=True, eq=False)
class IntegratedProduct(Product):
    """A product of independent integrated posteriors, with their joint graph for a sampler.

    ``build_graph(x)`` is the log of prior times likelihood at a symbolic unconstrained point. A sampler runs on that
    graph, shifted and scaled, so its target does not depend on the integration.
    """

    build_graph: Callable[[Tensor], Tensor]

    @cached_property
    def standardised_density(self) -> _ScaledGraphDensity:
        return _ScaledGraphDensity(self.unconstrained_size, self.build_graph, *_estimate_location_and_scale(self))

    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        return self.standardised_density.location + self.standardised_density.scale * u

    @property
    def is_nearly_standard_normal(self) -> bool:
        return False

    def build_logp_graph(self, x: Tensor, xp: Any) -> Tensor:
        return self.build_graph(x)


def _estimate_location_and_scale(posterior: DensityPosterior) -> tuple[Array, Array]:
    """Return the median of each unconstrained coordinate, and half the width of its central 68% interval."""
    z = np.random.default_rng(0).standard_normal((PILOT_DRAW_COUNT, posterior.normal_count))
    low, median, high = np.quantile(posterior.map_normal_to_unconstrained(z), [0.16, 0.5, 0.84], axis=0)
    return median, (high - low) / 2


@dataclass(frozen=True, eq=False)
class _NumPyDensity(Density):
    """The log density ``function(x)``, for NumPy arrays only."""

    function: Callable[[Array], Array]

    def compute_log_density(self, x: Tensor, xp: Any = np) -> Tensor:
        return self.function(x)


@dataclass(frozen=True, eq=False)
class _ScaledGraphDensity(Density):
    """The log density ``build_graph(location + scale * x)``, for PyTensor vectors only."""

    build_graph: Callable[[Tensor], Tensor]
    location: Array
    scale: Array

    def compute_log_density(self, x: Tensor, xp: Any = np) -> Tensor:
        return self.build_graph(self.location + self.scale * x)
