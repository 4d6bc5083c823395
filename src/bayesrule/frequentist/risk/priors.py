"""Conjugate, mixture and discrete priors for an experiment, with their posteriors and exact Bayes risks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.decision.losses.base import Loss
from bayesrule.distributions.families.discrete import Atoms
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.distributions.families.mixture_marginals import Mixtures
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.distributions.families.univariate import Discrete
from bayesrule.distributions.marginals import Marginals
from bayesrule.frequentist.experiments.base import Experiment
from bayesrule.frequentist.risk.breakpoints import find_rule_breakpoints
from bayesrule.frequentist.risk.exact import compute_exact_risk
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.rules.base import attach_tape
from bayesrule.frequentist.rules.calling import VectorisedRule, simulate_example_statistics
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature.adaptive import QUADRATURE_ROWS_PER_CHUNK
from bayesrule.numerics.tracing.callbacks import EXAMPLE_COUNT
from bayesrule.numerics.tracing.traced_array import strip_trace

# A softmax of negative distances times this factor puts all the mass on the nearest atom.
NEAREST_ATOM_SCALE = 1e6


@dataclass(frozen=True, eq=False)
class Prior(ABC):
    """A ``distribution`` of theta, aligned with the axes of ``experiment``."""

    experiment: Experiment
    distribution: Any

    @property
    def is_proper(self) -> bool:
        return not isinstance(self.distribution, Flat)

    def from_normal(self, z: Array) -> Array:
        """Return draws of theta, from standard normals ``z`` (draw, ``distribution.normal_count``)."""
        return self.distribution.from_normal(z).reshape(len(z), *self.experiment.axes.shape)

    def draw_examples(self) -> Array:
        """Return a few values of theta at which to validate a user's function. For ``Flat``, they are near zero."""
        if not self.is_proper:
            return simulate_example_statistics(self.experiment, np.zeros(self.experiment.axes.shape), 1)
        return self.from_normal(
            np.random.default_rng(0).standard_normal((EXAMPLE_COUNT, self.distribution.normal_count))
        )

    @abstractmethod
    def compute_posterior(self, statistic: Array) -> Marginals:
        """Return the posterior of a scalar theta, for each value of ``statistic``."""

    @abstractmethod
    def compute_bayes_risk(self, rule: VectorisedRule, evaluator: LossEvaluator) -> float:
        """Return the exact Bayes risk of ``rule``, for a scalar theta."""

    @abstractmethod
    def has_unique_bayes_rule(self, loss: Loss) -> bool:
        """Return whether the Bayes rule is known to be unique, with a finite Bayes risk, and so admissible."""


class ConjugatePrior(Prior):
    def compute_posterior(self, statistic: Array) -> Marginals:
        return self.experiment.compute_posterior(self.distribution, statistic)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the rule and the loss may be infinite in the tails
    def compute_bayes_risk(self, rule: VectorisedRule, evaluator: LossEvaluator) -> float:
        """Return the posterior expected loss of the rule's action, averaged over the prior predictive distribution."""

        def integrate_loss(statistic: Array, actions: Array) -> Array:
            posterior: Any = self.compute_posterior(statistic)
            return posterior.expect(lambda theta, row: evaluator(evaluator.compute_estimand(theta), actions[row, None]))

        def compute_expected_loss(statistic: Array) -> Array:
            traced_actions, x = rule(statistic), strip_trace(statistic).ravel()
            actions = strip_trace(traced_actions).reshape(len(x), *evaluator.action_shape)
            chunks = slice_chunks(len(x), max_values=QUADRATURE_ROWS_PER_CHUNK)
            losses = np.concatenate([integrate_loss(x[chunk], actions[chunk]) for chunk in chunks])
            # The expected loss has the breakpoints of the rule, and no others.
            return attach_tape(traced_actions, losses.reshape(statistic.shape))

        find_breakpoints = partial(find_rule_breakpoints, [rule], evaluator)
        return self.experiment.compute_prior_expectation(compute_expected_loss, self.distribution, find_breakpoints)

    def has_unique_bayes_rule(self, loss: Loss) -> bool:
        # Under a posterior density that is positive everywhere, even a convex loss with a kink has one minimiser.
        is_convex = loss.convex if loss.is_elementwise else loss.strictly_convex
        return self.is_proper and loss.is_shift_invariant and bool(is_convex)


class MixturePrior(ConjugatePrior):
    """A mixture of conjugate priors, for a scalar theta."""

    distribution: Mixture

    def compute_posterior(self, statistic: Array) -> Marginals:
        components = self.distribution.components
        log_evidence = [self.experiment.compute_predictive(component).logpdf(statistic) for component in components]
        log_weights = self.distribution.marginals.log_weights + np.column_stack(log_evidence)
        return Mixtures.from_components(
            [self.experiment.compute_posterior(component, statistic) for component in components], log_weights
        )

    def compute_bayes_risk(self, rule: VectorisedRule, evaluator: LossEvaluator) -> float:
        return sum(
            float(weight) * ConjugatePrior(self.experiment, component).compute_bayes_risk(rule, evaluator)
            for weight, component in zip(
                self.distribution.marginals.weights[0], self.distribution.components, strict=True
            )
            if weight > 0
        )


class DiscretePrior(Prior):
    """A prior on finitely many ``atoms``, which are scalars or vectors. Atoms with no weight are dropped."""

    def __init__(self, experiment: Experiment, distribution: Discrete) -> None:
        super().__init__(experiment, distribution)
        has_mass = distribution.weights.values > 0
        self.atoms: Array = distribution.atoms.values[has_mass]
        self.weights: Array = distribution.weights.values[has_mass]

    def compute_posterior_masses(self, statistic: Array) -> Array:
        """Return the posterior mass of each atom, as (statistic, atom)."""
        log_masses = np.log(self.weights) + self.experiment.compute_log_likelihood(statistic, self.atoms)
        # A count with probability 0 under the prior adds nothing to the Bayes risk. Its posterior is the nearest atom.
        if (is_impossible := np.isneginf(log_masses).all(axis=1)).any():
            distances = np.abs(self.experiment.compute_mle(statistic[is_impossible, None]) - self.atoms)
            log_masses[is_impossible] = -NEAREST_ATOM_SCALE * distances
        return special.softmax(log_masses, axis=1)

    def compute_posterior(self, statistic: Array) -> Marginals:
        return Atoms.from_unsorted(self.atoms, self.compute_posterior_masses(statistic))

    @np.errstate(invalid="ignore")  # risks may be infinite, with both signs
    def compute_bayes_risk(self, rule: VectorisedRule, evaluator: LossEvaluator) -> float:
        return float(self.weights @ compute_exact_risk(rule, evaluator, self.atoms))

    def has_unique_bayes_rule(self, loss: Loss) -> bool:
        low, high = self.experiment.support
        has_interior_atom = ((self.atoms > low) & (self.atoms < high)).any()  # then all data are possible
        return bool(has_interior_atom and loss.strictly_convex)


def read_prior(prior: Any, experiment: Experiment) -> Prior:
    """Validate the user's ``prior`` for ``experiment``, and return it as the matching subclass of ``Prior``."""
    if isinstance(prior, Mixture) and experiment.is_scalar:
        try:
            experiment.read_conjugate_prior(prior.components[0])  # all components have the same family and shape
        except TypeError as error:
            raise TypeError(f"{error} The components of a Mixture must be conjugate too.") from None
        return MixturePrior(experiment, prior)
    if not isinstance(prior, Discrete):
        return ConjugatePrior(experiment, experiment.read_conjugate_prior(prior))
    if prior.axes.shape != experiment.axes.shape:
        raise ValueError(f"The prior's atoms have shape {prior.axes.shape}, but theta has {experiment.axes.shape}.")
    return DiscretePrior(experiment, Discrete(experiment.read_theta(prior.atoms)[0], prior.weights.values))
