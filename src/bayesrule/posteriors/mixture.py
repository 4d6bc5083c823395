"""Mixtures of conjugate priors. The posterior mixes the components' posteriors, reweighted by their evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.distributions.families.mixture_marginals import Mixtures, choose_component
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.base import BatchPosterior, DependentBlock, Posterior, SamplingPosterior, UpdatablePosterior
from bayesrule.posteriors.densities import GroupDensity, Tensor

# The largest relative rounding error of a weight. No Monte Carlo check of the posterior could detect it.
WEIGHT_TOLERANCE = 1e-4
# A weight underflows if its logarithm is this far below zero.
NEGLIGIBLE_LOG_WEIGHT = 750.0


@dataclass(frozen=True, eq=False)
class MixtureDensity(GroupDensity):
    """A weighted sum of densities. ``log_weights`` are the prior's, as (component, group)."""

    components: tuple[GroupDensity, ...]
    log_weights: Array

    def _compute_component_terms(self, x: Tensor, xp: Any = np) -> list[Tensor]:
        """Return the weighted log density (..., group) of each component."""
        return [self.log_weights[i] + density.compute_group_terms(x, xp) for i, density in enumerate(self.components)]

    def compute_group_terms(self, x: Tensor, xp: Any = np) -> Tensor:
        terms = self._compute_component_terms(x, xp)
        max_term = reduce(xp.maximum, terms)
        return max_term + xp.log(sum(xp.exp(term - max_term) for term in terms))

    def compute_responsibilities(self, x: Array) -> Array:
        """Return each component's fraction of the density, as (..., group, component)."""
        return special.softmax(np.stack(self._compute_component_terms(x), axis=-1), axis=-1)


@dataclass(frozen=True, eq=False)
class MixturePosterior(SamplingPosterior, UpdatablePosterior):
    """``components`` are the posteriors of the same data under each component of the prior.

    Weights are (group, component). A draw takes one extra normal score per group, which selects its component.
    """

    components: tuple[BatchPosterior, ...]
    prior_log_weights: Array
    component_axes: Axes

    @cached_property
    def _log_joint(self) -> Array:
        """The log of prior weight times evidence."""
        log_evidences = [component.compute_log_evidence() for component in self.components]
        return self.prior_log_weights + np.stack(log_evidences, axis=-1)

    @cached_property
    def log_weights(self) -> Array:
        """The log posterior weights. They are differences of log evidences, and inherit their absolute error."""
        log_weights = special.log_softmax(self._log_joint, axis=-1)
        magnitude = np.abs(self._log_joint.max(axis=-1, keepdims=True))
        rounding_error = np.finfo(float).eps * magnitude
        plausible_count = (log_weights > -NEGLIGIBLE_LOG_WEIGHT - rounding_error).sum(axis=-1, keepdims=True)
        if (is_inaccurate := (rounding_error > WEIGHT_TOLERANCE) & (plausible_count > 1)).any():
            raise ValueError(
                f"The log evidence is about {-magnitude[is_inaccurate].max():.2g}, so rounding hides the weights of "
                "the mixture. Check the units of the data and of any sigma, or use one component as the prior."
            )
        return log_weights

    @property
    def _group_size(self) -> int:
        return self.components[0].group_size

    def _select_values(self, weights: Array, z: Array, values: list[Array]) -> Array:
        """Select each group's component by its normal score ``z``, and return its ``values`` (..., parameter)."""
        selected = choose_component(weights, z).repeat(self._group_size, axis=-1)
        return np.take_along_axis(np.stack(values, axis=-1), selected[..., None], axis=-1)[..., 0]

    @property
    def size(self) -> int:
        return self.components[0].size

    def compute_marginals(self, index: Array) -> Mixtures:
        marginals = [component.compute_marginals(index) for component in self.components]
        return Mixtures.from_components(marginals, self.log_weights[index // self._group_size])

    def from_normal(self, z: Array) -> Array:
        values = [component.from_normal(z[..., : self.size]) for component in self.components]
        return self._select_values(np.exp(self.log_weights), z[..., self.size :], values)

    def compute_log_evidence(self) -> Array:
        return special.logsumexp(self._log_joint, axis=-1)

    @property
    def normal_count(self) -> int:
        return self.size + self.size // self._group_size

    def build_distribution(self, index: Array, axes: Axes) -> Distribution:
        distributions = [component.build_distribution(index, axes) for component in self.components]
        return Mixture.from_components(distributions, self.log_weights[index // self._group_size], self.component_axes)

    def mix_distributions(self, build_distribution: Callable[[Any], Distribution]) -> Distribution:
        distributions = list(map(build_distribution, self.components))
        log_weights = np.broadcast_to(self.log_weights, (distributions[0].axes.size, len(distributions)))
        return Mixture.from_components(distributions, log_weights, self.component_axes)

    def split_sum(self, weights: Array, offset: float) -> list[Marginals] | None:
        """Return one term per group, since each group selects its component independently."""
        terms: list[Marginals] = []
        group_ids = self.label_independent_blocks()
        for group in np.unique(group_ids[weights != 0]):
            group_weights = np.where(group_ids == group, weights, 0.0)
            splits = [component.split_sum(group_weights, 0.0 if terms else offset) for component in self.components]
            if None in splits:
                return None
            terms.append(Mixtures.from_components([split[0] for split in splits if split], self.log_weights[[group]]))
        return terms

    def label_independent_blocks(self) -> Array:
        return self.components[0].label_independent_blocks()

    def iterate_dependent_blocks(self) -> Iterator[DependentBlock]:
        for blocks in zip(*(component.iterate_dependent_blocks() for component in self.components), strict=True):
            yield replace(blocks[0], compute_normal_scores=partial(self._compute_conditional_scores, blocks))

    def _compute_conditional_scores(self, blocks: tuple[DependentBlock, ...], parameters: Array) -> Array:
        """Return normal scores for groups of (mean, sigma). Conditioning on sigma reweights the components."""
        sigma = self.compute_marginals(blocks[0].index[1::2])
        log_weights = sigma.log_weights + sigma.components.logpdf(parameters[:, 1::2, None])
        weights = special.softmax(log_weights, axis=-1).repeat(2, axis=1)
        scores = np.stack([block.compute_normal_scores(parameters) for block in blocks], axis=-1)
        cdf = np.vecdot(weights, special.ndtr(scores))
        sf = np.vecdot(weights, special.ndtr(-scores))
        return np.where(cdf < sf, special.ndtri(cdf), -special.ndtri(sf))

    def estimate_rounding_error(self) -> float:
        return max(component.estimate_rounding_error() for component in self.components)

    @cached_property
    def density(self) -> MixtureDensity:
        densities = tuple(component.density for component in self.components)
        return MixtureDensity(self.size, densities, self.prior_log_weights.T)

    def compute_gradient(self, x: Array) -> Array:
        weights = self.density.compute_responsibilities(x).repeat(self._group_size, axis=0)
        return np.vecdot(weights, np.stack([component.compute_gradient(x) for component in self.components], axis=-1))

    def from_unconstrained(self, x: Array) -> Array:
        return self.components[0].from_unconstrained(x)

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        values = [component.map_normal_to_unconstrained(z[..., : self.size]) for component in self.components]
        return self._select_values(np.exp(self.log_weights), z[..., self.size :], values)

    @cached_property
    def standardised_density(self) -> MixtureDensity:
        """Each component is standardised separately, so the sum has one mode however far apart they are."""
        densities = tuple(component.standardised_density for component in self.components)
        return MixtureDensity(self.size, densities, self.prior_log_weights.T)

    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        """The sampler marginalised the component out, so it is now drawn conditionally on ``u``."""
        weights = self.standardised_density.compute_responsibilities(u)
        values = [component.map_standardised_to_unconstrained(u, rng) for component in self.components]
        return self._select_values(weights, rng.standard_normal(weights.shape[:-1]), values)

    def remove_data(self) -> Self:
        return replace(self, components=tuple(component.remove_data() for component in self.components))

    @property
    def has_integer_sample_size(self) -> bool:
        return self.components[0].has_integer_sample_size

    def simulate_preposterior(self, n: Array, truth_scores: Array, data_scores: Array, draw_scores: Array) -> Array:
        parameters = self.from_normal(truth_scores)
        components = tuple(
            component.add_simulated_data(n, parameters, data_scores[:, : self.size]) for component in self.components
        )
        updated = MixturePosterior(
            components, np.tile(self.prior_log_weights, (len(parameters), 1)), self.component_axes
        )
        weights = special.softmax(updated._log_joint, axis=-1).reshape(len(parameters), 1, -1, len(components))
        draws = [component.draw_per_data_set(draw_scores[:, : self.size]) for component in components]
        return self._select_values(weights, draw_scores[:, self.size :], draws)


def build_posterior(prior: Any, update_prior: Callable[[Any], BatchPosterior]) -> Posterior:
    """Return ``update_prior(prior)``. For a ``Mixture`` with one element per group, mix those of its components."""
    if not isinstance(prior, Mixture):
        return update_prior(prior)
    components = tuple(map(update_prior, prior.components))
    return MixturePosterior(components, prior.marginals.log_weights, prior.component_axes)
