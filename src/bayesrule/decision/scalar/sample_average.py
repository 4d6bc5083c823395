"""Sample average approximation: the action that minimises an elementwise loss averaged over fixed draws."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import INFINITE_LOSS_MESSAGE, raise_if_any, reindex_errors
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.objectives import SumObjective, slice_batches
from bayesrule.decision.scalar.action_error import SampleMinimum
from bayesrule.decision.scalar.piecewise_sums import find_plateau_centres
from bayesrule.decision.scalar.search import Search
from bayesrule.decision.scalar.smoothing import has_point_masses, minimise_smoothed_loss
from bayesrule.decision.sources import sampling_error
from bayesrule.decision.sources.source import Sample
from bayesrule.numerics.chunking import CACHE_VALUE_COUNT, MEMORY_VALUE_COUNT, slice_chunks
from bayesrule.numerics.tracing.callbacks import EXAMPLE_COUNT


def select_examples(sample: Sample) -> Array:
    """Return a few draws of the first element, on which to test a user's function."""
    return sample.get_single_variable()[0][0, :: max(1, sample.shape[1] // EXAMPLE_COUNT), 0]


def iterate_batches(sample: Sample, max_values: int = CACHE_VALUE_COUNT) -> Iterator[tuple[slice, Array]]:
    """Yield slices of the elements, each with its draws as a contiguous array (element, chain, draw)."""
    values, axes = sample.get_single_variable()
    for batch in slice_batches(axes.size, sample.draw_count, max_values):
        yield batch, np.ascontiguousarray(values[..., batch].transpose(2, 0, 1))


@np.errstate(over="ignore", invalid="ignore")  # losses may be infinite
def minimise_sample_average(sample: Sample, loss: Loss, bounds: ActionBounds) -> tuple[Array, Array, Array]:
    """Return each element's best action, its average loss, and the Monte Carlo standard error of the action."""
    search = Search.from_loss(loss, select_examples(sample), bounds)
    element_count = len(bounds.low)
    action, value, error = np.empty((3, element_count))
    has_formula = type(loss).minimise_average is not Loss.minimise_average and sample.weights is None
    has_warned = False
    # A formula is fastest on batches that fit in the cache. A search needs larger ones to amortise its overhead.
    for batch, values in iterate_batches(sample, CACHE_VALUE_COUNT if has_formula else MEMORY_VALUE_COUNT):
        batch_loss, batch_bounds = search.loss.take(batch), bounds.take(batch)
        with reindex_errors(range(element_count)[batch]):
            with np.errstate(all="ignore"):  # a formula may call the user's weight function, or divide by a draw
                solution = loss.take(batch).minimise_average(values) if has_formula else None
            if solution is not None and batch_bounds.is_feasible(solution[0]):
                action[batch], influence = solution
                error[batch] = sampling_error.compute_standard_error(influence, sample.is_replicated)
            else:
                batch_search = replace(search, loss=batch_loss)
                action[batch], error[batch] = _search_batch(
                    sample, values, loss.take(batch), batch_search, batch_bounds
                )
            flat = values.reshape(len(values), -1)
            for rows in slice_chunks(*flat.shape):
                with np.errstate(all="ignore"):  # the user's loss
                    losses = batch_loss.take(np.s_[rows, None])(flat[rows], action[batch][rows, None])
                losses = losses if sample.weights is None else losses * sample.weights.ravel()
                value[batch][rows] = losses.mean(axis=1)
                has_warned = has_warned or (np.isfinite(losses).all() and sampling_error.warn_if_tail_dominates(losses))
            raise_if_any(~np.isfinite(value[batch]), INFINITE_LOSS_MESSAGE)
    return action, value, error


def _search_batch(
    sample: Sample, values: Array, loss: Loss, search: Search, bounds: ActionBounds
) -> tuple[Array, Array]:
    """Return the actions and their errors for ``values`` (element, chain, draw), a batch of ``sample``.

    An element is smoothed if that is safe and more accurate. The others minimise the average itself.
    """
    flat = values.reshape(len(values), -1)
    masses = None if sample.weights is None else sample.weights.ravel() / sample.weights.size
    objective = SumObjective(flat, masses, search.loss)
    action, error = np.full((2, len(values)), np.nan)
    # Sobol points and weighted draws have so little noise that the bias of a fit could exceed it.
    if sample.weights is None and not sample.is_replicated:
        # A loss that is passed integers cannot be traced in the action.
        float_loss = (
            loss.vectorise_function(select_examples(sample), bounds.low[:1]) if search.is_exhaustive else search.loss
        )
        action, error = minimise_smoothed_loss(flat, objective.points, float_loss, search, bounds)
    remaining = np.flatnonzero(np.isnan(action))
    if not len(remaining):
        return action, error
    logger.debug("Searching the sample average of %d elements: no formula or smoothing applies", len(remaining))
    if len(remaining) < len(values):
        objective = SumObjective(flat[remaining], masses, search.loss.take(remaining))
        values, bounds = values[remaining], bounds.take(remaining)
    with reindex_errors(remaining):
        minimum = search.find_minimum(objective, bounds)

    # Between the jumps of continuous draws the average may be constant, and the true action anywhere on that plateau.
    with_jumps = np.flatnonzero(minimum.has_moving_jump & (not bounds.is_integer))
    plateaus = with_jumps[[not has_point_masses(values[row].ravel(), objective.points[row]) for row in with_jumps]]
    centre, half_width = minimum.action.copy(), np.zeros(len(minimum))
    if len(plateaus):
        centre[plateaus], half_width[plateaus] = find_plateau_centres(objective, bounds, plateaus, centre[plateaus])
    result = SampleMinimum(objective, values, sample, bounds, replace(minimum, action=centre))
    action[remaining], error[remaining] = centre, np.hypot(result.compute_error(), half_width)
    return action, error
