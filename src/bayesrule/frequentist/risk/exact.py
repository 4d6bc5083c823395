"""Exact risk, by a sum or by quadrature over a scalar sufficient statistic."""

import operator
from functools import partial
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.frequentist.experiments.base import Expect, Experiment
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.rules.base import OnSample, call_untraced
from bayesrule.frequentist.rules.calling import VectorisedRule

# If a risk is NaN, the rule is called at these normal scores of the statistic, to find whether it is the cause.
DIAGNOSTIC_SCORES = np.linspace(-8, 8, 161)[:, None]


def is_exact(rule: Any, experiment: Experiment) -> bool:
    """Return whether the risk of ``rule`` needs no simulation, because it is a function of a scalar statistic."""
    return experiment.is_scalar and not isinstance(rule, OnSample)


def select_exact_method(caller: str, rules: list[Any], experiment: Experiment) -> bool:
    """Return whether the risks of all ``rules`` are exact, and log the method with its reason."""
    are_exact = all(is_exact(rule, experiment) for rule in rules)
    if are_exact:
        method = "exact sum" if experiment.is_discrete else "quadrature"
        logger.debug("%s: %s, because the statistic of %r is a scalar", caller, method, experiment)
    else:
        reason = "a rule needs the raw sample" if experiment.is_scalar else "the statistic is a vector"
        logger.debug("%s: simulation, because %s", caller, reason)
    return are_exact


def compute_exact_risk(rule: VectorisedRule, evaluator: LossEvaluator, theta: Array, allow_nan: bool = False) -> Array:
    return compute_exact_moments(rule, evaluator, theta, include_errors=False, allow_nan=allow_nan)[0]


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the user's rule and loss may be infinite in the tails
def compute_exact_moments(
    rule: VectorisedRule, evaluator: LossEvaluator, theta: Array, include_errors: bool, allow_nan: bool = False
) -> tuple[Array, Array, Array]:
    """Return the risk, the bias and the variance of ``rule`` at each of ``theta``.

    The last two are NaN unless ``include_errors``. A risk that is NaN raises ValueError unless ``allow_nan``.
    """
    estimands = evaluator.compute_finite_estimand(theta)[:, None]
    risk, bias, variance = np.full((3, len(theta)), np.nan)
    # Tracing a smooth loss such as squared error would only spend time on locating its zero.
    call = call_untraced if evaluator.loss.strictly_convex and evaluator.loss.is_shift_invariant else operator.call

    def fill_batch(batch: slice, expect: Expect) -> None:
        estimand = estimands[batch]
        risk[batch] = expect(lambda x, row: call(partial(evaluator, estimand[row]), rule(x)))
        if include_errors:
            bias[batch] = expect(lambda x, row: rule(x) - estimand[row])
            mean = estimand + bias[batch, None]
            variance[batch] = expect(lambda x, row: call_untraced(np.square, rule(x) - mean[row]))

    for batch, expect in evaluator.experiment.iterate_expectations(theta):
        fill_batch(batch, expect)
    if not allow_nan and len(undefined := theta[np.isnan(risk)]):
        rule.compute_checked_actions(evaluator.experiment.simulate_statistic(undefined[0], DIAGNOSTIC_SCORES))
        raise ValueError(f"The loss or the rule is NaN for some data at theta = {undefined[0]:.6g}.")
    return risk, bias, variance
