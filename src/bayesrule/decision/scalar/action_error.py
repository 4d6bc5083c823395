"""The Monte Carlo standard error of the action that minimises an average over draws.

That action is an M-estimator. At a regular minimum its error comes from the sandwich formula, and elsewhere from a
block bootstrap.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.losses.block_sums import MAX_LOSS_CHUNK_SIZE
from bayesrule.decision.losses.objectives import SumObjective
from bayesrule.decision.scalar.search import Minimum
from bayesrule.decision.sources.sampling_error import (
    compute_small_sample_factor,
    compute_standard_error,
    count_independent_blocks,
)
from bayesrule.decision.sources.source import Sample
from bayesrule.numerics.chunking import slice_chunks

# The finite-difference step for one draw's gradient, in scales: above rounding error, and across few kinks.
GRADIENT_STEP = 1e-5
# The step for the curvature, in standard errors. It is measured again if the first step was outside the two limits.
CURVATURE_STEP = 6
MIN_CURVATURE_STEP, MAX_CURVATURE_STEP = 3, 20
RESAMPLE_COUNT = 200
# Two standard errors must cover this fraction of the resampled actions.
COVERAGE = 0.97
# The bootstrap tries actions at these multiples of a step from the best, more densely if the loss has a moving jump.
SMOOTH_OFFSETS = np.array([0.5, 1.2, 2.2, 4, 9])
JUMP_OFFSETS = np.append(np.arange(1, 17) / 4, 4 * 1.3 ** np.arange(1, 9))
# With a moving jump, it also tries the quantiles at these normal scores.
DISTANT_ACTION_SCORES = special.ndtri(np.arange(1, 32) / 32)
# The step is rescaled, at most MAX_RESCALINGS times, until the error is between these multiples of it.
MAX_RESCALINGS = 12
MIN_ERROR_STEPS, MAX_ERROR_STEPS = 0.4, 3
# An error of 0 shows only that the step was too large, so the step is then divided by this.
STEP_DIVISOR = 6
# The smallest step, as a fraction of the error of a mean. Below it, the action is effectively certain.
MIN_STEP = 1e-3
# A density has a hard edge if EDGE_FRACTION of the draws lie within EDGE_DISTANCE standard deviations of the extreme.
EDGE_FRACTION, EDGE_DISTANCE = 0.04, 0.15
ONE_SD_SCORES = np.array([-1.0, 1.0])


@dataclass(frozen=True, eq=False)
class SampleMinimum:
    """The ``minimum`` of the ``objective`` over ``draws`` (element, chain, draw), a batch of ``sample``."""

    objective: SumObjective
    draws: Array
    sample: Sample
    bounds: ActionBounds
    minimum: Minimum

    def compute_error(self) -> Array:
        """Return the standard error of each element's action."""
        error = np.full(len(self.draws), np.nan)
        if len(regular := np.flatnonzero(self.minimum.is_regular)):
            error[regular] = self._compute_sandwich_error(regular)
        irregular = np.flatnonzero(np.isnan(error))
        logger.debug(
            "Action mcse by the sandwich formula for %d regular minima, and by block bootstrap for %d others",
            len(error) - len(irregular),
            len(irregular),
        )
        error[irregular] = [self._compute_bootstrap_error(int(element)) for element in irregular]
        return error

    @np.errstate(divide="ignore")  # a curvature or an error may be 0
    def _compute_sandwich_error(self, element: Array) -> Array:
        """Return the error of the average's gradient over its curvature, or NaN if the average is not quadratic."""
        minimum, draw_count = self.minimum[element], self.objective.point_count
        gradient_step = GRADIENT_STEP * minimum.scale
        gradient_error = np.empty(len(element))
        for rows in slice_chunks(len(element), draw_count, 4 * MAX_LOSS_CHUNK_SIZE):
            draws = self.draws[element[rows]]
            losses, shifted_losses = (
                self.objective.compute_losses(draws.reshape(len(draws), -1), action[rows, None], element[rows])
                for action in (minimum.action, minimum.action + gradient_step)
            )
            differences = (shifted_losses - losses).reshape(draws.shape)
            weighted = differences if self.sample.weights is None else differences * self.sample.weights
            gradient_error[rows] = compute_standard_error(weighted, self.sample.is_replicated) / gradient_step[rows]

        evaluator = self.objective.select_evaluator(element, minimum.action, minimum.value)

        def compute_increases(step: Array, rows: Array | slice) -> Array:
            """Return the increase in the average at ``step`` on each side, as (row, side), or NaN beyond a bound."""
            actions = minimum.action[rows, None] + step[:, None] * [-1, 1]
            feasible = self.bounds.take(element[rows]).project_actions(actions)
            values = evaluator(element[rows].repeat(2), feasible.ravel()).value.reshape(actions.shape)
            return np.where(feasible == actions, values - minimum.value[rows, None], np.nan)

        def estimate_error(step: Array, rows: Array | slice) -> Array:
            # The errors of the two sides are averaged. A mean curvature would hide a flat side, as at a high quantile.
            curvatures = 2 * compute_increases(step, rows) / step[:, None] ** 2
            is_convex = ((curvatures > 0) & np.isfinite(curvatures)).all(axis=1)
            return np.where(is_convex, (gradient_error[rows, None] / curvatures).mean(axis=1), np.nan)

        step = minimum.scale * draw_count ** (-1 / 5)  # a kernel bandwidth, since a kink's curvature is a density
        error = estimate_error(step, slice(None))
        if len(retry := np.flatnonzero((step < MIN_CURVATURE_STEP * error) | (step > MAX_CURVATURE_STEP * error))):
            second_error = estimate_error(CURVATURE_STEP * error[retry], retry)
            agrees = np.abs(np.log(second_error / error[retry])) < np.log(2)
            error[retry] = np.where(error[retry] == 0, 0, np.where(agrees, second_error, np.nan))
        # At a point mass the gradient jumps by more than its error. For Sobol points, so does any one draw's kink.
        gradient_jump = compute_increases(gradient_step, slice(None)).sum(axis=1) / gradient_step
        return np.where((gradient_jump > gradient_error) & (not self.sample.is_replicated), np.nan, error)

    def _compute_bootstrap_error(self, element: int) -> float:
        """Return the spread of the minimiser over resampled blocks. It allows for jumps, bounds and other minima."""
        objective, draws, best = self.objective, self.draws[element], self.minimum[element]
        bounds = self.bounds.take(np.array([element]))

        def compute_terms(actions: Array) -> Array:
            losses = objective.compute_losses(draws.reshape(1, -1), actions[:, None], np.full(len(actions), element))
            return losses if self.sample.weights is None else losses * self.sample.weights.ravel()

        series = np.stack([draws, compute_terms(best.action[None]).reshape(draws.shape)])
        replicate_count = count_independent_blocks(series, self.sample.is_replicated)
        block_starts = np.arange(replicate_count) * draws.size // replicate_count
        offsets = JUMP_OFFSETS if best.has_moving_jump else SMOOTH_OFFSETS
        # With a moving jump, the error has the cube-root rate.
        step = max(best.scale * draws.size ** (-1 / 3 if best.has_moving_jump else -1 / 2), bounds.is_integer * 1.5)
        distant = best.runner_ups
        if best.has_moving_jump:  # the runner-ups are then all beside the best, and omit any other mode
            distant = np.append(distant, objective.compute_quantiles(DISTANT_ACTION_SCORES)[element])
        is_on_draw = (draws == best.action).any()
        for _ in range(MAX_RESCALINGS):
            nearby = best.action + step * np.concatenate([[0], -offsets, offsets])
            if is_on_draw:  # under resampling, the minimum moves from one support point to another
                nearby = np.append(nearby, objective.find_nearest_points(np.full(len(nearby), element), nearby))
            actions = np.unique(bounds.project_actions(np.concatenate([nearby, distant])[None]))
            actions = np.append(best.action, actions[actions != best.action])
            chunks = slice_chunks(len(actions), draws.size, MAX_LOSS_CHUNK_SIZE)
            sums = np.vstack([np.add.reduceat(compute_terms(actions[rows]), block_starts, axis=1) for rows in chunks])
            error = bootstrap_minimiser(actions, sums)
            is_min_step = bounds.is_integer or step < MIN_STEP * best.scale / np.sqrt(draws.size)
            if MIN_ERROR_STEPS * step <= error <= MAX_ERROR_STEPS * step or (error < step and is_min_step):
                break
            step = max(error, step / STEP_DIVISOR)
        spread = np.ptp(objective.compute_quantiles(ONE_SD_SCORES)[element]) / 2
        if not (best.has_moving_jump and detect_hard_edges(objective.points[[element]], spread).any()):
            return error
        # The true action may be at the edge. Sampling error then moves it only inward, which resamples do not undo.
        excess = sums - sums[0]
        is_tied = excess.mean(axis=1) <= 2 * excess.std(axis=1, ddof=1) / np.sqrt(replicate_count)
        return max(error, np.abs(actions - best.action)[is_tied].max(initial=0) / 2)


def detect_hard_edges(sorted_draws: Array, spread: Array | float) -> Array:
    """Return whether the density of ``sorted_draws`` (series, draw) drops to 0 at each end, as (end, series)."""
    rank = int(EDGE_FRACTION * sorted_draws.shape[1])
    return EDGE_DISTANCE * spread > np.abs(sorted_draws[:, [rank, -1 - rank]] - sorted_draws[:, [0, -1]]).T


def bootstrap_minimiser(actions: Array, block_losses: Array) -> float:
    """Return the standard error of ``actions[0]``, the minimiser of the sum of ``block_losses`` (action, block)."""
    replicate_count, distances = block_losses.shape[1], np.abs(actions - actions[0])
    order = np.argsort(distances, kind="stable")  # ties go to the nearest action
    order = order[np.isfinite(block_losses[order]).all(axis=1)]
    resampled_losses = (block_losses[order] - block_losses[0]) @ _draw_resample_counts(replicate_count)
    shifts = np.sort(distances[order][resampled_losses.argmin(axis=0)])
    # Among integers, or at a bound, two standard deviations can cover less than they do for a normal distribution.
    error = max(np.sqrt(np.mean(shifts**2)), shifts[int(COVERAGE * RESAMPLE_COUNT) - 1] / 2)
    return float(
        error * np.sqrt(replicate_count / (replicate_count - 1)) * compute_small_sample_factor(replicate_count)
    )


@cache
def _draw_resample_counts(replicate_count: int) -> Array:
    """Return how often each block occurs in each resample, as (block, resample). A fixed seed makes it reproducible."""
    probabilities = np.full(replicate_count, 1 / replicate_count)
    return np.random.default_rng(0).multinomial(replicate_count, probabilities, RESAMPLE_COUNT).T.astype(float)
