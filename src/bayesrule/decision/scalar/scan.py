"""The grid search that brackets every local minimum of the expected loss, among actions of any magnitude.

The expected loss of every candidate action is first approximated by a weighted sum over 19 quantiles of theta. The
exact objective is then evaluated at and beside the local minima of that approximation.
"""

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import (
    HEAVY_TAIL_REMEDY,
    INFINITE_LOSS_MESSAGE,
    QUANTILE_REMEDY,
    UNDEFINED_LOSS_MESSAGE,
    explain_negative_infinity,
    raise_if_any,
)
from bayesrule.decision.losses.block_sums import MAX_LOSS_CHUNK_SIZE
from bayesrule.decision.losses.objectives import Objective, SumObjective
from bayesrule.decision.scalar.breakpoints import LossBreakpoints, find_branch_nodes, find_loss_breakpoints
from bayesrule.decision.scalar.candidates import (
    Candidates,
    find_local_minima,
    label_tied_runs,
    rank_within_groups,
    select_lowest,
)
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature.adaptive import EPS
from bayesrule.numerics.tracing.breakpoints import BreakpointBrackets


def _mirror_values(values: Array) -> Array:
    return np.concatenate([-values[::-1], values])


# The normal scores of the approximation's quantiles. The outermost are as extreme as a CDF resolves.
NODE_SCORES = np.concatenate([[-8], np.linspace(-4, 4, 17), [8]])
NODE_WEIGHTS = np.diff(special.ndtr((NODE_SCORES[1:] + NODE_SCORES[:-1]) / 2), prepend=0, append=1)
MEDIAN, ONE_SD_BELOW, ONE_SD_ABOVE = np.searchsorted(NODE_SCORES, [0, -1, 1])
TRACED_NODES = np.searchsorted(NODE_SCORES, [-8, -3, -1.5, 0, 1.5, 3, 8])
# A jump that moves with theta can make a local minimum at any mode, so it is traced at many more quantiles.
FINE_NODE_SCORES = np.union1d(special.ndtri(np.linspace(0, 1, 49)[1:-1]), _mirror_values(np.arange(2.5, 8, 0.5)))
# A floor of action - theta has thousands of moving breakpoints, of which an element keeps this many.
MAX_MOVING_BREAKPOINTS = 256

# Trial values for an action that is not in the units of theta.
UNSCALED_ACTIONS = np.append(_mirror_values(np.geomspace(1e-12, 1e12, 13)), [0, 0.5])
# An unbounded action is tried out to this many spreads.
MAX_ACTION_SPREADS = 1e15
# An untraceable loss is scanned at these offsets, in spreads, and at these fractions of the range between two bounds.
# The manual states both resolutions.
UNTRACEABLE_OFFSETS = np.concatenate([np.linspace(-50, 50, 1001), _mirror_values(np.geomspace(50, 1e14, 100))])
UNTRACEABLE_FRACTIONS = np.linspace(0, 1, 1001)
# At most this many of an element's approximate local minima are evaluated exactly.
MAX_APPROXIMATE_MINIMA = 128


class Scan:
    """The result of the grid search. ``extra_actions`` (element, action) are added to its grid.

    Attributes
    ----------
    nodes, estimand_nodes : (element, node)
        The quantiles of theta at ``NODE_SCORES``, and the estimand at them, sorted.
    centre, spread : (element,)
        The estimand's median, and about its standard deviation.
    edges : (element, 3)
        The finite ends of the support, and 0.
    grid : (element, action)
        The sorted actions between which ``breakpoints`` were traced.
    is_nonsmooth : (element,)
        Whether the expected loss has features that the quantile approximation cannot resolve.
    values, noise, is_evaluated : (candidate,)
        The exact expected loss of the ``candidates`` at and beside the local ``minima``, and its numerical error. A
        value is infinite if it is undefined or was not evaluated.
    """

    def __init__(self, objective: Objective, bounds: ActionBounds, extra_actions: Array | None = None) -> None:
        self.objective, self.bounds, self.elements = objective, bounds, np.arange(objective.element_count)
        self.nodes = objective.compute_quantiles(NODE_SCORES)
        with np.errstate(all="ignore"):  # the user's transform, far in the tails
            estimand = objective.compute_estimand(self.nodes)
        raise_if_any(
            ~np.isfinite(estimand[:, 1:-1]),
            f"The transform is NaN or infinite on the support of theta. {HEAVY_TAIL_REMEDY} {QUANTILE_REMEDY}",
        )
        self.estimand_nodes = np.sort(np.where(np.isfinite(estimand), estimand, estimand[:, [MEDIAN]]))
        self.centre = self.estimand_nodes[:, MEDIAN]
        spreads = [
            (self.estimand_nodes[:, ONE_SD_ABOVE] - self.estimand_nodes[:, ONE_SD_BELOW]) / 2,
            np.ptp(self.estimand_nodes, axis=1) / 4,
            abs(self.centre),
        ]
        self.spread = np.select([spread > 0 for spread in spreads], spreads, 1.0)
        edges = np.column_stack(np.broadcast_arrays(*objective.support, np.zeros(objective.element_count)))
        self.edges = np.where(np.isfinite(edges), edges, 0.0)

        self.grid = self._build_grid(extra_actions)
        self.breakpoints = self._trace_breakpoints()
        self.is_nonsmooth = self.breakpoints.has_moving_jump.copy()
        if isinstance(objective, SumObjective) and (
            self.breakpoints.tape.is_nonsmooth or self.breakpoints.tape.is_untraceable
        ):
            self.is_nonsmooth |= ~self.breakpoints.is_convex  # each term may make a local minimum
        self.candidates, approximation = self._thin_plateaus(*self._approximate_candidates())
        self._evaluate_minima(approximation)

    def compute_values(self, element: Array, action: Array) -> tuple[Array, Array]:
        """Return the expected loss of each pair, with infinity for NaN, and its numerical error."""
        result = self.objective.compute_expected_loss(element, action)
        return np.where(np.isnan(result.value), np.inf, result.value), result.error

    def _build_grid(self, extra_actions: Array | None) -> Array:
        extremes = (MAX_ACTION_SPREADS * np.maximum(self.spread, 1) + 2 * np.abs(self.centre))[:, None] * [-1, 1]
        bounds = np.column_stack([self.bounds.low, self.bounds.high])
        columns = [
            self.estimand_nodes,
            np.tile(UNSCALED_ACTIONS, (len(bounds), 1)),
            self.edges,
            np.where(np.isfinite(bounds), bounds, extremes),
            *([] if extra_actions is None else [extra_actions]),
        ]
        return np.sort(np.clip(np.hstack(columns), bounds[:, :1], bounds[:, 1:]))

    def _trace_breakpoints(self) -> LossBreakpoints:
        nodes = self.nodes[:, TRACED_NODES]
        breakpoints = find_loss_breakpoints(self.objective, self.elements, nodes, self.grid, self.spread)
        if not breakpoints.has_theta_threshold:
            return breakpoints
        nodes = np.hstack([nodes, find_branch_nodes(self.objective, self.nodes, self.centre, self.spread)])
        return find_loss_breakpoints(self.objective, self.elements, nodes, self.grid, self.spread)

    def _approximate_candidates(self) -> tuple[Candidates, Array]:
        """Return the sorted candidates, and the quantile approximation at each, or infinity where it is not finite."""
        groups = [
            Candidates.from_actions(self.elements[:, None], self.grid),
            Candidates.from_breakpoints(self.breakpoints.fixed, self.bounds.is_integer),
            _subsample_breakpoints(self.breakpoints.moving),
        ]
        if self.breakpoints.tape.is_untraceable:
            centre, low, high = self.centre[:, None], self.bounds.low[:, None], self.bounds.high[:, None]
            between_bounds = np.where(np.isfinite(high - low), low + (high - low) * UNTRACEABLE_FRACTIONS, centre)
            fine_grid = np.hstack([centre + self.spread[:, None] * UNTRACEABLE_OFFSETS, between_bounds])
            groups.append(Candidates.from_actions(self.elements[:, None], fine_grid))
        if len(element := np.flatnonzero(self.is_nonsmooth)):
            nodes = self.objective.compute_quantiles(FINE_NODE_SCORES)[element]
            fine = find_loss_breakpoints(self.objective, element, nodes, self.grid[element], self.spread[element], 1)
            with np.errstate(all="ignore"):  # the user's transform, far in the tails
                at_nodes = Candidates.from_actions(element[:, None], self.objective.compute_estimand(nodes))
            groups += [_subsample_breakpoints(fine.moving), at_nodes]
        candidates = Candidates.concatenate(groups).sort_feasible(self.bounds)

        approximation = np.empty(len(candidates))
        for rows in slice_chunks(len(candidates), len(NODE_SCORES), MAX_LOSS_CHUNK_SIZE):
            chunk = candidates[rows]
            losses = self.objective.compute_losses(self.nodes[chunk.element], chunk.action[:, None], chunk.element)
            approximation[rows] = losses @ NODE_WEIGHTS
        return candidates, np.where(np.isfinite(approximation), approximation, np.inf)

    def _thin_plateaus(self, candidates: Candidates, approximation: Array) -> tuple[Candidates, Array]:
        """Keep only the ends and the most central action of each constant run, if no breakpoint moves with theta."""
        if len(self.breakpoints.moving) or self.breakpoints.tape.is_untraceable:
            return candidates, approximation
        run_labels = label_tied_runs(candidates, approximation, EPS * np.abs(approximation), self.spread)
        interior = 1 + np.flatnonzero(run_labels[2:] == run_labels[:-2])
        distance = np.abs(candidates.action - self.centre[candidates.element])[interior]
        redundant = np.delete(interior, select_lowest(run_labels[interior], 1, distance))
        kept = np.delete(np.arange(len(candidates)), redundant)
        return candidates[kept], approximation[kept]

    def _evaluate_minima(self, approximation: Array) -> None:
        """Descend on exact values from each approximate local minimum, until both its neighbours are evaluated."""
        candidates, is_linked = self.candidates, self.candidates.is_linked
        run_labels = label_tied_runs(candidates, approximation, 8 * EPS * np.abs(approximation), self.spread)
        minima = find_local_minima(is_linked, approximation, run_labels)
        lowest = select_lowest(candidates.element[minima.first], MAX_APPROXIMATE_MINIMA, approximation[minima.first])

        # The approximation can miss a rare event. But the fine grid of an untraceable loss is too large to evaluate.
        if self.breakpoints.tape.is_untraceable:
            is_pending = self.breakpoints.has_moving_jump[candidates.element]
        else:
            is_pending = (self.is_nonsmooth | self.breakpoints.has_theta_threshold)[candidates.element]
        is_pending[np.concatenate([minima.left[lowest], minima.first[lowest], minima.right[lowest]])] = True
        is_pending |= ~self._has_candidate(is_pending)[candidates.element]  # no approximate value is finite

        raw_values, self.noise = np.full(len(candidates), np.inf), np.zeros(len(candidates))
        self.is_evaluated = np.zeros(len(candidates), dtype=bool)
        while (is_pending := np.isin(run_labels, run_labels[is_pending], kind="table") & ~self.is_evaluated).any():
            result = self.objective.compute_expected_loss(candidates.element[is_pending], candidates.action[is_pending])
            raw_values[is_pending], self.noise[is_pending] = result.value, result.error
            self.values = np.where(np.isnan(raw_values), np.inf, raw_values)
            self.is_evaluated |= is_pending
            exact_run_labels = label_tied_runs(candidates, self.values, self.noise, self.spread)
            self.minima = find_local_minima(is_linked, self.values, exact_run_labels)
            is_pending = ~self._has_candidate(np.isfinite(self.values))[candidates.element]
            is_pending[np.concatenate([self.minima.left, self.minima.right])] = True
        self._validate_values(is_undefined=np.isnan(raw_values))

    def _has_candidate(self, mask: Array) -> Array:
        """Return whether ``mask`` (candidate,) selects any candidate of each element."""
        return np.bincount(self.candidates.element, mask, len(self.elements)) > 0

    def _validate_values(self, is_undefined: Array) -> None:
        """Raise if an element has an expected loss of -inf, or none that is finite."""
        raise_if_any(self._has_candidate(self.values == -np.inf), explain_negative_infinity(self.bounds))
        lacks_finite_value = ~self._has_candidate(np.isfinite(self.values))
        low, high = self.estimand_nodes[self.candidates.element[:, None], [ONE_SD_BELOW, ONE_SD_ABOVE]].T
        is_central = (self.candidates.action >= low) & (self.candidates.action <= high)
        is_due_to_nan = self._has_candidate(is_undefined & is_central) | ~self._has_candidate(~is_undefined)
        raise_if_any(lacks_finite_value & is_due_to_nan, UNDEFINED_LOSS_MESSAGE)
        raise_if_any(lacks_finite_value, INFINITE_LOSS_MESSAGE)


def _subsample_breakpoints(breakpoints: BreakpointBrackets) -> Candidates:
    """Return at most ``MAX_MOVING_BREAKPOINTS`` of each element's breakpoints, evenly spaced in rank."""
    stride = np.ceil(np.bincount(breakpoints.row)[breakpoints.row] / MAX_MOVING_BREAKPOINTS)
    return Candidates.from_actions(breakpoints.row, breakpoints.location)[
        rank_within_groups(breakpoints.row) % stride == 0
    ]
