"""The interfaces of a posterior. Checks, decisions and plots use nothing else.

A posterior is the distribution of one flat vector of *parameters*, such as rates, or coefficients and noise scales.
The vector has up to three other representations, whose lengths may differ from its own:

- *normal scores*: independent standard normals, which map to an exact draw;
- *unconstrained* coordinates: those of PyMC's default transforms, such as logits and logarithms;
- *standardised* coordinates: those in which the posterior is approximately standard normal.

Every posterior implements ``Posterior``. ``DensityPosterior``, ``SamplingPosterior`` and ``UpdatablePosterior`` are
optional, and callers obtain them through the ``require_`` functions in ``product.py``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.labelling import label_marginals
from bayesrule.distributions.marginals import Countable, Marginals
from bayesrule.distributions.numerical_distribution import DiscreteNumericalDistribution, NumericalDistribution
from bayesrule.inputs.axes import Axes
from bayesrule.posteriors.combination import LinearCombination
from bayesrule.posteriors.densities import Density, GroupDensity, Tensor

# The rounding error of a sum over the raw data, relative to the magnitude of its terms: a few hundred ulps.
SUM_ROUNDING_ERROR = 1e-13


class ImproperPosteriorError(ValueError):
    """The prior and the data do not define a probability distribution."""


class NotConjugateError(ValueError):
    """A model's posterior can be found neither by a formula nor by accurate integration."""


@dataclass(frozen=True, eq=False)
class DependentBlock:
    """The mutually dependent parameters at ``index``, and their Rosenblatt transform to independent normal scores.

    The transform maps (draw, parameter) to the same shape. The mask ``conditional`` marks the scores that differ from
    the marginal normal score. The mask ``determined`` marks parameters that are functions of the others, such as the
    last component of a simplex. The score of such a parameter is the residual of its constraint.
    """

    index: Array
    conditional: Array
    determined: Array
    compute_normal_scores: Callable[[Array], Array]


class Posterior(ABC):
    """The distribution of a flat vector of parameters, given the data. Only four members have no default."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of parameters."""

    @abstractmethod
    def compute_marginals(self, index: Array) -> Marginals:
        """Return the marginals of the parameters at ``index``, which must be of one family."""

    @abstractmethod
    def from_normal(self, z: Array) -> Array:
        """Map normal scores (..., normal_count) to exact joint draws (..., size)."""

    @abstractmethod
    def compute_log_evidence(self) -> Array:
        """Return the log of the integral of prior times likelihood, for each independent group."""

    # The layout of the other representations.

    @property
    def normal_count(self) -> int:
        """The number of normal scores per draw."""
        return self.unconstrained_size

    @property
    def unconstrained_size(self) -> int:
        """The number of unconstrained coordinates, which is also that of standardised ones."""
        return self.size

    def get_unconstrained_index(self, index: Array) -> Array:
        """Return the indices of the unconstrained coordinates of one variable, whose parameters are at ``index``."""
        return index

    # Joint distributions.

    def build_distribution(self, index: Array, axes: Axes) -> Distribution:
        """Return the joint distribution of the parameters at ``index``, labelled by ``axes``."""
        return self.build_numerical_distribution(
            self.compute_marginals(index), axes, lambda parameters: parameters[..., index]
        )

    def build_numerical_distribution(
        self, marginals: Marginals, axes: Axes, values: Callable[[Array], Array]
    ) -> Distribution:
        """Return the joint distribution of ``values(parameters)``, which has ``marginals`` but no named family."""
        distribution_type = DiscreteNumericalDistribution if isinstance(marginals, Countable) else NumericalDistribution
        return distribution_type.from_transport_map(
            marginals, axes, self.normal_count, lambda z: values(self.from_normal(z))
        )

    def mix_distributions(self, build_distribution: Callable[[Any], Distribution]) -> Distribution:
        """Return ``build_distribution(self)``. A mixture instead mixes the results for its components."""
        return build_distribution(self)

    def find_linear_combination(self, matrix: Any, offset: Array) -> LinearCombination | None:
        """Return the distribution of ``matrix @ parameters + offset``, or None if it is not normal or Student t."""
        return None

    def split_sum(self, weights: Array, offset: float) -> list[Marginals] | None:
        """Return the marginals of independent terms whose sum is ``weights @ parameters + offset``, or None."""
        return None

    def draw_parameters(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent joint draws (count, size). NumPy's generators are used where possible, for speed."""
        if len(np.unique(self.label_independent_blocks())) == self.size and not len(self.integrated):
            return self.compute_marginals(np.arange(self.size)).rvs((count,), rng)
        return self.from_normal(rng.standard_normal((count, self.normal_count)))

    # Dependence between the parameters.

    def label_independent_blocks(self) -> Array:
        """Return a non-negative integer label for each parameter. Parameters with different labels are independent."""
        return np.zeros(self.size, dtype=int)

    def iterate_dependent_blocks(self) -> Iterable[DependentBlock]:
        """Yield the blocks of parameters whose marginal normal scores are not independent."""
        return ()

    # Numerical accuracy.

    @property
    def integrated(self) -> Array:
        """The indices of the parameters that are integrated numerically."""
        return np.empty(0, dtype=int)

    def get_integration_error(self) -> float:
        """Return an upper estimate, in posterior sds, of the error of the means and sds computed so far."""
        return 0.0

    def count_missed_draws(self, get_draws: Callable[[Array], Array]) -> int:
        """Count the draws that have high density but lie outside the integrated region.

        ``get_draws(index)`` returns the draws of the parameters at ``index``, as (draw, parameter).
        """
        return 0

    def estimate_rounding_error(self) -> float:
        """Return a bound on the rounding error of a log density that is summed over the raw data."""
        return 0.0


class DensityPosterior(Posterior):
    """A posterior that has a density in unconstrained coordinates. One with a point mass has none."""

    @property
    @abstractmethod
    def density(self) -> Density:
        """Prior times likelihood, over the unconstrained coordinates."""

    @abstractmethod
    def compute_gradient(self, x: Array) -> Array:
        """Return the gradient of the log of ``density`` at one unconstrained point."""

    @abstractmethod
    def from_unconstrained(self, x: Array) -> Array:
        """Map unconstrained points (..., coordinate) to parameters (..., size)."""

    @abstractmethod
    def map_normal_to_unconstrained(self, z: Array) -> Array:
        """Return ``from_normal(z)`` in unconstrained coordinates, without rounding to the boundary of the support."""


class SamplingPosterior(DensityPosterior):
    """A posterior on which NUTS can run: its density has a PyTensor graph and standardised coordinates."""

    @property
    @abstractmethod
    def standardised_density(self) -> Density:
        """Prior times likelihood, over the standardised coordinates.

        These are a reparameterisation with its Jacobian, so a poor choice slows sampling but does not bias it.
        """

    @abstractmethod
    def map_standardised_to_unconstrained(self, u: Array, rng: np.random.Generator) -> Array:
        """Map standardised points (..., coordinate) to unconstrained ones. Only a mixture uses ``rng``."""

    @property
    def is_nearly_standard_normal(self) -> bool:
        """Whether a sampler needs to adapt only its step size in the standardised coordinates."""
        return True

    def build_logp_graph(self, x: Tensor, xp: Any) -> Tensor:
        """Return the log of ``density`` at a symbolic vector ``x``. ``xp`` is the module ``pytensor.tensor``."""
        return self.density.compute_log_density(x, xp)


class UpdatablePosterior(Posterior):
    """A conjugate posterior, whose data can be removed to give the prior, or extended by simulation for ``evsi``."""

    @abstractmethod
    def remove_data(self) -> UpdatablePosterior:
        """Return the prior, which may be improper."""

    @property
    def has_integer_sample_size(self) -> bool:
        """Whether an amount of new data must be an integer, as a number of trials must and an exposure need not."""
        return True

    @abstractmethod
    def simulate_preposterior(self, n: Array, truth_scores: Array, data_scores: Array, draw_scores: Array) -> Array:
        """Simulate data sets, and return draws (data set, draw, parameter) from the posterior given each one.

        ``n`` has an amount of new data for each parameter, and a group uses the maximum over its parameters.
        The other arguments are normal scores. ``truth_scores`` (data set, normal_count) gives the true parameters, and
        ``data_scores``, of the same shape, gives the data. All data sets share ``draw_scores`` (draw, normal_count).
        """


class BatchPosterior(SamplingPosterior, UpdatablePosterior):
    """A conjugate posterior of independent groups, with each group's parameters adjacent. These can be mixed."""

    @property
    def group_size(self) -> int:
        """The number of parameters per group."""
        return 1

    @property
    @abstractmethod
    def density(self) -> GroupDensity:
        """Prior times likelihood of each group, over the unconstrained coordinates."""

    @property
    @abstractmethod
    def standardised_density(self) -> GroupDensity:
        """Prior times likelihood of each group, over the standardised coordinates."""

    @abstractmethod
    def remove_data(self) -> BatchPosterior:
        """Return the prior, which may be improper."""

    @abstractmethod
    def add_simulated_data(self, n: Array, parameters: Array, data_scores: Array) -> Self:
        """Return the posterior after one new data set per row of ``parameters``, with a group per (data set, group).

        Its evidence may lack a factor that is the same under every prior.
        """

    @abstractmethod
    def draw_per_data_set(self, draw_scores: Array) -> Array:
        """For a result of ``add_simulated_data``, map scores (draw, parameter) to draws (data set, draw, parameter)."""

    def build_distribution(self, index: Array, axes: Axes) -> Distribution:
        return label_marginals(self.compute_marginals(index), axes)

    def label_independent_blocks(self) -> Array:
        return np.arange(self.size) // self.group_size

    def simulate_preposterior(self, n: Array, truth_scores: Array, data_scores: Array, draw_scores: Array) -> Array:
        return self.add_simulated_data(n, self.from_normal(truth_scores), data_scores).draw_per_data_set(draw_scores)
