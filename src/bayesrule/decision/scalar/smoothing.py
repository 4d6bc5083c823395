"""The Bayes action under a smooth quantile function fitted to the draws, for a loss whose jump moves with theta.

The sample average of such a loss is a step function. Its minimiser follows random clusters of draws, and converges
only at the cube-root rate. The minimiser under a smooth fit converges faster, where the fit is valid.
"""

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import NoBayesActionError
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.objectives import Objective, SumObjective
from bayesrule.decision.scalar.action_error import EDGE_DISTANCE, ONE_SD_SCORES, bootstrap_minimiser, detect_hard_edges
from bayesrule.decision.scalar.breakpoints import find_loss_breakpoints
from bayesrule.decision.scalar.candidates import rank_within_groups
from bayesrule.decision.scalar.search import Minimum, Search
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature.adaptive import EPS, Integrals
from bayesrule.numerics.quantile_fit import MIN_FIT_DRAWS, QuantileFits, fit_quantile_functions
from bayesrule.numerics.tracing.breakpoints import BreakpointSearchResult, find_traced_breakpoints

# A jump is sought between actions at these offsets from the centre of the draws, in standard deviations.
PROBE_OFFSETS = np.array([-1e6, -30, -2, 0, 2, 30, 1e6])
# Draws are stored to six digits or more, so values within this relative distance may tie through storage alone.
STORAGE_PRECISION = 1.5e-5
# A spacing of over this many standard deviations counts as discreteness, whatever its cause.
MAX_STORAGE_SPACING = 5e-4
# This many tied pairs are tolerated as coincidence.
MAX_RANDOM_TIES = 3
# A value is a point mass if its count exceeds this multiple of the 99th percentile of all values' counts.
POINT_MASS_RATIO = 4

# A Gauss-Legendre rule is applied between these fractions of a fit's largest normal score, and between breakpoints.
PANEL_EDGES = np.linspace(-1, 1, 13)
GAUSS_NODES, GAUSS_WEIGHTS = leggauss(3)
# A floor is traced through this many steps on each side of the median. With more, the element is not smoothed.
MAX_STEPS = 32
# The approximate number of quadrature nodes of one pair of an element and an action.
NODES_PER_PAIR = 64
# Expected losses tie within this fraction of the loss's variation, which resolves the action far below its error.
TIE_TOLERANCE = 1e-9

# No smooth fit shows a hard edge of the density. So the loss may have no breakpoint among the EDGE_DRAWS most extreme
# draws, or within EDGE_DISTANCE of the extreme, for actions within NEARBY_DISTANCE scales of the best.
EDGE_DRAWS = 3
NEARBY_DISTANCE = 0.01
# The bootstrap tries actions at these multiples of a step. MAX_RESCALINGS of that step span any units.
BOOTSTRAP_OFFSETS = 0.3 * 1.35 ** np.arange(20)
MAX_RESCALINGS = 4


class SmoothedObjective(Objective):
    """The expected loss under ``fits``. They are smooth enough for a fixed quadrature rule between breakpoints."""

    # Even 1e8 draws would leave the action a larger Monte Carlo error than this.
    tolerance = 1e-4

    def __init__(self, fits: QuantileFits, loss: Loss) -> None:
        self.fits, self.loss, self.element_count = fits, loss, len(fits)
        self.support = (fits.extremes[:, 0], fits.extremes[:, 1])
        self.spread = np.diff(self.compute_quantiles(ONE_SD_SCORES))[:, 0] / 2
        self.grid = np.column_stack([self.support[0], self.compute_quantiles(np.zeros(1)), self.support[1]])

    def compute_quantiles(self, normal_scores: Array) -> Array:
        return self.fits.compute_quantiles(np.arange(self.element_count), normal_scores[None])

    def trace_theta(self, element: Array, action: Array) -> BreakpointSearchResult:
        """Locate the breakpoints in theta of the loss of each pair of ``element`` and ``action``."""
        return find_traced_breakpoints(
            lambda theta, row: self.compute_losses(theta, action[row, None], element[row]),
            self.grid[element],
            self.spread[element],
            MAX_STEPS,
        )

    def _evaluate_rule(self, element: Array, action: Array) -> tuple[Array, Array, Array]:
        """Return the normal scores, the masses and the losses of each pair's quadrature rule, as (pair, node)."""
        breakpoints, max_score = self.trace_theta(element, action).breakpoints, self.fits.max_score[element, None]
        rank = rank_within_groups(breakpoints.row)
        cuts = np.zeros((len(element), rank.max(initial=-1) + 1))  # the padding coincides with a panel edge
        cuts[breakpoints.row, rank] = self.fits.compute_normal_scores(element[breakpoints.row], breakpoints.location)
        edges = np.sort(np.hstack([max_score * PANEL_EDGES, cuts]))

        # The axes are (pair, Gauss node, panel).
        scores = edges[:, None, :-1] + np.diff(edges)[:, None] * ((GAUSS_NODES[:, None] + 1) / 2)
        masses = GAUSS_WEIGHTS[:, None] * np.exp(-(scores**2) / 2)
        masses *= (np.diff(special.ndtr(edges)) / masses.sum(axis=1))[:, None]
        scores = scores.reshape(len(element), -1)
        # The mass beyond the fit is placed at the extreme draws.
        theta = np.hstack([self.fits.compute_quantiles(element, scores), self.fits.extremes[element]])
        masses = np.hstack([masses.reshape(len(element), -1), special.ndtr(-max_score).repeat(2, axis=1)])
        losses = np.where(masses > 0, self.compute_losses(theta, action[:, None], element), 0.0)
        return np.hstack([scores, -max_score, max_score]), masses, losses

    def compute_expected_loss(self, element: Array, action: Array) -> Integrals:
        value, variation = np.empty((2, len(element)))
        for rows in slice_chunks(len(element), NODES_PER_PAIR):
            _, masses, losses = self._evaluate_rule(element[rows], action[rows])
            value[rows] = np.vecdot(masses, losses)
            variation[rows] = np.vecdot(masses, np.abs(losses - value[rows, None]))
        return Integrals(value, 8 * EPS * np.abs(value) + TIE_TOLERANCE * variation)

    def compute_block_losses(self, element: Array, actions: Array) -> Array:
        """Return the expected loss as (element, action, block), under each fit tilted toward one block of its draws."""
        pair_element = element.repeat(actions.shape[1])
        scores, masses, losses = self._evaluate_rule(pair_element, actions.ravel())
        value = np.vecdot(masses, losses)[:, None]
        basis = legvander(scores / self.fits.max_score[pair_element, None], self.fits.tilts.shape[2] - 1)
        moments = np.einsum("pn,pnt->pt", masses * (losses - value), basis).reshape(*actions.shape, -1)
        return value.reshape(*actions.shape, 1) + moments @ self.fits.tilts[element].mT


def minimise_smoothed_loss(
    draws: Array, sorted_draws: Array, float_loss: Loss, search: Search, bounds: ActionBounds
) -> tuple[Array, Array]:
    """Return each element's action and its standard error, or NaN where smoothing is needless or could mislead.

    ``draws`` and ``sorted_draws`` are (element, draw). ``float_loss`` is ``search.loss``, passed floats if it can be.
    """
    action, error = np.full((2, len(draws)), np.nan)
    if float_loss.convex or float_loss.needs_integers or draws.shape[1] < MIN_FIT_DRAWS:
        return action, error
    with_jumps = np.flatnonzero(_has_moving_jump(sorted_draws, float_loss, bounds))
    element = with_jumps[[not has_point_masses(draws[row], sorted_draws[row]) for row in with_jumps]]
    if not len(element):
        return action, error
    fits = fit_quantile_functions(draws[element], sorted_draws[element])
    element = element[fits.is_accepted]
    logger.debug(
        "Smoothing %d of %d elements whose loss has a moving jump: the others have point masses or fit poorly",
        len(element),
        len(with_jumps),
    )
    if not len(element):
        return action, error
    objective, bounds = SmoothedObjective(fits[fits.is_accepted], search.loss.take(element)), bounds.take(element)
    try:
        minimum = search.find_minimum(objective, bounds)
    except NoBayesActionError as failure:  # only the draws themselves can show that there is no Bayes action
        logger.debug("Smoothing abandoned: %s", failure)
        return action, error
    is_valid = _has_interior_breakpoints(objective, sorted_draws[element], bounds, minimum)
    action[element[is_valid]] = minimum.action[is_valid]
    error[element] = _compute_bootstrap_error(objective, bounds, minimum, draws.shape[1])
    return action, error


def _has_moving_jump(sorted_draws: Array, loss: Loss, bounds: ActionBounds) -> Array:
    """Return whether each element's loss has a jump that moves with theta, from a trace at two quantiles."""
    nodes = sorted_draws[:, (special.ndtr(ONE_SD_SCORES) * sorted_draws.shape[1]).astype(int)]
    spread = np.diff(nodes) / 2
    grid = np.clip(nodes[:, :1] + spread * (1 + PROBE_OFFSETS), bounds.low[:, None], bounds.high[:, None])
    objective = SumObjective(nodes, None, loss)
    return find_loss_breakpoints(objective, np.arange(len(nodes)), nodes, grid, spread[:, 0], 2).has_moving_jump


def has_point_masses(draws: Array, sorted_draws: Array) -> bool:
    """Return whether ``draws`` (draw,) repeat values more often than their storage precision explains.

    Consecutive repeats, as after Metropolis rejections, count once.
    """
    if (sorted_draws == np.rint(sorted_draws)).all():
        return True
    if (sorted_draws[1:] != sorted_draws[:-1]).all():
        return False
    is_sorted = (draws == sorted_draws).all() or (draws == sorted_draws[::-1]).all()
    visits = sorted_draws if is_sorted else np.sort(draws[np.append(True, draws[1:] != draws[:-1])])
    spread = np.ptp(np.quantile(sorted_draws, special.ndtr(ONE_SD_SCORES))) / 2
    spacing = np.minimum(STORAGE_PRECISION * np.abs(visits), MAX_STORAGE_SPACING * spread)
    tie_stops = np.searchsorted(visits, visits, "right")
    tied_pairs = np.sum(tie_stops - np.arange(1, len(visits) + 1))
    # Rounding makes two values equal half as often as it puts them one spacing apart.
    adjacent_pairs = np.sum(np.searchsorted(visits, visits + spacing, "right") - tie_stops)
    counts = np.unique_counts(visits).counts
    has_frequent_value = counts.max() > POINT_MASS_RATIO * np.quantile(counts, 0.99, method="lower")
    return bool(tied_pairs > adjacent_pairs + MAX_RANDOM_TIES or has_frequent_value)


def _has_interior_breakpoints(
    objective: SmoothedObjective, sorted_draws: Array, bounds: ActionBounds, minimum: Minimum
) -> Array:
    """Return whether each element's loss, near its best action, has breakpoints in theta and none near the extremes."""
    step = np.maximum(NEARBY_DISTANCE * minimum.scale, bounds.is_integer)
    actions = bounds.project_actions(minimum.action[:, None] + step[:, None] * [-1, 0, 1])
    pair_element = np.arange(objective.element_count).repeat(actions.shape[1])
    trace = objective.trace_theta(pair_element, actions.ravel())
    # A hard edge distorts the fit for a standard deviation.
    margins = np.where(detect_hard_edges(sorted_draws, objective.spread), 1, EDGE_DISTANCE) * objective.spread
    low = np.maximum(sorted_draws[:, 0] + margins[0], sorted_draws[:, EDGE_DRAWS - 1])
    high = np.minimum(sorted_draws[:, -1] - margins[1], sorted_draws[:, -EDGE_DRAWS])
    element, theta = pair_element[trace.breakpoints.row], trace.breakpoints.location
    near_extremes = element[(theta < low[element]) | (theta > high[element])]
    invalid = np.append(near_extremes, pair_element[trace.exceeds_step_limit.any(axis=1)])
    return np.isin(np.arange(objective.element_count), np.setdiff1d(element, invalid))


def _compute_bootstrap_error(
    objective: SmoothedObjective, bounds: ActionBounds, minimum: Minimum, draw_count: int
) -> Array:
    """Return each action's standard error, by a block bootstrap on a grid that is rescaled until it resolves that."""
    step = np.maximum(minimum.scale / np.sqrt(draw_count), bounds.is_integer)
    error, pending = np.empty(objective.element_count), np.arange(objective.element_count)
    for _ in range(MAX_RESCALINGS):
        nearby = minimum.action[:, None] + step[:, None] * np.concatenate([[0], -BOOTSTRAP_OFFSETS, BOOTSTRAP_OFFSETS])
        actions = bounds.project_actions(np.hstack([nearby, minimum.runner_ups]))
        for rows in slice_chunks(len(pending), NODES_PER_PAIR * actions.shape[1]):
            element = pending[rows]
            block_losses = objective.compute_block_losses(element, actions[element])
            error[element] = list(map(bootstrap_minimiser, actions[element], block_losses, strict=True))
        is_too_narrow = error > BOOTSTRAP_OFFSETS[-1] / 4 * step
        is_too_coarse = (error < step) & (not bounds.is_integer)
        pending = pending[(is_too_narrow | is_too_coarse)[pending]]
        step = np.maximum(error / BOOTSTRAP_OFFSETS[len(BOOTSTRAP_OFFSETS) // 2], step / BOOTSTRAP_OFFSETS[-1])
        step = np.maximum(step, bounds.is_integer)
    return error
