"""Bayes rules for a vector theta, under a normal or a discrete prior.

They are exact for an elementwise loss of theta, and for a discrete prior. Under a normal prior, the posterior of a
transform is approximated by quasi-Monte Carlo. A joint loss is minimised by ``bayes_estimate`` for each data set.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.estimate import bayes_estimate
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.catalogue import Squared
from bayesrule.decision.results import Estimate
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.discrete import Atoms
from bayesrule.distributions.families.multivariate import MvNormal
from bayesrule.distributions.families.univariate import Discrete
from bayesrule.frequentist.experiments.linear import Linear, PosteriorUpdate
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.risk.priors import DiscretePrior, Prior
from bayesrule.frequentist.rules.base import Rule, RuleFunction
from bayesrule.frequentist.rules.bayes_actions import compute_bayes_actions, interpolate_rule
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.chunking import MEMORY_VALUE_COUNT, slice_chunks
from bayesrule.numerics.importance.rare_events import WIDE_COMPONENT_FRACTION, WIDE_COMPONENT_SD, draw_sobol_normals
from bayesrule.numerics.tracing.traced_array import strip_trace

# The posterior of a transform gets the larger of these numbers of draws, besides those of the widened proposal.
MIN_DRAWS, DRAWS_PER_COEFFICIENT = 1024, 16
# Its Monte Carlo error is the sd over this many seeds.
REPLICATE_COUNT = 16


def build_vector_rule(prior: Prior, evaluator: LossEvaluator, name: str) -> Rule:
    """Return the Bayes rule for ``prior`` on a ``Linear`` experiment."""
    loss, experiment = evaluator.loss, cast(Linear, evaluator.experiment)
    build_rule = partial(Rule, name=name, experiment=experiment)
    # A joint loss that depends only on the error is quadratic, so its Bayes action is the posterior mean.
    needs_search = not loss.is_elementwise and not loss.is_shift_invariant
    if isinstance(prior, DiscretePrior):
        points = evaluator.compute_finite_estimand(prior.atoms)
        if needs_search:
            return _build_search_rule(build_rule, partial(_estimate_discrete, points, prior, loss))
        logger.debug("bayes_rule: exact sums, because the prior has %d atoms", len(points))
        decide = partial(_decide_discrete, points, prior, evaluator)
        return build_rule(apply=partial(_apply_in_chunks, decide, len(points)))
    update = experiment.compute_update(prior.distribution)
    if needs_search:
        return _build_search_rule(build_rule, partial(_estimate_normal, update, evaluator))
    if evaluator.transform is not None:
        logger.debug("bayes_rule: quasi-Monte Carlo, because the estimand is a transform of a vector")
        apply = _build_simulated_function(update, evaluator, seed=0)
        return build_rule(apply=apply, error=partial(_estimate_simulation_error, update, evaluator))
    if not loss.is_elementwise:
        logger.debug("bayes_rule: the posterior mean, because the joint loss is quadratic")
        return build_rule(apply=update.mean)
    sds = update.covariance.std()
    if all(part.is_shift_invariant for part in loss.parts):
        logger.debug("bayes_rule: the posterior mean plus a constant, because the loss depends only on the error")
        return build_rule(apply=partial(_shift_mean, update, compute_bayes_actions(Normals(0 * sds, sds), loss)))
    logger.debug("bayes_rule: a search for each coefficient, because the elementwise loss depends on theta")
    functions = [partial(_decide_normal, sd, loss.take([element])) for element, sd in enumerate(sds)]
    interpolants = [interpolate_rule(function, sd) for function, sd in zip(functions, sds, strict=True)]
    return build_rule(
        apply=partial(_apply_per_element, update, functions), fast=partial(_apply_per_element, update, interpolants)
    )


def _shift_mean(update: PosteriorUpdate, shift: Array, statistic: Array) -> Array:
    """Return the posterior mean plus ``shift`` (coefficient, *action_shape)."""
    mean = update.mean(statistic)
    return mean.reshape(mean.shape + (1,) * (shift.ndim - 1)) + shift


def _decide_normal(sd: float, loss: Loss, means: Array) -> Array:
    """Return the Bayes actions of one coefficient, for normal posteriors with these ``means`` and one ``sd``."""
    return compute_bayes_actions(Normals(means, np.full(len(means), sd)), loss.take(np.zeros(len(means), dtype=int)))


def _apply_per_element(update: PosteriorUpdate, functions: list[Any], statistic: Array) -> Array:
    """Return each coefficient's function of its posterior mean, with the shape of ``statistic``."""
    mean = update.mean(strip_trace(statistic))
    columns = mean.reshape(-1, len(functions)).T
    actions = np.stack([function(column) for function, column in zip(functions, columns, strict=True)], axis=1)
    return actions.reshape(mean.shape)


def _apply_in_chunks(function: RuleFunction, point_count: int, statistic: Array) -> Array:
    """Return ``function`` of the rows of ``statistic`` (..., coefficient). Each row needs ``point_count`` points."""
    rows = strip_trace(statistic).reshape(-1, statistic.shape[-1])
    chunks = slice_chunks(len(rows), point_count * rows.shape[1], MEMORY_VALUE_COUNT)
    actions = np.concatenate([function(rows[chunk]) for chunk in chunks])
    return actions.reshape(statistic.shape[:-1] + actions.shape[1:])


def _decide_weighted_points(points: Array, masses: Array, evaluator: LossEvaluator) -> Array:
    """Return Bayes actions for posteriors on ``points`` (row or 1, point, ...) with ``masses`` (row or 1, point)."""
    loss, element_count = evaluator.loss, evaluator.axes.size
    values = np.moveaxis(points.reshape(*points.shape[:2], element_count), 1, -1)
    if not loss.is_elementwise or loss == Squared():  # the mean needs no sorting
        return np.vecdot(values, masses[:, None]).reshape(-1, *evaluator.action_shape)
    flattened = (array.reshape(-1, masses.shape[1]) for array in np.broadcast_arrays(values, masses[:, None]))
    posteriors = Atoms.from_unsorted(*flattened)
    actions = compute_bayes_actions(posteriors, loss.take(np.arange(len(posteriors)) % element_count))
    return actions.reshape(-1, *evaluator.action_shape)


def _decide_discrete(points: Array, prior: DiscretePrior, evaluator: LossEvaluator, statistic: Array) -> Array:
    return _decide_weighted_points(points[None], prior.compute_posterior_masses(statistic), evaluator)


def _build_simulated_function(update: PosteriorUpdate, evaluator: LossEvaluator, seed: int) -> RuleFunction:
    """Return the Bayes rule for a fixed importance sample of the posterior, which makes the rule deterministic.

    The proposal has a widened component for the tails. The antithetic draws are whitened, so that they have the
    posterior's first three moments, and the mean of a polynomial of up to that degree is exact.
    """
    dimension, rng = len(update.intercept), np.random.default_rng(seed)
    count = max(MIN_DRAWS, 2 ** int(np.ceil(np.log2(DRAWS_PER_COEFFICIENT * dimension))))
    wide_count = int(count * WIDE_COMPONENT_FRACTION)
    z = np.vstack(
        [draw_sobol_normals(dimension, count, rng), WIDE_COMPONENT_SD * draw_sobol_normals(dimension, wide_count, rng)]
    )
    log_density_ratio = np.vecdot(z, z) / 2 * (1 - WIDE_COMPONENT_SD**-2) - dimension * np.log(WIDE_COMPONENT_SD)
    masses = special.softmax(-np.logaddexp(np.log(count), np.log(wide_count) + log_density_ratio))
    variances, directions = np.linalg.eigh(z.T * masses @ z)
    deviations = update.covariance.from_normal(z @ (directions / np.sqrt(variances)) @ directions.T)
    return partial(_apply_in_chunks, partial(_decide_simulated, update, deviations, masses, evaluator), len(masses))


def _decide_simulated(
    update: PosteriorUpdate, deviations: Array, masses: Array, evaluator: LossEvaluator, statistic: Array
) -> Array:
    """Return the Bayes actions for posteriors with weighted ``deviations`` (draw, coefficient) about their means."""
    theta = update.mean(statistic)[:, None] + deviations
    points = evaluator.compute_finite_estimand(theta.reshape(-1, theta.shape[2])).reshape(*theta.shape[:2], -1)
    return _decide_weighted_points(points, masses[None], evaluator)


def _estimate_simulation_error(update: PosteriorUpdate, evaluator: LossEvaluator, statistic: Array) -> Array:
    replicates = [_build_simulated_function(update, evaluator, seed)(statistic) for seed in range(REPLICATE_COUNT)]
    return np.std(replicates, axis=0, ddof=1)


def _build_search_rule(build_rule: Callable[..., Rule], estimate: Callable[[Array], Estimate]) -> Rule:
    """Return the rule whose action and error are those of ``estimate(statistic)``."""
    logger.debug("bayes_rule: a call of bayes_estimate for each data set, because the joint loss is not quadratic")
    apply, error = (
        partial(_apply_in_chunks, partial(_collect_field, estimate, name), 1) for name in ("action", "mcse")
    )
    return build_rule(apply=apply, error=error)


def _collect_field(estimate: Callable[[Array], Estimate], name: str, statistics: Array) -> Array:
    return np.array([getattr(estimate(statistic), name) for statistic in statistics])


def _estimate_discrete(points: Array, prior: DiscretePrior, loss: Loss, statistic: Array) -> Estimate:
    atoms = points.reshape(len(points), -1) if points.ndim > 1 else points
    return bayes_estimate(Discrete(atoms, prior.compute_posterior_masses(statistic[None])[0]), loss, random_seed=0)


def _estimate_normal(update: PosteriorUpdate, evaluator: LossEvaluator, statistic: Array) -> Estimate:
    posterior = MvNormal.from_dispersion(update.mean(statistic), update.covariance, Axes.from_shape(statistic.shape))
    return bayes_estimate(posterior, evaluator.loss, transform=evaluator.transform, random_seed=0)
