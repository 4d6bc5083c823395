"""A minimax problem as a zero-sum game against nature, on an experiment with finitely many outcomes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.losses.base import Loss
from bayesrule.distributions.families.univariate import Discrete
from bayesrule.frequentist.experiments.base import Experiment, compute_expectation
from bayesrule.frequentist.risk.priors import DiscretePrior
from bayesrule.frequentist.rules.bayes_actions import compute_bayes_actions
from bayesrule.numerics.optimize.local_maxima import find_highest_maxima
from bayesrule.numerics.records import Records

# A solver adds at most this many local maxima of the risk to its atoms in one iteration.
MAX_RISK_MAXIMA = 200


@dataclass(frozen=True, eq=False)
class Strategy(Records):
    """Nature's mixed strategy: a prior on finitely many values of theta."""

    atoms: Array
    masses: Array

    def prune_atoms(self) -> Strategy:
        """Return the atoms that have positive mass, in ascending order."""
        ordered = self[np.argsort(self.atoms)]
        return ordered[ordered.masses > 0]

    def to_prior(self, experiment: Experiment) -> DiscretePrior:
        return DiscretePrior(experiment, Discrete(self.atoms, self.masses))


class Game:
    """Nature chooses theta in the range of ``grid``. A rule is an array of ``actions``, one for each of ``outcomes``.

    ``loss`` is convex in the action. A continuous statistic is rounded to ``spacing`` standard errors.
    """

    def __init__(self, experiment: Experiment, loss: Loss, grid: Array, spacing: float) -> None:
        self.experiment, self.loss, self.grid = experiment, loss, grid
        self.outcomes, self.compute_probabilities = experiment.discretise_statistic(grid[0], grid[-1], spacing)

    def compute_risk(self, theta: Array, actions: Array) -> Array:
        return compute_expectation(self.compute_probabilities(theta), self.loss(theta[:, None], actions))

    def compute_bayes_risk(self, prior: Strategy, actions: Array) -> float:
        return float(prior.masses @ self.compute_risk(prior.atoms, actions) / prior.masses.sum())

    def compute_bayes_rule(self, prior: Strategy) -> Array:
        return compute_bayes_actions(prior.to_prior(self.experiment).compute_posterior(self.outcomes), self.loss)

    def compute_lower_bound(self, prior: Strategy) -> float:
        """Return the Bayes risk of the Bayes rule for ``prior``, which is a lower bound on the minimax risk."""
        return self.compute_bayes_risk(prior, self.compute_bayes_rule(prior))

    def find_risk_maxima(self, actions: Array) -> tuple[Array, Array]:
        """Return the values of theta at the highest local maxima of the risk, and the risks there."""
        risk = partial(self.compute_risk, actions=actions)
        return find_highest_maxima(risk, self.grid, risk(self.grid), MAX_RISK_MAXIMA)
