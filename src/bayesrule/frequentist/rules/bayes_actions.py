"""Bayes actions for many posteriors at once, and the interpolation of a Bayes rule that needs a numerical search."""

from collections.abc import Callable

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.bounds import read_action_bounds
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.scalar import exact
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.quadrature.interpolation import Interpolant
from bayesrule.numerics.tracing.callbacks import VectorisedFunction

# A rule is interpolated in cells of this many standard errors, to this tolerance.
CELL_WIDTH, INTERPOLATION_TOLERANCE = 4, 1e-8


def compute_bayes_actions(posteriors: Marginals, loss: Loss, transform: VectorisedFunction | None = None) -> Array:
    """Return the Bayes action of each of ``posteriors``, as (posterior, *action_shape), by formula or by search."""
    limits, actions = read_action_bounds(None, Axes.from_dim("element", len(posteriors))), []
    for part in loss.parts:
        action = exact.compute_formula_action(posteriors, part, limits) if transform is None else None
        actions.append(exact.search_bayes_actions(posteriors, part, transform, limits)[0] if action is None else action)
    return np.stack(actions, axis=-1).reshape(len(posteriors), *loss.action_shape)


def interpolate_rule(function: Callable[[Array], Array], standard_error: float) -> Interpolant:
    return Interpolant(function, CELL_WIDTH * standard_error, INTERPOLATION_TOLERANCE)
