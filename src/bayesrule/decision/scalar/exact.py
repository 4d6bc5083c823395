"""Bayes actions and expected losses under exact marginals, by formula, quadrature or summation."""

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import UNDEFINED_LOSS_MESSAGE, raise_if_any, reindex_errors
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.objectives import build_objective, describe_exact_method, slice_batches
from bayesrule.decision.scalar.search import Search
from bayesrule.distributions.marginals import Countable, Marginals
from bayesrule.numerics.tracing.callbacks import VectorisedFunction


def compute_formula_action(marginals: Marginals, loss: Loss, bounds: ActionBounds) -> Array | None:
    """Return each element's Bayes action, or None unless ``loss`` has a formula whose result is within ``bounds``."""
    loss.validate_support(marginals)
    with np.errstate(all="ignore"):  # the formula may be the user's, and its moments infinite
        action = loss.action(marginals)
    return action if action is not None and bounds.is_feasible(action) else None


@np.errstate(over="ignore", invalid="ignore")  # an expected loss may be infinite
def search_bayes_actions(
    marginals: Marginals, loss: Loss, transform: VectorisedFunction | None, bounds: ActionBounds
) -> tuple[Array, Array]:
    """Return each element's Bayes action and its expected loss, by a global search on sums or integrals."""
    if transform is None:
        loss.validate_support(marginals)
    search = Search.from_loss(loss, _apply_transform(transform, marginals.compute_probe_values()), bounds)
    action, value = np.empty((2, len(marginals)))
    for batch in _slice_elements(marginals):
        batch_marginals, batch_bounds = marginals.take(batch), bounds.take(batch)
        elements = np.arange(len(batch_marginals))
        with reindex_errors(range(len(marginals))[batch]):
            objective = build_objective(batch_marginals, search.loss.take(batch), transform)
            minimum = search.find_minimum(objective, batch_bounds)
            objective.validate_tails(elements, minimum.action, minimum.value)
        action[batch], value[batch] = minimum.action, minimum.value
        if (point_masses := batch_marginals.point_masses) is not None:
            # The search cannot find a minimum at one isolated point, so each point mass is tried as an action.
            points = np.unique(
                np.where(point_masses.masses > 0, point_masses.points, batch_marginals.compute_probe_values()[0]),
                axis=1,
            )
            for candidate in batch_bounds.project_actions(_apply_transform(transform, points)).T:
                candidate_value = objective.compute_expected_loss(elements, candidate).value
                action[batch] = np.where(candidate_value < value[batch], candidate, action[batch])
                value[batch] = np.fmin(candidate_value, value[batch])
    return action, value


@np.errstate(over="ignore", invalid="ignore")  # an expected loss may be infinite
def compute_exact_loss(
    marginals: Marginals, loss: Loss, transform: VectorisedFunction | None, action: Array, strict: bool = True
) -> Array:
    """Return the expected loss of ``action`` (element,), which may be infinite.

    With ``strict``, raise if it is NaN or depends on tails in which the marginals are unknown.
    """
    value = None
    if transform is None:
        loss.validate_support(marginals)
        with np.errstate(divide="ignore"):  # a moment may diverge
            value = loss.compute_expected_loss(marginals, action)
    method = describe_exact_method(marginals) if value is None else "formula"
    logger.debug("Expected loss by %s, on exact marginals", method)
    if value is None:
        vectorised = loss.vectorise_function(_apply_transform(transform, marginals.compute_probe_values()), action)
        value = np.empty(len(marginals))
        for batch in _slice_elements(marginals):
            with reindex_errors(range(len(marginals))[batch]):
                objective = build_objective(marginals.take(batch), vectorised.take(batch), transform)
                elements = np.arange(objective.element_count)
                value[batch] = objective.compute_expected_loss(elements, action[batch]).value
                if strict:
                    objective.validate_tails(elements, action[batch], value[batch])
    raise_if_any(np.isnan(value) & strict, UNDEFINED_LOSS_MESSAGE)
    return value


def _slice_elements(marginals: Marginals) -> list[slice]:
    return slice_batches(len(marginals), marginals.count_atoms() if isinstance(marginals, Countable) else 1)


@np.errstate(all="ignore")  # the user's transform, at trial points
def _apply_transform(transform: VectorisedFunction | None, theta: Array) -> Array:
    return theta if transform is None else transform(theta)
