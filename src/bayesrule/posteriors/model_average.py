"""Bayesian model averaging: a mixture of the posteriors of several models, weighted by their evidence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.derived.model_average import average_marginals
from bayesrule.distributions.families.mixture_marginals import choose_component
from bayesrule.distributions.marginals import Marginals
from bayesrule.distributions.numerical_distribution import NumericalDistributionWithPointMasses
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.base import DependentBlock, NotConjugateError, Posterior


@dataclass(frozen=True, eq=False)
class Submodel:
    """One of the averaged models. ``log_integral`` is its log evidence plus its log prior probability.

    ``to_parameters`` maps its parameters (draw, parameter) to those of the average. ``find_marginals(index)`` returns
    the marginals of the average's parameters at ``index`` under this model, or None.
    """

    posterior: Posterior
    log_integral: float
    to_parameters: Callable[[Array], Array]
    find_marginals: Callable[[Array], Marginals | None]
    get_integration_error: Callable[[], float]


@dataclass(frozen=True, eq=False)
class ModelAverage(Posterior):
    """The posterior under a prior with point masses. It has no density.

    The first normal score of a draw selects one of the ``submodels``, which uses the following scores.
    ``integrated_index`` has the parameters that any submodel integrates numerically.
    """

    submodels: tuple[Submodel, ...]
    parameter_count: int
    integrated_index: Array

    @cached_property
    def log_weights(self) -> Array:
        """The log posterior probability of each submodel."""
        return special.log_softmax([submodel.log_integral for submodel in self.submodels])

    @property
    def size(self) -> int:
        return self.parameter_count

    def compute_marginals(self, index: Array) -> Marginals:
        average = average_marginals((submodel.find_marginals(index) for submodel in self.submodels), self.log_weights)
        if average is None:
            raise NotConjugateError("The location of a point mass has no exact marginal. Use exact_draws().")
        return average

    def from_normal(self, z: Array) -> Array:
        rows = z.reshape(-1, self.normal_count)
        selected = choose_component(np.exp(self.log_weights), rows[:, 0])
        parameters = np.empty((len(rows), self.size))
        for index in np.unique(selected):
            submodel, mask = self.submodels[index], selected == index
            scores = rows[mask, 1 : 1 + submodel.posterior.normal_count]
            parameters[mask] = submodel.to_parameters(submodel.posterior.from_normal(scores))
        return parameters.reshape(*z.shape[:-1], self.size)

    def compute_log_evidence(self) -> Array:
        return special.logsumexp([submodel.log_integral for submodel in self.submodels], keepdims=True)

    @property
    def normal_count(self) -> int:
        return 1 + max(submodel.posterior.normal_count for submodel in self.submodels)

    def build_numerical_distribution(
        self, marginals: Marginals, axes: Axes, values: Callable[[Array], Array]
    ) -> Distribution:
        return NumericalDistributionWithPointMasses.from_transport_map(
            marginals, axes, self.normal_count, lambda z: values(self.from_normal(z))
        )

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        return self.from_normal(rng.standard_normal((count, self.normal_count)))

    def iterate_dependent_blocks(self) -> Iterator[DependentBlock]:
        """Mark every parameter as ``determined``, so that a check tests only the marginals.

        The parameters are dependent but have no conditional normal scores, so a joint test would be invalid.
        """
        mask = np.ones(self.size, dtype=bool)
        yield DependentBlock(
            np.arange(self.size), conditional=~mask, determined=mask, compute_normal_scores=np.zeros_like
        )

    @property
    def integrated(self) -> Array:
        return self.integrated_index

    def get_integration_error(self) -> float:
        return max(submodel.get_integration_error() for submodel in self.submodels)
