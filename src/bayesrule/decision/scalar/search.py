"""Global minimisation of expected loss over a scalar action, for a batch of elements at once.

Tracing the loss divides the actions into smooth segments. A grid search (``scan``) brackets the local minima in each
segment, each bracket is refined, and the lowest result is validated. Bounded integers are enumerated instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import (
    INFINITE_LOSS_MESSAGE,
    UNDEFINED_LOSS_MESSAGE,
    explain_negative_infinity,
    raise_if_any,
)
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.block_sums import MIN_BLOCKED_DRAWS
from bayesrule.decision.losses.objectives import Objective, SumObjective
from bayesrule.decision.scalar.candidates import Candidates, rank_within_groups, select_lowest
from bayesrule.decision.scalar.minimum_validation import validate_minimum
from bayesrule.decision.scalar.piecewise_sums import minimise_piecewise_sum
from bayesrule.decision.scalar.scan import Scan
from bayesrule.numerics.optimize.brackets import BEST, NOISE_MARGIN, Brackets, refine_minimum_brackets
from bayesrule.numerics.quadrature.adaptive import Integrals
from bayesrule.numerics.records import Records

# At most this many of an element's local minima are refined.
MAX_REFINED_MINIMA = 64
# This many of the lowest are kept, as alternatives for the bootstrap.
RUNNER_UP_COUNT = 6
# The best action is replaced by a support point within SNAP_DISTANCE scales, if the relative cost is under SNAP_COST.
SNAP_DISTANCE = 1e-5
SNAP_COST = 1e-10
# An action over this many spreads from the median is assumed not to be in the units of theta.
MAX_SAME_UNIT_SPREADS = 100
# Where steps exceeded the tracer's limit, they are traced again at these relative offsets from the best action.
RETRACE_OFFSETS = np.outer([-1, 1], 4.0 ** -np.arange(12)).ravel()
# Up to this many bounded integers are enumerated, in about a second per element.
MAX_ENUMERATED_INTEGERS = 20_000
# The limit for a loss that accepts only integers, which cannot be searched in any other way.
MAX_TABLE_ENTRIES = 1_000_000


@dataclass(frozen=True, eq=False)
class Minimum(Records):
    """The best ``action`` of each element, and its expected loss ``value``."""

    action: Array
    value: Array
    # (element, RUNNER_UP_COUNT): the actions of the lowest local minima.
    runner_ups: Array
    # The length scale of the expected loss near the action.
    scale: Array
    # Whether the action is the only local minimum, and is interior to a segment in which the loss is continuous.
    is_regular: Array
    # Whether the loss has a jump that moves with theta.
    has_moving_jump: Array


@dataclass(frozen=True, eq=False)
class _RefinedMinima(Records):
    """``is_on_edge`` marks an action at the end of a segment. ``width`` is that of its initial bracket."""

    element: Array
    action: Array
    value: Array
    noise: Array
    is_on_edge: Array
    width: Array


@dataclass(frozen=True, eq=False)
class Search:
    """A vectorised ``loss``, and whether to evaluate every feasible action."""

    loss: Loss
    is_exhaustive: bool

    @classmethod
    def from_loss(cls, loss: Loss, examples: Array, bounds: ActionBounds) -> Search:
        """Vectorise ``loss`` by testing it on ``examples``, a few values of the first element's estimand."""
        action_count = (bounds.high - bounds.low).max() + 1 if bounds.is_integer else np.inf
        is_exhaustive = action_count <= MAX_ENUMERATED_INTEGERS and not loss.convex
        actions = np.roll(examples.ravel(), 2)
        if np.isfinite(action_count):  # an integer overflow would show at the bounds
            actions = np.concatenate([bounds.low[:1], bounds.high[:1], actions])
        vectorised = loss.vectorise_function(
            examples, bounds.take(slice(1)).project_actions(actions[None]), integers=is_exhaustive
        )
        if vectorised.needs_integers and action_count > MAX_TABLE_ENTRIES:
            raise ValueError(
                "The loss takes only integer actions, so each must be tried. Pass integer=True, and bounds that "
                f"allow at most {MAX_TABLE_ENTRIES:,}."
            )
        return cls(vectorised, is_exhaustive or vectorised.needs_integers)

    # The trial actions reach 1e15 spreads, where losses overflow and differences of infinite values are NaN.
    @np.errstate(over="ignore", invalid="ignore")
    def find_minimum(self, objective: Objective, bounds: ActionBounds) -> Minimum:
        """Return each element's global minimum within ``bounds``, or raise ``NoBayesActionError``."""
        return (_enumerate_integers if self.is_exhaustive else _search_segments)(objective, bounds)


def _search_segments(objective: Objective, bounds: ActionBounds) -> Minimum:
    scan = Scan(objective, bounds)
    minima = _refine_minima(scan)
    if scan.breakpoints.exceeds_step_limit.any() and len(scan.breakpoints.fixed):
        best_action = _select_best(minima, scan.centre).action[:, None]
        radius = np.maximum(scan.spread[:, None], np.abs(best_action - scan.centre[:, None]))
        is_near = (scan.grid[:, 1:] >= best_action - radius) & (scan.grid[:, :-1] <= best_action + radius)
        if (scan.breakpoints.exceeds_step_limit & is_near).any():
            logger.debug("Scanning again near the best action: the loss has more steps there than were traced")
            scan = Scan(objective, bounds, best_action + radius * RETRACE_OFFSETS)
            minima = _refine_minima(scan)
    preferred = scan.centre.copy()
    if isinstance(objective, SumObjective) and len(nonsmooth := np.flatnonzero(scan.is_nonsmooth)):
        logger.debug("Branch and bound for %d elements: each term of their sums has breakpoints", len(nonsmooth))
        lowest = [minimise_piecewise_sum(objective, scan, int(element)) for element in nonsmooth]
        preferred[nonsmooth] = [candidates.action[-1] for candidates in lowest]
        extra = Candidates.concatenate(lowest).sort_feasible(bounds)
        value, noise = scan.compute_values(extra.element, extra.action)
        is_on_edge = extra.starts_segment != extra.ends_segment
        extra_minima = _RefinedMinima(extra.element, extra.action, value, noise, is_on_edge, scan.spread[extra.element])
        minima = _RefinedMinima.concatenate([minima, extra_minima])

    best = _select_best(minima, preferred)
    has_other_units = np.abs(best.action - scan.centre) > MAX_SAME_UNIT_SPREADS * scan.spread
    width = np.where(best.width > 0, best.width, scan.spread)
    scale = np.where(has_other_units, width, np.minimum(scan.spread, width))
    action, value = _snap_to_support(scan, best, scale)
    _validate_finite(value, bounds)
    validate_minimum(scan, action, value + NOISE_MARGIN * best.noise, scale)

    counts = np.bincount(minima.element)
    ranked = minima.action[np.lexsort((minima.value, minima.element))]
    ranks = np.minimum(np.arange(RUNNER_UP_COUNT), counts[:, None] - 1)
    runner_ups = ranked[(np.cumsum(counts) - counts)[:, None] + ranks]
    is_regular = (counts == 1) & ~best.is_on_edge & ~scan.is_nonsmooth & (not bounds.is_integer)
    return Minimum(action, value, runner_ups, scale, is_regular, scan.breakpoints.has_moving_jump)


def _refine_minima(scan: Scan) -> _RefinedMinima:
    """Shrink the brackets of the scan's lowest local minima to the objective's tolerance."""
    candidates, objective = scan.candidates, scan.objective
    # The local minima of a long nonsmooth sum are noise, and branch and bound finds its global minimum.
    is_long_sum = isinstance(objective, SumObjective) and objective.point_count >= MIN_BLOCKED_DRAWS
    element = candidates.element[scan.minima.first]
    max_count = np.where(scan.is_nonsmooth[element] & is_long_sum, RUNNER_UP_COUNT, MAX_REFINED_MINIMA)
    minima = scan.minima[select_lowest(element, max_count, scan.values[scan.minima.first])]
    element = candidates.element[minima.first]

    # In a run of ties, start from the candidate that is off the breakpoints and nearest to the centre.
    lengths = minima.last - minima.first + 1
    run = np.arange(len(minima)).repeat(lengths)
    member = minima.first[run] + rank_within_groups(run)
    distance = np.abs(candidates.action[member] - scan.centre[element[run]])
    start = member[select_lowest(run, 1, candidates.is_on_breakpoint[member], distance)]
    triples = np.column_stack([minima.left, start, minima.right])
    brackets = Brackets(candidates.action[triples], scan.values[triples], scan.noise[start])
    evaluator: Callable[[Array, Array], Integrals] = objective.compute_expected_loss
    if not scan.is_nonsmooth.any():
        evaluator = objective.select_evaluator(element, candidates.action[start], scan.values[start])

    def evaluate_actions(rows: Array, actions: Array) -> tuple[Array, Array]:
        result = evaluator(element[rows].repeat(actions.shape[1]), actions.ravel())
        values = np.where(np.isnan(result.value), np.inf, result.value)
        return values.reshape(actions.shape), result.error.reshape(actions.shape)

    # A segment with equal values at both ends and between them is constant, and needs no refinement.
    is_constant = (minima.left == minima.first) & (minima.right == minima.last) & (lengths > 2)
    initial = replace(brackets, x=np.where(is_constant[:, None], brackets.x[:, [BEST]], brackets.x))
    refined = refine_minimum_brackets(
        evaluate_actions, initial, scan.spread[element], objective.tolerance, scan.bounds.is_integer
    )
    action, value = refined.x[:, BEST], refined.f[:, BEST]
    if isinstance(objective, SumObjective) and scan.is_nonsmooth.any():  # steps can fit a polynomial by coincidence
        value = scan.compute_values(element, action)[0]
    starts_on_edge = candidates.is_on_breakpoint[start] | (start == minima.left) | (start == minima.right)
    is_on_edge = starts_on_edge & (action == candidates.action[start])
    return _RefinedMinima(element, action, value, refined.noise, is_on_edge, brackets.width)


def _select_best(minima: _RefinedMinima, preferred: Array) -> _RefinedMinima:
    """Return each element's lowest minimum. Ties go to an interior one, and then to the nearest to ``preferred``."""
    lowest = minima[select_lowest(minima.element, 1, minima.value)]
    is_higher = minima.value > (lowest.value + NOISE_MARGIN * lowest.noise)[minima.element]
    distance = np.abs(minima.action - preferred[minima.element])
    return minima[select_lowest(minima.element, 1, is_higher, minima.is_on_edge, distance)]


def _snap_to_support(scan: Scan, best: _RefinedMinima, scale: Array) -> tuple[Array, Array]:
    """Return each action and its value, moved to the nearest point of a sum if a kink puts the minimum there."""
    if not (isinstance(scan.objective, SumObjective) and scan.breakpoints.tape.is_nonsmooth):
        return best.action, best.value
    point = scan.bounds.project_actions(scan.objective.find_nearest_points(best.element, best.action)[:, None])[:, 0]
    value = scan.compute_values(best.element, point)[0]
    # A near point is accepted if it ties. A more distant one must be lower.
    is_near = np.abs(point - best.action) < SNAP_DISTANCE * scale
    rounding = NOISE_MARGIN * best.noise
    is_accepted = value <= best.value + np.where(is_near, SNAP_COST * np.abs(best.value) + rounding, -rounding)
    return np.where(is_accepted, point, best.action), np.where(is_accepted, value, best.value)


def _enumerate_integers(objective: Objective, bounds: ActionBounds) -> Minimum:
    """Evaluate every integer within ``bounds``. Ties go to the smallest."""
    element_count = objective.element_count
    logger.debug("Enumerating the actions of %d elements: they are bounded integers", element_count)
    ranked, value = np.empty((element_count, RUNNER_UP_COUNT)), np.empty(element_count)
    for element in range(element_count):
        actions = np.arange(bounds.low[element], bounds.high[element] + 1)
        values = objective.compute_expected_loss(np.full(len(actions), element), actions).value
        ranked[element] = np.resize(actions[np.argsort(values, kind="stable")], RUNNER_UP_COUNT)  # NaN sorts last
        value[element] = np.nanmin(values) if np.isfinite(values).any() else values.min()
    raise_if_any(np.isnan(value), UNDEFINED_LOSS_MESSAGE)
    _validate_finite(value, bounds)
    all_false = np.zeros(element_count, dtype=bool)
    return Minimum(ranked[:, 0], value, ranked, np.ones(element_count), is_regular=all_false, has_moving_jump=all_false)


def _validate_finite(value: Array, bounds: ActionBounds) -> None:
    raise_if_any(value == -np.inf, explain_negative_infinity(bounds))
    raise_if_any(~np.isfinite(value), INFINITE_LOSS_MESSAGE)
