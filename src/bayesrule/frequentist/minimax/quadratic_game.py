"""The least favourable prior under a quadratic loss, by Wang's (2007) constrained Newton method for mixtures.

The Bayes risk is concave in the prior's masses, with a known Hessian. Each iteration adds the local maxima of the Bayes
rule's risk as atoms, and maximises a quadratic model of the Bayes risk by non-negative least squares.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # its optimisers load on first use

from bayesrule._types import Array
from bayesrule.frequentist.minimax.game import Game, Strategy
from bayesrule.numerics.tracing.callbacks import VectorisedFunction

MAX_NEWTON_STEPS = 300
# After close atoms are merged, their masses are refined by this many steps.
REFINEMENT_STEPS = 3
# Levenberg-Marquardt damping of the Hessian's diagonal. It falls by the factor after a full step, and otherwise rises.
INITIAL_DAMPING, MIN_DAMPING, DAMPING_FACTOR = 1e-6, 1e-13, 10
BACKTRACKING_FRACTIONS = 0.25 ** np.arange(8)
# These floors keep the Bayes rule and the Hessian defined for outcomes that are nearly impossible under the prior.
MIN_PROBABILITY, MIN_RELATIVE_WEIGHT = 1e-280, 1e-14
# Non-negative least squares converges slowly when atoms are close together.
NNLS_ITERATIONS_PER_ATOM = 100


@dataclass(frozen=True, eq=False)
class QuadraticGame:
    """A game with the loss ``weight(theta) * (action - target(theta))**2``, plus any function of theta."""

    game: Game
    weight: VectorisedFunction
    target: VectorisedFunction

    def find_prior(self, atoms: Array, tolerance: float) -> Strategy:
        """Return a prior with few atoms and a relative duality gap within ``tolerance``, or else the smallest gap.

        The search starts from equal masses on ``atoms``.
        """
        prior, damping = Strategy(atoms, np.full(len(atoms), 1 / len(atoms))), INITIAL_DAMPING
        best_prior, min_gap = prior, np.inf
        for _ in range(MAX_NEWTON_STEPS):
            prior = prior.prune_atoms()
            gap, new_atoms = self._compute_gap(prior)
            if gap <= tolerance:
                merged = self._merge_atoms(prior).prune_atoms()
                return merged if self._compute_gap(merged)[0] <= tolerance else prior
            if gap < min_gap:
                best_prior, min_gap = prior, gap
            extended = Strategy.concatenate([prior, Strategy(new_atoms, np.zeros(len(new_atoms)))])
            prior, damping = self._update_masses(extended, damping)
        return best_prior

    def _compute_weights(self, atoms: Array) -> Array:
        """Return the probabilities (atom, outcome), times each atom's weight in the loss."""
        return np.maximum(self.game.compute_probabilities(atoms), MIN_PROBABILITY) * self.weight(atoms)[:, None]

    def _compute_bayes_rule(self, prior: Strategy, weights: Array) -> Array:
        return (prior.masses * self.target(prior.atoms)) @ weights / (prior.masses @ weights)

    def _compute_gap(self, prior: Strategy) -> tuple[float, Array]:
        """Return the relative duality gap, and the local maxima of the risk that exceed the Bayes risk."""
        actions = self._compute_bayes_rule(prior, self._compute_weights(prior.atoms))
        lower = self.game.compute_bayes_risk(prior, actions)
        maxima, risks = self.game.find_risk_maxima(actions)
        return (risks.max() - lower) / abs(risks.max()), np.setdiff1d(maxima[risks > lower], prior.atoms)

    def _update_masses(self, prior: Strategy, damping: float) -> tuple[Strategy, float]:
        """Return ``prior`` after one damped Newton step with backtracking, and the damping for the next step."""
        atoms, masses = prior.atoms, prior.masses
        weights = self._compute_weights(atoms)
        actions, totals = self._compute_bayes_rule(prior, weights), masses @ weights
        risks = self.game.compute_risk(atoms, actions)
        bayes_risk, scale = masses @ risks, np.abs(risks).max()
        errors = self.target(atoms)[:, None] - actions
        factor = weights * errors / np.sqrt(np.maximum(totals, MIN_RELATIVE_WEIGHT * totals.max()))
        # The Bayes risk is homogeneous in the masses, so a penalty on their sum can replace the constraint on it.
        hessian = 2 * factor @ factor.T / scale + 1
        hessian[np.diag_indices_from(hessian)] *= 1 + damping
        cholesky = np.linalg.cholesky(hessian)
        gradient = (risks - bayes_risk) / scale
        right_side = cholesky.T @ masses + scipy.linalg.solve_triangular(cholesky, gradient, lower=True)
        optimum, _ = scipy.optimize.nnls(cholesky.T, right_side, maxiter=NNLS_ITERATIONS_PER_ATOM * len(atoms))
        for fraction in BACKTRACKING_FRACTIONS:
            candidate = Strategy(atoms, masses + fraction * (optimum / optimum.sum() - masses))
            if self.game.compute_bayes_risk(candidate, self._compute_bayes_rule(candidate, weights)) >= bayes_risk:
                damping = damping / DAMPING_FACTOR if fraction == 1 else damping * DAMPING_FACTOR
                return candidate, float(np.clip(damping, MIN_DAMPING, 1))
        return prior, min(damping * DAMPING_FACTOR**2, 1.0)

    def _merge_atoms(self, prior: Strategy) -> Strategy:
        """Return ``prior`` with each cluster of atoms within half a grid step replaced by its centre of mass."""
        grid = self.game.grid
        steps_apart = np.diff(np.interp(prior.atoms, grid, np.arange(len(grid))))
        clusters = np.append(0, np.cumsum(steps_apart > 1 / 2))
        masses = np.bincount(clusters, prior.masses)
        centres = np.bincount(clusters, prior.masses * prior.atoms) / masses
        merged = Strategy(np.clip(centres, grid[0], grid[-1]), masses)
        for _ in range(REFINEMENT_STEPS):
            merged, _ = self._update_masses(merged, MIN_DAMPING)
        return merged
