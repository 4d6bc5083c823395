"""Solve a minimax problem on a bounded range of theta, and certify the solution by its duality gap.

The form of the loss selects a solver, which works on a discretised game. The lower bound is then the prior's Bayes
risk, and the upper bound is the maximum of the rule's exact risk.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy  # its splines load on first use

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.losses.base import FunctionLoss, read_loss
from bayesrule.distributions.families.discrete import Atoms
from bayesrule.frequentist.experiments.base import Experiment
from bayesrule.frequentist.minimax.binomial_equaliser import equalise_binomial_risk
from bayesrule.frequentist.minimax.convex_game import solve_convex_game
from bayesrule.frequentist.minimax.game import Game, Strategy
from bayesrule.frequentist.minimax.linear_loss import TESTED_ACTION_COUNT, LinearLoss, match_linear_loss
from bayesrule.frequentist.minimax.normal_equaliser import equalise_normal_risk
from bayesrule.frequentist.minimax.quadratic_game import QuadraticGame
from bayesrule.frequentist.minimax.result import Minimax
from bayesrule.frequentist.risk.breakpoints import thin_values
from bayesrule.frequentist.risk.exact import compute_exact_risk
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.risk.priors import DiscretePrior
from bayesrule.frequentist.rules.base import Rule, RuleFunction, build_table_rule, call_untraced
from bayesrule.frequentist.rules.bayes_actions import compute_bayes_actions
from bayesrule.numerics.optimize.local_maxima import find_highest_maxima
from bayesrule.numerics.tracing.breakpoints import find_traced_breakpoints

# The documented relative gaps of the bracket. A solver's tolerance is smaller, to allow for the discretisation.
QUADRATIC_GAP, QUADRATIC_TOLERANCE = 1e-6, 2.5e-7
GENERAL_GAP, GENERAL_TOLERANCE = 1e-4, 1e-4 / 3
# Beyond these limits the prior needs too many atoms.
MAX_TRIALS, MAX_STANDARD_ERRORS = 2_000, 100
# Numbers of values of theta, as (minimum, additional per standard error): on the grid, and to initialise each solver.
GRID_SIZE, QUADRATIC_INITIAL_SIZE, GENERAL_INITIAL_SIZE = (60, 12), (3, 1.5), (9, 4)
# A normal mean is rounded to each of these numbers of standard errors in turn, until the bracket closes. The lower
# bound is computed at the matching fine spacing, whose error is negligible for that many atoms.
SPACINGS, FINE_SPACINGS = (0.2, 0.06, 0.025), (0.01, 0.002, 0.002)
# The grid stays the first fraction of the range away from a bound at which the loss is infinite. The risk counts as
# bounded if, at the second fraction, its relative increase is at most the third number.
BOUND_MARGIN, LIMIT_MARGIN, MAX_LIMIT_INCREASE = 1e-9, 1e-15, 0.01
INWARD_SIGNS = np.array([1, -1])
# Convexity is tested at about this many values of theta.
TESTED_THETA_COUNT = 20
# The relative tolerances within which the loss is convex, and quadratic.
CONVEXITY_TOLERANCE, PARABOLA_TOLERANCE = 1e-9, 1e-8
# The risk is evaluated this fraction of the range to each side of a kink, where the grid could miss a maximum.
KINK_OFFSET = 1e-7
# The loss's breakpoints in theta are traced at two actions: these quantiles of the grid, which are not round numbers.
TRACED_ACTION_LEVELS = (0.3183, 0.7071)


class BoundedProblem:
    """The minimax problem for a scalar theta between ``low`` and ``high``. The constructor validates it.

    ``best_actions`` minimise the loss at each theta of ``grid``. ``is_open`` marks the bounds where it is not finite.
    """

    def __init__(self, experiment: Experiment, loss: Any, low: float, high: float) -> None:
        self.experiment, self.user_loss, self.bounds = experiment, loss, (low, high)
        self.span = experiment.count_standard_errors(low, high)
        if experiment.is_discrete and experiment.n > MAX_TRIALS:
            raise ValueError(f"The minimax solver takes up to {MAX_TRIALS:,} trials, not n = {experiment.n:,}.")
        if self.span > MAX_STANDARD_ERRORS and not experiment.is_discrete:
            raise ValueError(
                f"bounds span {self.span:.0f} standard errors; the limit is {MAX_STANDARD_ERRORS}. "
                "On so wide a range the sample mean, clipped to the bounds, is very nearly minimax."
            )
        self.grid = experiment.build_even_grid(low, high, self._count_points(*GRID_SIZE))
        self.evaluator = LossEvaluator.from_arguments(experiment, loss, None, self.grid[1:-1])
        self.loss = self.evaluator.loss
        self.is_open = ~np.isfinite(self.loss(np.array(self.bounds), np.median(self.grid)))
        self.grid[[0, -1]] += self.is_open * BOUND_MARGIN * (high - low) * INWARD_SIGNS
        self.grid = np.union1d(self.grid, self._find_loss_breakpoints())
        self._validate_convexity(low, high)
        point_masses = Atoms(self.grid[:, None], np.ones((len(self.grid), 1)))
        try:
            self.best_actions = compute_bayes_actions(point_masses, read_loss(loss))
        except ValueError as error:
            raise ValueError(f"minimax needs a finite risk and a best action for each theta. {error}") from None
        self._validate_convexity(self.best_actions.min(), self.best_actions.max())

    def _find_loss_breakpoints(self) -> Array:
        """Return values of theta at and beside each breakpoint of the loss that does not depend on the action."""
        actions = np.quantile(self.grid, TRACED_ACTION_LEVELS)[:, None]
        grids, widths = np.tile(self.grid, (len(actions), 1)), np.full(len(actions), np.ptp(self.grid))
        breaks = find_traced_breakpoints(lambda theta, row: self.loss(theta, actions[row]), grids, widths).breakpoints
        first, second = breaks[breaks.row == 0], breaks[breaks.row == 1]
        common = first[((first.below[:, None] <= second.above) & (second.below <= first.above[:, None])).any(axis=1)]
        points = np.concatenate([common.below, common.location, common.above])
        return points[(self.grid[0] < points) & (points < self.grid[-1])]

    def _count_points(self, minimum: int, per_standard_error: float) -> int:
        return minimum + int(per_standard_error * self.span)

    def _validate_convexity(self, low: float, high: float) -> None:
        """Raise ValueError if the loss is above a chord, for actions between ``low`` and ``high``.

        The tested actions include theta itself, which detects a local minimum there of any width.
        """
        theta = self.grid[:: len(self.grid) // TESTED_THETA_COUNT, None]
        interior = np.linspace(low, high, TESTED_ACTION_COUNT)[1:-1]
        actions = np.sort(np.hstack([np.tile(interior, (len(theta), 1)), theta]))
        values = self.loss(theta, actions)
        fraction = (actions[:, 1:-1] - actions[:, :-2]) / (actions[:, 2:] - actions[:, :-2])
        excess = values[:, 1:-1] - (1 - fraction) * values[:, :-2] - fraction * values[:, 2:]
        scale = np.where(np.isfinite(values), np.abs(values), 0).max(axis=1, keepdims=True)
        if (self.loss.bowl and not self.loss.convex) or (excess > CONVEXITY_TOLERANCE * scale).any():
            raise ValueError("The loss is not convex in the action. A minimax rule might then have to be randomised.")

    def _build_game(self, spacing: float) -> Game:
        loss = read_loss(self.user_loss)  # a catalogue loss keeps the formula for its Bayes action
        return Game(self.experiment, loss if loss.convex else FunctionLoss(self.loss, convex=True), self.grid, spacing)

    def solve_game(self) -> Minimax:
        """Return the solution from the solver for a linear, a quadratic or any other convex loss."""
        if (linear_loss := match_linear_loss(self.loss, self.grid)) is not None:
            logger.debug("minimax: an equaliser rule, because the loss is linear on each side of theta")
            result = self._solve_linear_loss(linear_loss)
            if result is not None and result.converged:
                return result
            # Newton's method can stall under a very asymmetric loss.
            logger.debug("minimax: linear programs, because the equaliser rule did not close the bracket")
            return (
                self._solve_convex_loss() if result is None else _select_tightest([result, self._solve_convex_loss()])
            )
        if (quadratic_game := self._match_quadratic_loss()) is not None:
            logger.debug("minimax: Newton's method on the prior, because the loss is quadratic in the action")
            return self._solve_quadratic_loss(quadratic_game)
        logger.debug("minimax: linear programs, because the loss is neither linear nor quadratic")
        return self._solve_convex_loss()

    def _match_quadratic_loss(self) -> QuadraticGame | None:
        """Return a quadratic game if the loss is the parabola through three actions. The bounds do not assume it."""
        centre = (self.best_actions.min() + self.best_actions.max()) / 2
        step = np.ptp(self.best_actions) / 2 or 1.0

        def compute_weight(theta: Array) -> Array:
            below, middle, above = self.loss(theta[:, None], centre + step * np.arange(-1, 2)).T
            return (below - 2 * middle + above) / (2 * step**2)

        def compute_target(theta: Array) -> Array:
            below, above = self.loss(theta[:, None], centre + step * np.array([-1, 1])).T
            return centre + (below - above) / (4 * step * compute_weight(theta))

        actions = centre + step * np.linspace(-1, 1, TESTED_ACTION_COUNT)[1:-1]
        parabolas = compute_weight(self.grid)[:, None] * (actions - compute_target(self.grid)[:, None]) ** 2
        residuals = np.ptp(self.loss(self.grid[:, None], actions) - parabolas, axis=1)
        if (residuals < PARABOLA_TOLERANCE * compute_weight(self.grid) * step**2).all():
            return QuadraticGame(self._build_game(SPACINGS[0]), compute_weight, compute_target)
        return None

    def _solve_quadratic_loss(self, game: QuadraticGame) -> Minimax:
        atoms = thin_values(self.grid, self._count_points(*QUADRATIC_INITIAL_SIZE))
        prior = game.find_prior(atoms, QUADRATIC_TOLERANCE).to_prior(self.experiment)
        weighted_mean = partial(_compute_weighted_mean, prior, game.weight(prior.atoms), game.target(prior.atoms))
        apply = partial(call_untraced, weighted_mean)
        bayes_rule = self.evaluator.prepare_rule(Rule(name="Bayes", apply=apply), self.grid)
        rule = self._build_rule(apply)
        if self.experiment.is_discrete and not self.is_open.any() and prior.has_unique_bayes_rule(self.loss):
            rule = replace(rule, bayes_for=self.user_loss)
        lower = prior.compute_bayes_risk(bayes_rule, self.evaluator)
        return self._certify_rule(rule, prior, lower, QUADRATIC_GAP, self.grid)

    def _solve_linear_loss(self, loss: LinearLoss) -> Minimax | None:
        """Return the solution with an equaliser rule, or None if there is no valid one."""
        if self.experiment.is_discrete:
            game = self._build_game(spacing=0)
            return self._certify_table(game, *equalise_binomial_risk(game, loss, GENERAL_TOLERANCE))
        if (solution := equalise_normal_risk(self.span, loss)) is None:
            return None
        equaliser, means = solution
        low, high = self.bounds
        standard_error = (high - low) / self.span
        atoms = np.linspace(low, high, len(means))
        prior = Strategy(atoms, equaliser.masses).to_prior(self.experiment)
        rule = self._build_spline_rule((low + high) / 2 + standard_error * means, atoms, low, high)
        return self._certify_rule(rule, prior, standard_error * equaliser.bayes_risk, GENERAL_GAP, self.grid)

    def _solve_convex_loss(self) -> Minimax:
        """Return the tightest solution by linear programs, on successively finer discretisations of a normal mean."""
        low, high = self.best_actions.min(), self.best_actions.max()
        theta = thin_values(self.grid, self._count_points(*GENERAL_INITIAL_SIZE))
        results: list[Minimax] = []
        for spacing, fine_spacing in zip(SPACINGS, FINE_SPACINGS, strict=True):
            game = self._build_game(spacing)
            uniform = Strategy(theta, np.ones(len(theta)))
            initial = _select_tightest(results).rule(game.outcomes) if results else game.compute_bayes_rule(uniform)
            strategy, actions = solve_convex_game(game, initial.clip(low, high), low, high, theta, GENERAL_TOLERANCE)
            if self.experiment.is_discrete:
                return self._certify_table(game, strategy, actions)
            lower = self._build_game(fine_spacing).compute_lower_bound(strategy)
            rule = self._build_spline_rule(game.outcomes, actions, low, high)
            results.append(self._certify_rule(rule, strategy.to_prior(self.experiment), lower, GENERAL_GAP, self.grid))
            if results[-1].converged:
                break
            point_count = self._count_points(GENERAL_INITIAL_SIZE[0], 1 / 2 / spacing)
            theta = np.union1d(strategy.atoms, np.linspace(*self.bounds, point_count))
        return _select_tightest(results)

    def _build_rule(self, apply: RuleFunction) -> Rule:
        if not self.experiment.is_discrete:
            return Rule(name="minimax", experiment=self.experiment, apply=apply)
        table = np.array(apply(np.arange(self.experiment.n + 1)))
        # Where the loss is unbounded at a rate of 0 or 1, only an action exactly at that rate keeps the risk finite.
        is_unbounded = self.is_open & np.equal(self.bounds, self.experiment.support)
        table[[0, -1]] = np.where(is_unbounded, self.bounds, table[[0, -1]])
        return build_table_rule("minimax", self.experiment, table)

    def _build_spline_rule(self, statistics: Array, actions: Array, low: float, high: float) -> Rule:
        spline = scipy.interpolate.CubicSpline(statistics, actions)
        return self._build_rule(partial(_evaluate_clipped_spline, spline, low, high))

    def _certify_table(self, game: Game, strategy: Strategy, actions: Array) -> Minimax:
        """Return the certified solution for an action per count. The risk may have a kink at each action."""
        kink_points = actions[:, None] + KINK_OFFSET * np.ptp(self.bounds) * np.arange(-1, 2)
        grid = np.union1d(self.grid, kink_points.clip(self.grid[0], self.grid[-1]))
        rule, prior = self._build_rule(actions.take), strategy.to_prior(self.experiment)
        return self._certify_rule(rule, prior, game.compute_lower_bound(strategy), GENERAL_GAP, grid)

    def _certify_rule(self, rule: Rule, prior: DiscretePrior, lower: float, max_gap: float, grid: Array) -> Minimax:
        """Return the solution whose upper bound is the maximum risk of ``rule``, searched from ``grid``."""
        risk = partial(compute_exact_risk, self.evaluator.prepare_rule(rule, grid), self.evaluator, allow_nan=True)
        grid = np.union1d(grid, (grid[1:] + grid[:-1]) / 2)
        # The local maxima are nearly equal, so the grid cannot rank them, and all are refined.
        upper = float(find_highest_maxima(risk, grid, risk(grid), len(grid))[1].max())
        if self.is_open.any():
            limit = risk((self.bounds + LIMIT_MARGIN * np.ptp(self.bounds) * INWARD_SIGNS)[self.is_open]).max()
            upper = max(upper, limit) if limit <= upper + MAX_LIMIT_INCREASE * abs(upper) else np.inf
        if not np.isfinite([lower, upper]).all():
            raise ValueError(
                f"The risk is infinite or undefined at some theta within bounds={self.bounds}, so there is no minimax "
                "rule. Pass bounds that exclude the values where the loss is unbounded."
            )
        # A lower bound that exceeds the upper bound by more than the gap is not convergence either.
        converged = bool(abs(upper - lower) <= max_gap * abs(upper))
        return Minimax(
            rule, prior.distribution, min(lower, upper), upper, converged, self.experiment, self.user_loss, self.bounds
        )


def _select_tightest(results: list[Minimax]) -> Minimax:
    return min(results, key=lambda result: result.upper - result.lower)


def _compute_weighted_mean(prior: DiscretePrior, weights: Array, targets: Array, statistic: Array) -> Array:
    """Return the Bayes action under a quadratic loss, which has these ``weights`` and ``targets`` at the atoms."""
    masses = prior.compute_posterior_masses(statistic.ravel())
    return (masses @ (weights * targets) / (masses @ weights)).reshape(statistic.shape)


def _evaluate_clipped_spline(spline: Any, low: float, high: float, statistic: Array) -> Array:
    return np.clip(call_untraced(spline, np.clip(statistic, spline.x[0], spline.x[-1])), low, high)
