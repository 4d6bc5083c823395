"""Rank a list of actions under the exact distribution of a scalar theta, by quadrature or summation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.choice.named_actions import NamedActions, validate_not_nan
from bayesrule.decision.choice.ranking import ActionRanking, RunningMinimum, find_best_action
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.objectives import build_objective
from bayesrule.distributions.marginals import Continuous, Countable, Marginals
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature.mesh import Mesh
from bayesrule.numerics.quadrature.mixture import MixtureMesh
from bayesrule.numerics.tracing.branches import copy_records
from bayesrule.numerics.tracing.breakpoints import (
    BREAKPOINT_PRECISION,
    MAX_BISECTION_ROUNDS,
    MAX_OPEN_INTERVALS,
    find_traced_breakpoints,
)
from bayesrule.numerics.tracing.callbacks import VectorisedFunction, vectorise_elementwise
from bayesrule.numerics.tracing.labelled import to_traced_data_array, unwrap_data_array
from bayesrule.numerics.tracing.traced_array import Tape, get_tape, strip_trace

# The best action is first identified at these normal scores, and on both sides of every jump and kink.
GRID_NORMAL_SCORES = np.linspace(-12, 12, 2401)
# Each refinement of that grid adds about this many points, which cost as much as the overhead of a call.
POINTS_PER_ITERATION = 2048
# Actions are traced this many at a time, since their records are padded to the longest among them.
ACTIONS_PER_BATCH = 32


@dataclass(frozen=True, eq=False)
class _IndexedLoss(Loss):
    """A loss whose action (row, 1) is an index into ``functions`` of theta (row, point). It merges their traces."""

    functions: Sequence[VectorisedFunction]

    def __call__(self, theta: Any, action: Any) -> Any:
        outer_tape, flat_indices = get_tape(theta), np.arange(theta.size).reshape(theta.shape)
        values, tapes = np.empty(theta.shape), []
        for index in np.unique(action):
            rows = action[:, 0] == index
            points = strip_trace(theta)[rows].ravel()
            tape = Tape(points.shape)
            result = self.functions[index](points if outer_tape is None else tape.trace_array(points))
            tape.is_untraceable |= get_tape(result) is None
            values[rows] = strip_trace(result).reshape(-1, theta.shape[1])
            tapes.append((flat_indices[rows].ravel(), tape))
        if outer_tape is None:
            return values
        outer_tape.has_branches = True
        return outer_tape.trace_array(values, copy_records(tapes, outer_tape, theta.shape))


def vectorise_losses(actions: NamedActions, marginals: Marginals) -> list[VectorisedFunction] | None:
    """Return each action's loss as a function of theta, or None unless all are deterministic and elementwise.

    Any other loss is left to simulation, which accepts a random loss and reports the error of an invalid one.
    """

    def call_loss(option: Any, needs_labels: bool, x: Any) -> Any:
        if needs_labels:
            losses = unwrap_data_array(actions.loss(to_traced_data_array(np.ravel(x), "draw"), option))
            losses = losses if np.ndim(x) else losses.item()
        else:
            losses = actions.loss(x, option)
        return losses if getattr(losses, "ndim", 0) else np.zeros_like(x, dtype=float) + losses

    def vectorise_option(option: Any) -> VectorisedFunction | None:
        # Plain arrays are tried first, since each xarray operation costs as much as 100,000 values in NumPy.
        for needs_labels in (False, True):
            with suppress(Exception):  # a bug in the loss is raised again by the simulation
                return vectorise_elementwise(
                    partial(call_loss, option, needs_labels), "The loss", (examples,), "It mixes draws."
                )
        return None

    examples = marginals.compute_probe_values().ravel().astype(float)
    functions = [function for option in actions.options if (function := vectorise_option(option))]
    return functions if len(functions) == len(actions.options) else None


@np.errstate(over="ignore", invalid="ignore")  # losses may be infinite
def rank_by_integration(
    actions: NamedActions, functions: list[VectorisedFunction], marginals: Marginals
) -> ActionRanking:
    """Rank ``actions``, whose losses are ``functions``. The EVPI is the expected regret of the best action."""
    expected_loss = _compute_expectations(marginals, functions)
    for option, value in zip(actions.options, expected_loss, strict=True):
        validate_not_nan(option, value)
    best = functions[find_best_action(expected_loss)]
    if isinstance(marginals, Countable):
        (points,), (masses,) = marginals.enumerate_atoms()
        minimum = _compute_minimum(functions, points.astype(float))
        regrets: list[VectorisedFunction] = [lambda x: best(x) - _compute_minimum(functions, x).value]
    else:
        assert isinstance(marginals, Continuous)
        points, boundaries = _partition_support(functions, marginals)
        minimum, masses = _compute_minimum(functions, points), _compute_interval_masses(marginals, boundaries)
        regrets = [
            partial(_compute_regret, best, functions[action], boundaries, minimum.first_action == action)
            for action in np.unique(minimum.first_action)
            if functions[action] is not best
        ]
    evpi = max(float(_compute_expectations(marginals, regrets).sum()), 0.0) if regrets else 0.0
    return ActionRanking.from_exact_values(expected_loss, minimum.compute_prob_best(masses), evpi)


def _compute_expectations(marginals: Marginals, functions: list[VectorisedFunction]) -> Array:
    objective = build_objective(marginals, _IndexedLoss(functions))
    element, indices = np.zeros(len(functions), dtype=int), np.arange(len(functions))
    chunks = slice_chunks(len(functions), max_values=ACTIONS_PER_BATCH)
    values = np.concatenate([objective.compute_expected_loss(element[rows], indices[rows]).value for rows in chunks])
    objective.validate_tails(element, indices, values)
    return values


@np.errstate(all="ignore")  # the user's loss, far in the tails
def _compute_minimum(functions: list[VectorisedFunction], points: Array) -> RunningMinimum:
    minimum = RunningMinimum(len(points))
    for function in functions:
        minimum.add_action(function(points))
    return minimum


def _partition_support(functions: list[VectorisedFunction], marginals: Continuous) -> tuple[Array, Array]:
    """Return one point in each interval of theta over which the same actions are best, and the boundaries between."""

    def label_points(points: Array) -> Array:
        minimum = _compute_minimum(functions, points)
        return minimum.first_action + 1j * minimum.tie_count  # one number that changes if either does

    mesh = marginals.build_quadrature().mesh
    x = _build_initial_grid(functions, mesh, marginals)
    labels = label_points(x)
    for _ in range(MAX_BISECTION_ROUNDS):
        left, right = x[:-1], x[1:]
        magnitude = np.maximum(np.abs(left), np.abs(right))
        tolerance = np.maximum(BREAKPOINT_PRECISION * np.minimum(mesh.scale, magnitude), 2 * np.spacing(magnitude))
        is_open = (labels[:-1] != labels[1:]) & (right - left > tolerance)
        if not 0 < is_open.sum() <= MAX_OPEN_INTERVALS:
            break
        added = np.linspace(left[is_open], right[is_open], POINTS_PER_ITERATION // is_open.sum() + 3)[1:-1].ravel()
        x, order = np.unique(np.concatenate([x, added]), return_index=True)
        labels = np.concatenate([labels, label_points(added)])[order]
    last = np.flatnonzero(labels[:-1] != labels[1:])
    boundaries = np.minimum(x[last] / 2 + x[last + 1] / 2, np.nextafter(x[last + 1], -np.inf))
    return x[np.append(last, len(x) - 1)], boundaries


def _build_initial_grid(functions: list[VectorisedFunction], mesh: Mesh | MixtureMesh, marginals: Continuous) -> Array:
    """Return sorted values of theta: quantiles, and both sides of each breakpoint and of each point mass."""
    points = [mesh.approximate_quantiles(GRID_NORMAL_SCORES)[0]]
    for rows in slice_chunks(len(functions), max_values=ACTIONS_PER_BATCH):
        loss, element = _IndexedLoss(functions[rows]), np.zeros(len(functions[rows]), dtype=int)
        trace = find_traced_breakpoints(
            lambda x, row, loss=loss: loss(x, row[:, None]),  # type: ignore[misc]
            mesh.x[element],
            mesh.scale[element],
        )
        points += [trace.breakpoints.below, trace.breakpoints.above]
    if marginals.point_masses is not None:
        locations = marginals.point_masses.points[marginals.point_masses.masses > 0]
        points += [np.nextafter(locations, -np.inf), locations, np.nextafter(locations, np.inf)]
    return np.unique(np.concatenate(points))


def _compute_interval_masses(marginals: Continuous, boundaries: Array) -> Array:
    """Return the mass of each interval that ``boundaries`` define, as a difference within the nearer tail."""
    cdf = np.concatenate([[0], marginals.cdf(boundaries[:, None])[:, 0], [1]])
    sf = np.concatenate([[1], marginals.sf(boundaries[:, None])[:, 0], [0]])
    return np.maximum(np.where(cdf[1:] < sf[:-1], np.diff(cdf), -np.diff(sf)), 0)


def _compute_regret(
    best: VectorisedFunction, other: VectorisedFunction, boundaries: Array, is_other_best: Array, x: Array
) -> Array:
    """Return ``best(x) - other(x)`` in the intervals that ``is_other_best`` marks, and 0 elsewhere."""
    is_inside = is_other_best[0]
    for boundary in boundaries[is_other_best[:-1] != is_other_best[1:]]:
        is_inside = is_inside ^ (x > boundary)  # comparisons, so that tracing finds each boundary
    return np.where(is_inside, best(x) - other(x), 0.0)
