"""Bayes rules, which minimise posterior expected loss, and the risk of any rule averaged over a prior."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array, Seed, Transform
from bayesrule.decision.losses.base import Loss, LossLike, read_loss
from bayesrule.decision.losses.catalogue import Squared
from bayesrule.decision.results import Expectation
from bayesrule.distributions.scipy.conversion import PriorLike
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.risk.exact import select_exact_method
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.risk.priors import Prior, read_prior
from bayesrule.frequentist.risk.simulation import Simulation
from bayesrule.frequentist.risk.vector_bayes import build_vector_rule
from bayesrule.frequentist.rules.base import Rule, RuleFunction, RuleLike, build_table_rule, call_untraced, mle
from bayesrule.frequentist.rules.bayes_actions import compute_bayes_actions, interpolate_rule
from bayesrule.numerics.tracing.callbacks import VectorisedFunction


def bayes_rule(experiment: Experiment, prior: PriorLike, loss: LossLike, transform: Transform | None = None) -> Rule:
    """Return the rule with the minimum Bayes risk.

    Parameters
    ----------
    experiment : Binomial, NormalMean or Linear
        From ``bayesrule.experiments``.
    prior : Beta, Normal, MvNormal, Flat, Mixture or Discrete
        The experiment's conjugate prior, a ``Mixture`` of those for a scalar theta, or any ``Discrete`` one.
    loss : callable
        Any loss that ``bayes_estimate`` takes.
    transform : callable, optional
        The estimand, as for ``risk``.

    Returns
    -------
    Rule
        On a ``Linear`` experiment, one for a transform or a ``Joint`` loss is simulated, and ``rule.mcse(statistic)``
        is the error of its action.

    Examples
    --------
    >>> br.bayes_rule(br.experiments.Binomial(10), br.Beta(3, 3), br.losses.Squared())(1)
    0.25
    """
    aligned_prior, loss = read_prior(prior, read_experiment(experiment)), read_loss(loss)
    if not aligned_prior.is_proper and loss == Squared() and transform is None:
        logger.debug("bayes_rule: maximum likelihood, because the prior is flat and the loss is squared error")
        return mle(experiment)
    evaluator = LossEvaluator.from_arguments(experiment, loss, transform, aligned_prior.draw_examples())
    name = f"Bayes for {aligned_prior.distribution!r}"
    if experiment.is_scalar:
        rule = _build_scalar_rule(aligned_prior, loss, evaluator.transform, name)
    else:
        rule = build_vector_rule(aligned_prior, evaluator, name)
    return replace(rule, bayes_for=loss if transform is None and aligned_prior.has_unique_bayes_rule(loss) else None)


def _build_scalar_rule(prior: Prior, loss: Loss, transform: VectorisedFunction | None, name: str) -> Rule:
    """Return the Bayes rule for a scalar theta: a lookup table, a formula, or a search with an interpolant."""
    experiment = prior.experiment
    if not loss.is_elementwise:
        raise TypeError(f"A Joint loss needs a Linear experiment. For {experiment!r}, write an elementwise loss.")
    apply = partial(_compute_actions, prior, loss, transform)
    if experiment.is_discrete:
        logger.debug("bayes_rule: a lookup table, because the statistic is a count")
        return build_table_rule(name, experiment, apply(np.arange(experiment.n + 1.0)))
    apply(prior.draw_examples()[:1])  # if there is no Bayes action, raise now and not at a later call
    if loss.strictly_convex and transform is None:
        logger.debug("bayes_rule: a formula, because the loss is a strictly convex one from the catalogue")
        return Rule(name=name, experiment=experiment, apply=apply, fast=partial(call_untraced, apply))
    logger.debug("bayes_rule: interpolated in risks, because the action may be nonsmooth or need a search")
    standard_error = experiment.compute_standard_errors(np.zeros(1)).item()
    parts = [interpolate_rule(partial(_compute_actions, prior, part, transform), standard_error) for part in loss.parts]
    fast: RuleFunction = partial(_stack_outputs, parts) if loss.action_shape else parts[0]
    return Rule(name=name, experiment=experiment, apply=apply, fast=fast)


def _compute_actions(prior: Prior, loss: Loss, transform: VectorisedFunction | None, statistic: Array) -> Array:
    actions = compute_bayes_actions(prior.compute_posterior(statistic.ravel()), loss, transform)
    return actions.reshape(statistic.shape + loss.action_shape)


def _stack_outputs(functions: Sequence[RuleFunction], statistic: Array) -> Array:
    return np.stack([function(statistic) for function in functions], axis=-1)


def bayes_risk(
    rule: RuleLike,
    experiment: Experiment,
    loss: LossLike,
    prior: PriorLike,
    transform: Transform | None = None,
    random_seed: Seed = None,
    n_jobs: int = 1,
    progressbar: bool = True,
) -> Expectation:
    """Return a rule's risk, averaged over a prior.

    Parameters
    ----------
    rule, experiment, loss, transform, random_seed, n_jobs, progressbar
        As for ``risk``.
    prior : Beta, Normal, MvNormal, Mixture or Discrete
        The experiment's conjugate prior, a ``Mixture`` of those for a scalar theta, or any ``Discrete`` one.

    Returns
    -------
    Expectation

    Examples
    --------
    >>> one = br.experiments.NormalMean(sigma=1)
    >>> round(br.bayes_risk(lambda x: x / 2, one, br.losses.Squared(), br.Normal(0, 1)).value, 9)
    0.5
    """
    aligned_prior = read_prior(prior, read_experiment(experiment))
    if not aligned_prior.is_proper:
        raise ValueError("prior=Flat() is improper, so no risk can be averaged over it. Use a proper prior.")
    theta = aligned_prior.draw_examples()
    evaluator = LossEvaluator.from_arguments(experiment, loss, transform, theta)
    prepared = evaluator.prepare_rule(rule, theta)
    if not select_exact_method("bayes_risk", [rule], experiment):
        simulation = Simulation([prepared], evaluator, aligned_prior)
        (estimate,) = simulation.estimate_risks(theta[:1], random_seed, n_jobs, progressbar)
        return Expectation(float(estimate.value[0]), float(estimate.reported_mcse[0]), "Bayes risk")
    value = aligned_prior.compute_bayes_risk(prepared, evaluator)
    if np.isnan(value):
        raise ValueError("The loss or the rule is NaN for some data and values of theta that the prior allows.")
    return Expectation(value, 0.0, "Bayes risk")
