"""Find the actions at which a loss has a jump, a kink or a pole, by tracing its comparisons."""

from dataclasses import dataclass, replace

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.losses.objectives import Objective
from bayesrule.decision.scalar.candidates import rank_within_groups
from bayesrule.numerics.quadrature.adaptive import EPS
from bayesrule.numerics.tracing.breakpoints import (
    MAX_STEPS_PER_CELL,
    BreakpointBrackets,
    BreakpointSearchResult,
    find_traced_breakpoints,
)
from bayesrule.numerics.tracing.traced_array import Tape

# A breakpoint is a jump if the loss changes more across it than over this multiple of its width, on either side.
JUMP_TEST_WIDTHS = 1000
# Each breakpoint in theta costs two more traces, and few losses have more than this.
MAX_THETA_BREAKPOINTS = 16


@dataclass(frozen=True, eq=False)
class LossBreakpoints:
    """The breakpoints of the loss in the action, at a few values of theta. The ``row`` of each is an element."""

    # Those that are the same at several values of theta, as for a fee. The expected loss has them too.
    fixed: BreakpointBrackets
    # Those that depend on theta, as at theta == action. A continuous distribution smooths them.
    moving: BreakpointBrackets
    # (element,): whether a moving breakpoint is a jump.
    has_moving_jump: Array
    # (element,): whether the loss is convex on the grid of actions.
    is_convex: Array
    # (element, grid cell): whether a floor or a remainder has too many steps in the cell to locate them.
    exceeds_step_limit: Array
    # Whether the loss has, or may have, a threshold in theta alone.
    has_theta_threshold: bool
    # The trace of the loss on the grid, which says what kinds of operation it uses.
    tape: Tape


def trace_actions(
    objective: Objective, element: Array, theta: Array, grid: Array, spread: Array, max_steps: int = MAX_STEPS_PER_CELL
) -> BreakpointSearchResult:
    """Locate breakpoints between the actions of ``grid`` (row, action). The other arrays are (row,)."""
    return find_traced_breakpoints(
        lambda action, row: objective.compute_losses(theta[row, None], action, element[row]), grid, spread, max_steps
    )


def compute_jump_sizes(objective: Objective, element: Array, theta: Array, breakpoints: BreakpointBrackets) -> Array:
    """Return the change in the loss across each breakpoint, or 0 if it is continuous. Arrays are (breakpoint,)."""
    below, above = breakpoints.below, breakpoints.above
    distance = JUMP_TEST_WIDTHS * (above - below)
    actions = np.column_stack([below - distance, below, above, above + distance])
    values = objective.compute_losses(theta[:, None], actions, element) if len(breakpoints) else actions
    before, across, after = np.diff(values).T
    rounding = 16 * EPS * np.abs(values).max(axis=1, initial=0, where=np.isfinite(values))
    return np.where(np.abs(across) > np.fmin(np.abs(before), np.abs(after)) + rounding, across, 0.0)


def find_loss_breakpoints(
    objective: Objective, element: Array, nodes: Array, grid: Array, spread: Array, max_steps: int = MAX_STEPS_PER_CELL
) -> LossBreakpoints:
    """Trace the loss at the values of theta in ``nodes`` (element, node), and classify its breakpoints.

    ``element`` and ``spread`` are (element,), and ``grid`` has sorted actions (element, action).
    """
    element_count, node_count = nodes.shape
    node_rows, theta = np.arange(element_count).repeat(node_count), nodes.ravel()
    trace = trace_actions(objective, element[node_rows], theta, grid[node_rows], spread[node_rows], max_steps)
    breakpoints = trace.breakpoints[np.lexsort((trace.breakpoints.location, node_rows[trace.breakpoints.row]))]
    node, row, tape = breakpoints.row, node_rows[breakpoints.row], trace.tape

    # Breakpoints that overlap form a cluster, which is fixed if it comes from several nodes.
    by_element = replace(breakpoints, row=element[row])
    firsts = by_element.find_run_starts()
    clusters = by_element.merge_runs(firsts)
    is_fixed = (np.minimum.reduceat(node, firsts) != np.maximum.reduceat(node, firsts)) & (
        tape.is_nonsmooth or tape.is_singular
    )

    # The nodes of a discrete distribution may coincide, so a cluster that seems fixed may still move with theta.
    may_move = np.minimum.reduceat(theta[node], firsts) == np.maximum.reduceat(theta[node], firsts)
    is_tested = may_move.repeat(np.diff(firsts, append=len(node))) & tape.is_nonsmooth
    jump_sizes = compute_jump_sizes(objective, element[row[is_tested]], theta[node[is_tested]], breakpoints[is_tested])
    return LossBreakpoints(
        fixed=clusters[is_fixed],
        moving=clusters[~is_fixed],
        has_moving_jump=np.bincount(row[is_tested], jump_sizes != 0, element_count) > 0,
        is_convex=_is_convex(grid[node_rows], trace.values).reshape(nodes.shape).all(axis=1),
        exceeds_step_limit=trace.exceeds_step_limit.reshape(*nodes.shape, -1).any(axis=1),
        has_theta_threshold=_has_theta_threshold(tape, nodes),
        tape=tape,
    )


def _has_theta_threshold(tape: Tape, nodes: Array) -> bool:
    """Return whether a comparison is independent of the action. After an ``if``, an untaken branch may hold one."""
    signs = [record for record in tape.signs if np.shape(record) == tape.shape]
    if not tape.is_untraceable and (np.ptp(nodes, axis=1) > 0).all():
        # A comparison that is independent of theta too involves only args, such as a price.
        signs = [record for record in signs if np.ptp(record.reshape(len(nodes), -1), axis=1).any()]
    steps = [record for record in tape.steps + tape.signs_after_steps if np.shape(record) == tape.shape]
    return (
        tape.is_nonsmooth and any((record[:, :-1] == record[:, 1:]).all() for record in signs + steps)
    ) or tape.has_branches


def find_branch_nodes(objective: Objective, nodes: Array, action: Array, spread: Array) -> Array:
    """Return values of theta (element, node) on both sides of each breakpoint in theta between ``nodes``.

    A rare event may have a separate optimal action. And an ``if`` on theta may guard a comparison of the action, which
    is traced only at a theta that takes that branch. ``action`` and ``spread`` are (element,).
    """
    trace = find_traced_breakpoints(
        lambda theta, row: objective.compute_losses(theta, action[row, None], row), nodes, spread, 1
    )
    breakpoints = trace.breakpoints[rank_within_groups(trace.breakpoints.row) < MAX_THETA_BREAKPOINTS]
    rank = rank_within_groups(breakpoints.row)
    # Shorter rows are padded with distinct quantiles, since a breakpoint at two equal nodes would seem fixed.
    node_count = 2 * (rank.max(initial=-1) + 1)
    sides = objective.compute_quantiles(np.linspace(-1.1, 1.2, node_count)).reshape(len(nodes), node_count // 2, 2)
    sides[breakpoints.row, rank] = np.column_stack([breakpoints.below, breakpoints.above])
    return sides.reshape(len(nodes), node_count)


def _is_convex(actions: Array, values: Array) -> Array:
    """Return whether no value in each row (row, action) lies above the chord between its neighbours."""
    fraction = (actions[:, 1:-1] - actions[:, :-2]) / (actions[:, 2:] - actions[:, :-2])
    left, middle, right = values[:, :-2], values[:, 1:-1], values[:, 2:]
    rounding = np.sqrt(EPS) * (np.abs(left) + np.abs(right))
    return ~(middle > left + fraction * (right - left) + rounding).any(axis=1)
