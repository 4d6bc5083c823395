"""The product of independent posteriors, and the functions that test a posterior for an optional interface.

A ``Product`` delegates to its factors, so it supports an optional interface only if all of them do.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.derived.heterogeneous import HeterogeneousMarginals
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.base import (
    DensityPosterior,
    DependentBlock,
    Posterior,
    SamplingPosterior,
    UpdatablePosterior,
)
from bayesrule.posteriors.combination import LinearCombination
from bayesrule.posteriors.densities import Density, Tensor


def has_interface(posterior: Posterior, interface: type) -> bool:
    """Return whether ``posterior``, or every factor of it, is an instance of ``interface``."""
    if isinstance(posterior, Product):
        return all(has_interface(factor, interface) for factor in posterior.factors)
    return isinstance(posterior, interface)


def require_density(posterior: Posterior) -> SamplingPosterior:
    """Return a model's ``posterior`` for use by a sampler, or raise ``ValueError`` if it has no density.

    The only ``DensityPosterior`` that is not a ``SamplingPosterior`` is ``IntegratedPosterior``, and a model always
    holds that in an ``IntegratedProduct``, which supplies the missing members.
    """
    if not has_interface(posterior, DensityPosterior):
        raise ValueError(
            "A prior with a point mass has no density, so no MCMC sampler can run on this model. "
            'Use sample(sampler="exact") for independent draws.'
        )
    return cast(SamplingPosterior, posterior)


def require_updatable(posterior: Posterior) -> UpdatablePosterior:
    """Return ``posterior`` for use by ``evsi``, or raise ``ValueError`` if it is not conjugate."""
    if not has_interface(posterior, UpdatablePosterior):
        has_density = has_interface(posterior, DensityPosterior)
        cause = "parameters that are integrated numerically" if has_density else "a prior with a point mass"
        raise ValueError(f"evsi needs a conjugate model. This one has {cause}.")
    return cast(UpdatablePosterior, posterior)


def build_slices(sizes: Iterable[int]) -> list[slice]:
    """Return the slice of each array in a concatenation of arrays with these ``sizes``."""
    return [slice(start, stop) for start, stop in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@dataclass(frozen=True, eq=False)
class ProductDensity(Density):
    """The product of densities of consecutive slices of a point."""

    factors: tuple[Density, ...]

    def compute_log_density(self, x: Tensor, xp: Any = np) -> Tensor:
        pairs = zip(self.factors, build_slices(factor.size for factor in self.factors), strict=True)
        return sum(factor.compute_log_density(x[..., coordinates], xp) for factor, coordinates in pairs)


@dataclass(frozen=True, eq=False)
class _Segment:
    """One factor, and its slices of the product's parameters, normal scores and unconstrained coordinates."""

    factor: Posterior
    parameters: slice
    normals: slice
    coordinates: slice

    @cached_property
    def sampling(self) -> SamplingPosterior:
        return require_density(self.factor)


@dataclass(frozen=True, eq=False)
class Product(SamplingPosterior, UpdatablePosterior):
    """The joint posterior of independent ``factors``. Each of its vectors is the concatenation of theirs."""

    factors: tuple[Posterior, ...]

    @cached_property
    def _segments(self) -> list[_Segment]:
        parameters = build_slices(factor.size for factor in self.factors)
        normals = build_slices(factor.normal_count for factor in self.factors)
        coordinates = build_slices(factor.unconstrained_size for factor in self.factors)
        return list(map(_Segment, self.factors, parameters, normals, coordinates, strict=True))

    def _split_index(self, index: Array) -> Iterator[tuple[_Segment, Array, Array]]:
        """Yield each segment with parameters in ``index``, their indices in its factor, and their positions in it."""
        segment_ids = np.searchsorted([segment.parameters.stop for segment in self._segments], index, side="right")
        for segment_id in np.unique(segment_ids):
            segment = self._segments[segment_id]
            positions = np.flatnonzero(segment_ids == segment_id)
            yield segment, index[positions] - segment.parameters.start, positions

    def _concatenate_results(self, function: Callable[[_Segment], Array]) -> Array:
        """Apply ``function`` to each segment, and concatenate the results along the last axis."""
        arrays = list(map(function, self._segments))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)

    @property
    def size(self) -> int:
        return self._segments[-1].parameters.stop

    def compute_marginals(self, index: Array) -> Marginals:
        splits = list(self._split_index(index))
        parts = [segment.factor.compute_marginals(factor_index) for segment, factor_index, _ in splits]
        return (
            parts[0]
            if len(parts) == 1
            else HeterogeneousMarginals.from_parts(parts, [positions for _, _, positions in splits])
        )

    def from_normal(self, z: Array) -> Array:
        return self._concatenate_results(lambda segment: segment.factor.from_normal(z[..., segment.normals]))

    def compute_log_evidence(self) -> Array:
        return self._concatenate_results(lambda segment: segment.factor.compute_log_evidence())

    @property
    def normal_count(self) -> int:
        return self._segments[-1].normals.stop

    @property
    def unconstrained_size(self) -> int:
        return self._segments[-1].coordinates.stop

    def get_unconstrained_index(self, index: Array) -> Array:
        result = np.full(len(index), -1)
        for segment, factor_index, positions in self._split_index(index):
            coordinates = segment.factor.get_unconstrained_index(factor_index) + segment.coordinates.start
            # A variable with fewer coordinates than parameters lies in a single factor.
            result[positions[: len(coordinates)]] = coordinates
        return result[result >= 0]

    def build_distribution(self, index: Array, axes: Axes) -> Distribution:
        (segment, factor_index, _), *other_splits = self._split_index(index)
        return (
            super().build_distribution(index, axes)
            if other_splits
            else segment.factor.build_distribution(factor_index, axes)
        )

    def find_linear_combination(self, matrix: Any, offset: Array) -> LinearCombination | None:
        terms: list[LinearCombination] = []
        for segment, _, _ in self._split_index(np.unique(matrix.tocoo().col)):
            term = segment.factor.find_linear_combination(
                matrix[:, segment.parameters], np.zeros(len(offset)) if terms else offset
            )
            if term is None:
                return None
            terms.append(term)
        if len(terms) == 1:
            return terms[0]
        if not terms or any(term.nu is not None for term in terms):
            return None  # a sum over separate noise scales is not a Student t
        factor = sparse.hstack([term.factor for term in terms], format="csr")
        return LinearCombination(np.sum([term.mean for term in terms], axis=0), factor)

    def split_sum(self, weights: Array, offset: float) -> list[Marginals] | None:
        terms: list[Marginals] = []
        for segment, _, _ in self._split_index(np.flatnonzero(weights)):
            factor_terms = segment.factor.split_sum(weights[segment.parameters], 0.0 if terms else offset)
            if factor_terms is None:
                return None
            terms += factor_terms
        return terms

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        return self._concatenate_results(lambda segment: segment.factor.draw_parameters(count, rng))

    def label_independent_blocks(self) -> Array:
        return self._concatenate_results(
            lambda segment: segment.factor.label_independent_blocks() + segment.parameters.start
        )

    def iterate_dependent_blocks(self) -> Iterator[DependentBlock]:
        for segment in self._segments:
            for block in segment.factor.iterate_dependent_blocks():
                yield replace(block, index=block.index + segment.parameters.start)

    @cached_property
    def integrated(self) -> Array:
        return self._concatenate_results(lambda segment: segment.factor.integrated + segment.parameters.start)

    def get_integration_error(self) -> float:
        return max(factor.get_integration_error() for factor in self.factors)

    def count_missed_draws(self, get_draws: Callable[[Array], Array]) -> int:
        def count_missed(segment: _Segment) -> int:
            return segment.factor.count_missed_draws(lambda index: get_draws(index + segment.parameters.start))

        return max(map(count_missed, self._segments))

    def estimate_rounding_error(self) -> float:
        return sum(factor.estimate_rounding_error() for factor in self.factors)

    @cached_property
    def density(self) -> Density:
        return ProductDensity(self.unconstrained_size, tuple(segment.sampling.density for segment in self._segments))

    def compute_gradient(self, x: Array) -> Array:
        return self._concatenate_results(lambda segment: segment.sampling.compute_gradient(x[segment.coordinates]))

    def from_unconstrained(self, x: Array) -> Array:
        return self._concatenate_results(
            lambda segment: segment.sampling.from_unconstrained(x[..., segment.coordinates])
        )

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        return self._concatenate_results(
            lambda segment: segment.sampling.map_normal_to_unconstrained(z[..., segment.normals])
        )

    @cached_property
    def standardised_density(self) -> Density:
        return ProductDensity(
            self.unconstrained_size, tuple(segment.sampling.standardised_density for segment in self._segments)
        )

    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        return self._concatenate_results(
            lambda segment: segment.sampling.map_standardised_to_unconstrained(u[..., segment.coordinates], rng)
        )

    @property
    def is_nearly_standard_normal(self) -> bool:
        return all(segment.sampling.is_nearly_standard_normal for segment in self._segments)

    def build_logp_graph(self, x: Tensor, xp: Any) -> Tensor:
        return sum(segment.sampling.build_logp_graph(x[segment.coordinates], xp) for segment in self._segments)

    def remove_data(self) -> Product:
        return Product(tuple(require_updatable(factor).remove_data() for factor in self.factors))

    @property
    def has_integer_sample_size(self) -> bool:
        return any(require_updatable(factor).has_integer_sample_size for factor in self.factors)

    def simulate_preposterior(self, n: Array, truth_scores: Array, data_scores: Array, draw_scores: Array) -> Array:
        def simulate_factor(segment: _Segment) -> Array:
            normals = (scores[..., segment.normals] for scores in (truth_scores, data_scores, draw_scores))
            return require_updatable(segment.factor).simulate_preposterior(n[segment.parameters], *normals)

        return self._concatenate_results(simulate_factor)
