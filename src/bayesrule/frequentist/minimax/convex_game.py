"""The minimax rule under any convex loss, by sequential linear programming with constraint generation.

The loss is interpolated linearly between knots around each outcome's current action. That makes the minimax problem on
a finite set of theta a linear program, whose dual solution is a prior. Each iteration adds the local maxima of the risk
to that set. Unlike a Bayes rule, the program's solution also resolves ties between actions, as absolute error requires.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # its optimisers load on first use

from bayesrule._types import Array
from bayesrule.frequentist.minimax.game import Game, Strategy

MAX_PROGRAMS = 60
# A limit on the total size of the programs' constraint matrices. It takes some seconds to reach.
MAX_MATRIX_ENTRIES = 3e7
# The knots are at these multiples of each action's radius. The outer two are clipped to the bounds on the actions.
KNOTS = np.array([-1e9, -64, -8, -1, 0, 1, 8, 64, 1e9])
# A radius starts at this fraction of the range of the actions, and changes by at most this factor per program.
INITIAL_RADIUS, RADIUS_FACTOR = 1 / 200, 3


@dataclass(frozen=True, eq=False)
class _Solution:
    """A linear program's rule, its dual masses, and its maximum risk over the program's values of theta."""

    actions: Array
    masses: Array
    max_risk: float


def solve_convex_game(
    game: Game, actions: Array, low: float, high: float, theta: Array, tolerance: float
) -> tuple[Strategy, Array]:
    """Return the prior with the highest Bayes risk found, and the rule with the lowest maximum risk.

    ``actions`` and ``theta`` are the initial rule and constraints. Actions stay between ``low`` and ``high``. The
    search stops at a relative duality gap of ``tolerance``.
    """
    best_prior, lower = Strategy(theta, np.ones(len(theta))), -np.inf
    best_actions, upper = actions, np.inf
    radius = np.full(len(actions), INITIAL_RADIUS * (high - low))
    entry_count = 0
    for _ in range(MAX_PROGRAMS):
        knots = (actions[:, None] + radius[:, None] * KNOTS).clip(low, high)
        if (solution := _solve_linear_program(game, theta, knots, actions)) is None:
            break
        radius = np.clip(np.abs(solution.actions - actions) / 2, radius / RADIUS_FACTOR, radius * RADIUS_FACTOR)
        actions, prior = solution.actions, Strategy(theta, solution.masses).prune_atoms()
        maxima, risks = game.find_risk_maxima(actions)
        if risks.max() < upper:
            best_actions, upper = actions, risks.max()
        if (bayes_risk := game.compute_lower_bound(prior)) > lower:
            best_prior, lower = prior, bayes_risk
        entry_count += len(theta) * knots.size
        if upper - lower <= tolerance * abs(upper) or entry_count > MAX_MATRIX_ENTRIES:
            break
        theta = np.union1d(theta, maxima[risks > solution.max_risk])
    return best_prior.prune_atoms(), best_actions


def _solve_linear_program(game: Game, theta: Array, knots: Array, actions: Array) -> _Solution | None:
    """Return the rule that minimises the maximum interpolated risk at ``theta``, or None if the solver fails.

    ``knots`` is (outcome, knot). Each variable is the fraction of one segment between knots that an action traverses.
    """
    risks, lengths = game.compute_risk(theta, actions), np.diff(knots)
    scale = np.abs(risks).max() or 1.0
    outcome, segment = np.nonzero(lengths > 0)
    direction = np.where(knots[outcome, segment] >= actions[outcome], 1.0, -1.0)
    loss_changes = np.diff(game.loss(theta[:, None, None], knots))[:, outcome, segment]
    effects = direction * loss_changes * game.compute_probabilities(theta)[:, outcome] / scale
    # Each variable is scaled by its largest effect on a risk, which keeps the program well conditioned.
    units = np.abs(effects).max(axis=0)
    is_used = np.isfinite(units) & (units > 0)
    result = scipy.optimize.linprog(
        np.append(np.zeros(is_used.sum()), 1.0),
        A_ub=np.column_stack([effects[:, is_used] / units[is_used], -np.ones(len(theta))]),
        b_ub=(risks.max() - risks) / scale,
        bounds=np.vstack([np.column_stack([np.zeros(is_used.sum()), units[is_used]]), [-np.inf, np.inf]]),
        options={"presolve": False},
    )
    if not result.success:
        return None
    steps = result.x[:-1] / units[is_used] * (direction * lengths[outcome, segment])[is_used]
    new_actions = actions + np.bincount(outcome[is_used], steps, len(actions))
    return _Solution(new_actions, -result.ineqlin.marginals, risks.max() + result.x[-1] * scale)
