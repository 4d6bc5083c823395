"""Global minimisation of the sample average of a Joint loss.

Multistart local minimisation finds the first minima. A best-first search then visits the neighbouring regions of the
loss's thresholds, and a scan along each axis looks for distant minima.
"""

import heapq
from dataclasses import dataclass, replace

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.errors import (
    INFINITE_LOSS_MESSAGE,
    NO_MINIMUM_MESSAGE,
    UNDEFINED_LOSS_MESSAGE,
    NoBayesActionError,
)
from bayesrule.decision.joint.constraints import find_feasible_action, generate_crossings
from bayesrule.decision.joint.descent import Point, find_local_minimum
from bayesrule.decision.joint.objective import SampleAverage
from bayesrule.numerics.tracing.independence import SCALE_TOLERANCE

# Minima are located on a subsample of this size, and compared on all draws. A nonsmooth loss needs a larger one, since
# few draws are near its jumps.
SMOOTH_SUBSAMPLE_SIZE = 256
NONSMOOTH_SUBSAMPLE_SIZE = 1024
# The numbers of candidate actions. This many draws of theta miss a mode of probability 0.1 once in 150 times.
DRAWN_CANDIDATES = 48
OVERDISPERSED_CANDIDATES = 16
UNIFORM_CANDIDATES = 64
# The noise that is added to overdispersed candidates, in standard deviations of theta.
OVERDISPERSION = 4.0
# Local searches start from up to this many of the best candidates, which must be this many scales apart.
MAX_STARTS = 4
MIN_START_SEPARATION = 2.0
# The offsets of the scan along each axis, in scales: evenly spaced for nearby minima, then geometric.
AXIS_OFFSETS = np.concatenate([np.arange(1, 12), np.geomspace(14, 1e4, 12), np.geomspace(1e5, 1e13, 5)])
# An action has diverged if it is further from theta than this many standard deviations plus this multiple of theta.
DIVERGENCE_SDS = 1e11
DIVERGENCE_RATIO = 1e3
# The points at which a loss is tested for an asymptote, as fractions of the distance from theta to the action.
PATH_FRACTIONS = np.geomspace(1e-14, 1, 400)
# The search stops after this many regions without improvement, once it has visited all neighbours of the best.
MAX_STALLED_REGIONS = 40
# It raises if it still improves after this many regions, or after this many scans of the axes.
MAX_REGIONS = 3000
MAX_AXIS_SCANS = 12
NOT_CONVERGED = (
    "The search for the best action did not converge in {}. Give bounds, or check that the loss has a minimum."
)


@dataclass(frozen=True, eq=False)
class Candidates:
    """Feasible ``actions`` to start from, and estimates from theta of the action's ``centre`` and ``sd``."""

    centre: Array
    sd: Array
    actions: list[Array]


def generate_candidates(average: SampleAverage) -> Candidates:
    """Return starting actions. The first is nearest to the mean of theta, and the next ones to draws of theta."""
    rng, limits, size = np.random.default_rng(0), average.limits, len(average.limits.low)
    indices = rng.choice(len(average.weights), SMOOTH_SUBSAMPLE_SIZE, p=average.weights)
    variables = average.theta.values() if isinstance(average.theta, dict) else [average.theta]
    draws = np.hstack([variable[indices].reshape(len(indices), -1) for variable in variables])
    if draws.shape[1] != size:
        draws = rng.choice(draws.ravel(), (len(draws), size))
    centre, sd = draws.mean(axis=0), draws.std(axis=0)
    sd[sd <= np.spacing(np.abs(centre)) * len(draws)] = 1.0
    noise = OVERDISPERSION * sd * rng.normal(size=(OVERDISPERSED_CANDIDATES, size))
    actions = [centre, *draws[:DRAWN_CANDIDATES], *(draws[:OVERDISPERSED_CANDIDATES] + noise)]
    # A loss may be defined only near zero, for positive actions, or inside the simplex.
    actions += [np.zeros(size), np.ones(size), np.full(size, 1 / (size + 1))]
    if np.isfinite([limits.low, limits.high]).all():
        actions += list(rng.uniform(limits.low, limits.high, (UNIFORM_CANDIDATES, size)))
    feasible = [nearest for action in actions if (nearest := find_feasible_action(average, action, sd)) is not None]
    if not feasible:
        raise ValueError("No action meets the bounds and the constraints.")
    return Candidates(centre, sd, feasible)


def find_minima(average: SampleAverage, candidates: Candidates) -> list[Point]:
    """Return the local minima that the search finds, with the lowest first."""
    minima = _run_multistart(average, candidates.actions, candidates.sd)
    max_distance = DIVERGENCE_SDS + DIVERGENCE_RATIO * np.abs(candidates.centre / candidates.sd).max()
    for _ in range(MAX_AXIS_SCANS):
        minima = sorted(_search_regions(minima), key=lambda point: point.value)
        best = minima[0]
        if best.value == np.inf:
            raise ValueError(
                UNDEFINED_LOSS_MESSAGE if np.isnan(average.compute_losses(best.action)).any() else INFINITE_LOSS_MESSAGE
            )
        best = find_local_minimum(Point.from_action(best.average, best.action, best.scale))
        best = minima[0] = Point.from_action(best.average, best.action, best.scale)
        if np.abs((best.action - candidates.centre) / candidates.sd).max() > max_distance:
            raise NoBayesActionError(NO_MINIMUM_MESSAGE)
        improved = _scan_axes(average, best)
        action = best.action if improved is None else improved
        # The loss may have an asymptote along the line from theta, or in one element while the others have a minimum.
        axis_origins = np.where(np.eye(len(action), dtype=bool), candidates.actions[0], action)
        if any(_has_asymptote(average, origin, action) for origin in (candidates.actions[0], *axis_origins)):
            raise NoBayesActionError(NO_MINIMUM_MESSAGE)
        if improved is None:
            logger.debug(
                "The search for a Joint action found %d local minima (smooth: %s)", len(minima), best.is_smooth
            )
            return minima
        minima.insert(0, _minimise_in_own_region(average, improved, best.scale))
    raise ValueError(NOT_CONVERGED.format(f"{MAX_AXIS_SCANS} scans of the axes"))


def _minimise_in_own_region(average: SampleAverage, action: Array, scale: Array) -> Point:
    return find_local_minimum(Point.from_action(average.fix_region(action, scale), action, scale))


def _run_multistart(average: SampleAverage, actions: list[Array], initial_scale: Array) -> list[Point]:
    """Return the distinct local minima that are reached from the best few ``actions``."""
    subsample = average.subsample_draws(SMOOTH_SUBSAMPLE_SIZE)
    ranked = sorted(actions, key=subsample)
    first = Point.from_action(subsample.fix_region(ranked[0], initial_scale), ranked[0], initial_scale)
    if not first.is_smooth:
        subsample = average.subsample_draws(NONSMOOTH_SUBSAMPLE_SIZE)
    if first.average.region.has_steps:
        # With no switch fixed, wide differences follow the trend across many small steps.
        trend = replace(first.replace_action(ranked[0], subsample), is_smooth=False)
        ranked.insert(0, find_local_minimum(trend).action)
    starts: list[Point] = []
    for action in ranked:
        if len(starts) < MAX_STARTS and all(start.compute_distance(action) > MIN_START_SEPARATION for start in starts):
            starts.append(first.replace_action(action, subsample.fix_region(action, first.scale)))
    minima: list[Point] = []
    for minimum in map(find_local_minimum, starts):
        if all(other.compute_distance(minimum.action) > MIN_START_SEPARATION / 2 for other in minima):
            minima.append(minimum)
    # A search on a subsample can end higher on all draws than it started, so the best start is compared too.
    actions = [min([minima[0].action, ranked[0]], key=average), *(minimum.action for minimum in minima[1:])]
    return [_minimise_in_own_region(average, action, first.scale) for action in actions]


def _search_regions(minima: list[Point]) -> list[Point]:
    """Return ``minima`` and those of neighbouring regions, expanding the lowest unexpanded minimum first."""
    minima, best = list(minima), min(minima, key=lambda point: point.value)
    visited = {point.average.region.key for point in minima}
    queue = [(point.value, index) for index, point in enumerate(minima) if point.average.region.states]
    heapq.heapify(queue)
    count_at_improvement = len(minima)
    while queue:
        _, index = heapq.heappop(queue)
        point = minima[index]
        for action in generate_crossings(point.average, point.action, point.scale):
            if point is not best and len(minima) > count_at_improvement + MAX_STALLED_REGIONS:
                return minima
            if point.average.find_region(action).key in visited:
                continue
            average = point.average.fix_region(action, point.scale)
            visited.add(average.region.key)
            if point.value < np.inf:
                neighbour = find_local_minimum(point.replace_action(action, average))
            else:  # the point has no estimate of the scale
                neighbour = find_local_minimum(Point.from_action(average, action, point.scale))
            heapq.heappush(queue, (neighbour.value, len(minima)))
            minima.append(neighbour)
            if neighbour.value < best.value - neighbour.tolerance:
                best, count_at_improvement = neighbour, len(minima)
                heapq.heappush(queue, (point.value, index))
                break
        if len(minima) > MAX_REGIONS:
            raise ValueError(NOT_CONVERGED.format(f"{MAX_REGIONS:,} regions"))
    return minima


def _scan_axes(average: SampleAverage, best: Point) -> Array | None:
    """Return a better action that differs from ``best`` in one element, or None. It may be far, or beyond a plateau."""
    steps = np.concatenate([AXIS_OFFSETS, -AXIS_OFFSETS])[:, None, None] * np.diag(best.scale)
    actions = np.unique(average.clip(best.action + steps.reshape(-1, len(best.scale))), axis=0)
    subsample = average.subsample_draws(SMOOTH_SUBSAMPLE_SIZE)
    shortlist = heapq.nsmallest(MAX_STARTS, filter(average.is_feasible, actions), key=subsample)
    action = min(shortlist, key=average, default=best.action)
    return action if average(action) < best.value - best.tolerance else None


def _has_asymptote(average: SampleAverage, origin: Array, action: Array) -> bool:
    """Return whether the average decreases for ever from ``origin`` through ``action``, as exp(-action) does."""
    distant = origin + DIVERGENCE_RATIO * (action - origin)
    if not (average.is_feasible(distant) and (limit := average(distant)) < average(origin) < np.inf):
        return False
    if limit > average(action):
        return False
    # A loss that attains its infimum drops to it from a clearly higher value. One that only underflows converges to it.
    excess = np.array([average(origin + fraction * (action - origin)) for fraction in PATH_FRACTIONS]) - limit
    return bool(excess[excess > 0].min() < SCALE_TOLERANCE * excess[0])
