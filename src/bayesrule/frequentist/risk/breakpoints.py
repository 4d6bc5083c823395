"""Find the breakpoints of a rule for a normal mean, and of its loss, by tracing comparisons over a wide grid.

A rule that cannot be traced is scanned for a nonzero second difference instead.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.rules.base import attach_tape
from bayesrule.frequentist.rules.calling import VectorisedRule
from bayesrule.numerics.chunking import select_probe_indices
from bayesrule.numerics.tracing.breakpoints import find_traced_breakpoints
from bayesrule.numerics.tracing.traced_array import Tape, get_tape, strip_trace

# Distances and steps are in standard errors. Beyond this distance from zero, float64 does not resolve the noise.
MAX_DISTANCE = 1e12
# A comparison is found if its outcome differs between two of these distances from zero.
TRACED_DISTANCES = np.geomspace(0.5, MAX_DISTANCE, 25)
# An untraceable rule is scanned with this documented step, near zero and across a prior.
SCAN_STEP, MAX_SCAN_STEPS = 0.5, 2**19
SCANNED_DISTANCES = np.concatenate([np.arange(SCAN_STEP / 2, 5000, SCAN_STEP), np.geomspace(5000, MAX_DISTANCE, 2000)])
# Two actions are equal within this fraction of the statistic's magnitude plus its standard error.
RELATIVE_TOLERANCE = 1e-9
# The loss is traced at a theta this far from the statistic. With no offset, an action and theta could differ only by
# rounding.
THETA_OFFSET = 0.37
# A function with more breakpoints than this, such as a floor, has them everywhere, so a subset represents them.
MAX_BREAKPOINTS = 32
# A rule may raise these for extreme data.
DOMAIN_ERRORS = (ValueError, IndexError)


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the user's rules get extreme data
def find_rule_breakpoints(
    rules: list[VectorisedRule], evaluator: LossEvaluator, low: float = -np.inf, high: float = np.inf
) -> Array:
    """Return the sorted breakpoints of ``rules`` between the values ``low`` and ``high`` of the statistic.

    They are the thresholds of the rules and of their losses, the points where an action equals the estimand, and the
    points where an untraceable rule becomes nonlinear.
    """
    standard_error = evaluator.experiment.compute_standard_errors(np.zeros(1)).item()
    range_grid = np.empty(0)
    if np.isfinite(high - low):
        range_grid = np.linspace(low, high, min(int((high - low) / standard_error / SCAN_STEP), MAX_SCAN_STEPS))

    def build_grid(distances: Array, extra_points: Array) -> Array:
        points = np.union1d(standard_error * np.concatenate([-distances, distances]), extra_points)
        return points[(points >= low) & (points <= high)]

    def evaluate_loss(rule: VectorisedRule, x: Array) -> Array:
        return evaluator(evaluator.compute_estimand(x + THETA_OFFSET * standard_error), attach_tape(x, rule(x)))

    def is_nonlinear(rule: VectorisedRule, x: Array) -> Array:
        points = strip_trace(x)
        second_difference = rule(points) - (rule(points - standard_error) + rule(points + standard_error)) / 2
        magnitude = np.abs(second_difference).reshape(*x.shape, -1).sum(axis=-1)
        return attach_tape(x, magnitude) > RELATIVE_TOLERANCE * (standard_error + np.abs(points))

    traced_grid = build_grid(TRACED_DISTANCES, thin_values(range_grid, 2))
    breakpoints = []
    for rule in rules:
        thresholds = _find_thresholds(partial(evaluate_loss, rule), traced_grid, standard_error)
        breakpoints.append(thresholds)
        branch_points = np.concatenate([traced_grid, (thresholds[1:] + thresholds[:-1]) / 2])
        if _is_untraceable(rule, branch_points[None]):
            logger.debug("breakpoints: scanning the rule's second differences, because it cannot be traced")
            scan_grid = build_grid(SCANNED_DISTANCES, range_grid)
            breakpoints.append(_find_thresholds(partial(is_nonlinear, rule), scan_grid, standard_error))
    return np.unique(np.concatenate(breakpoints))


def thin_values(values: Array, max_count: int) -> Array:
    """Return at most ``max_count`` evenly spaced rows of ``values``."""
    return values if len(values) <= max_count else values[select_probe_indices(len(values), max_count)]


def _is_untraceable(rule: VectorisedRule, x: Array) -> bool:
    tape = Tape(x.shape)
    try:
        return get_tape(rule(tape.trace_array(x))) is None or tape.is_untraceable
    except DOMAIN_ERRORS:
        return True


def _find_thresholds(function: Callable[[Array], Array], grid: Array, standard_error: float) -> Array:
    """Return the points, at most one per standard error, where a comparison in ``function`` changes its outcome.

    While ``function`` raises one of ``DOMAIN_ERRORS``, the range of ``grid`` is divided by 10.
    """
    while len(grid) > 1:
        try:
            points = find_traced_breakpoints(
                lambda x, _: function(x), grid[None], np.array([standard_error])
            ).breakpoints.location
            _, distinct = np.unique(np.floor(points / standard_error), return_index=True)
            return thin_values(points[distinct], MAX_BREAKPOINTS)
        except DOMAIN_ERRORS:
            grid = grid[np.abs(grid) < np.abs(grid).max() / 10]
    return np.empty(0)
