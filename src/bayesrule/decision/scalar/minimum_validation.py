"""Verify that the lowest value of a search is a minimum, and not an asymptote, a pole or the edge of a divergence."""

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.errors import NO_MINIMUM_MESSAGE, UNDEFINED_LOSS_MESSAGE, NoBayesActionError, raise_if_any
from bayesrule.decision.scalar.scan import Scan

SIDES = np.array([-1.0, 1.0])
# The distance from the best action, in units of its scale, at which the expected loss must still be finite.
NEIGHBOUR_DISTANCE = 1e-4
# Distances in geometric progression. Toward a pole, each decrease is at least MIN_POLE_RATIO of the previous one.
POLE_DISTANCES = np.geomspace(1e-3, 1e-7, 4)
MIN_POLE_RATIO = 0.99
# A difference is clear of numerical error if that error is under this fraction of it.
MAX_NOISE_FRACTION = 1e-7
# An asymptote passes within this fraction of its total decrease from its limit. A true plateau is met at an angle.
ASYMPTOTE_FRACTION = 1e-7
ASYMPTOTE_POINTS = 65


def validate_minimum(scan: Scan, action: Array, max_tied_value: Array, scale: Array) -> None:
    """Raise ``NoBayesActionError`` unless the expected loss attains a minimum at ``action``.

    ``max_tied_value`` is the highest value within numerical error of the lowest. ``scale`` is the length scale of the
    expected loss near ``action``. All are (element,).
    """
    _validate_no_asymptote(scan, max_tied_value)
    _validate_neighbours(scan, action, scale)
    if (scan.breakpoints.tape.is_singular or scan.breakpoints.tape.is_untraceable) and not scan.bounds.is_integer:
        for side in SIDES:
            actions = scan.bounds.project_actions(action[:, None] + side * scale[:, None] * POLE_DISTANCES)
            values, noise = scan.compute_values(scan.elements.repeat(actions.shape[1]), actions.ravel())
            decreases = -np.diff(values.reshape(actions.shape))
            is_significant = decreases[:, 0] > noise.reshape(actions.shape).max(axis=1) / MAX_NOISE_FRACTION
            is_sustained = (decreases[:, 1:] >= MIN_POLE_RATIO * decreases[:, :-1]) & np.isfinite(decreases[:, 1:])
            raise_if_any(is_significant & is_sustained.all(axis=1) & ~scan.is_nonsmooth, NO_MINIMUM_MESSAGE)


def _validate_neighbours(scan: Scan, action: Array, scale: Array) -> None:
    """Raise if a neighbouring action has a loss that is NaN or infinite for some values of theta, but not for all."""
    suspects = np.unique(scan.candidates.element[scan.is_evaluated & np.isinf(scan.values)])
    if not len(suspects):
        return
    step = np.maximum(NEIGHBOUR_DISTANCE * scale[suspects], scan.bounds.is_integer)
    neighbours = scan.bounds.take(suspects).project_actions(action[suspects, None] + step[:, None] * SIDES).ravel()
    element = suspects.repeat(len(SIDES))
    values = scan.objective.compute_expected_loss(element, neighbours).value
    in_domain = np.isfinite(scan.objective.compute_losses(scan.nodes[element], neighbours[:, None], element)).any(1)
    raise_if_any(np.isin(scan.elements, element[in_domain & np.isnan(values)]), UNDEFINED_LOSS_MESSAGE)
    # At an end of the support, a term that diverges for every other action may vanish.
    low, high = scan.objective.support
    raise_if_any(
        np.isin(scan.elements, element[in_domain & np.isinf(values)]) & (action != low) & (action != high),
        "The expected loss is infinite right beside its lowest value: the loss is infinite, or has a pole, for some "
        "values of theta in the support. It may also need values beyond floating point. Cap the loss, or use a "
        "distribution that excludes those values.",
    )


def _validate_no_asymptote(scan: Scan, max_tied_value: Array) -> None:
    """Raise if the most extreme candidate ties with the minimum, unless it is on a plateau that is really attained."""
    candidates, fixed = scan.candidates, scan.breakpoints.fixed
    starts = np.searchsorted(candidates.element, np.arange(len(scan.elements) + 1))
    is_tied = scan.values <= max_tied_value[candidates.element]
    for side, outermost, bound in ((-1, starts[:-1], scan.bounds.low), (1, starts[1:] - 1, scan.bounds.high)):
        for element in np.flatnonzero(is_tied[outermost] & np.isinf(bound)):
            inward = np.arange(starts[element], starts[element + 1])[::-side]
            if is_tied[inward].all():
                continue
            tied_count = int(is_tied[inward].argmin())
            last_tied, first_untied = candidates.action[inward[[tied_count - 1, tied_count]]]
            features = [scan.estimand_nodes[element], scan.edges[element], fixed.above[fixed.row == element]]
            if tied_count > 1 and side * last_tied <= (side * np.concatenate(features)).max():
                continue  # the plateau starts within the support, or at a breakpoint
            actions = np.append(np.linspace(first_untied, last_tied, ASYMPTOTE_POINTS), scan.centre[element])
            actions = scan.bounds.take(np.array([element])).project_actions(actions[None])[0]
            excess = scan.compute_values(np.full(len(actions), element), actions)[0] - max_tied_value[element]
            total_decrease = excess[-1] if np.isfinite(excess[-1]) else excess[0]
            min_excess = excess[:-1][excess[:-1] > 0].min(initial=np.inf)
            if tied_count == 1 or min_excess < ASYMPTOTE_FRACTION * total_decrease:
                raise NoBayesActionError(NO_MINIMUM_MESSAGE, int(element))
