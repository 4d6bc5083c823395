"""The risk of a rule: its expected loss over repeated data, at each theta."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrule._display import Report, tabulate_columns
from bayesrule._types import Numbers, Seed, Transform, Value
from bayesrule.decision.losses.base import LossLike
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.risk.exact import compute_exact_moments, select_exact_method
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.risk.simulation import Simulation
from bayesrule.frequentist.rules.base import RuleLike


@dataclass(frozen=True, repr=False, eq=False)
class Risk(Report):
    """A rule's performance at each theta.

    Attributes
    ----------
    value : float or DataArray
        The expected loss.
    mcse : float or DataArray
        Its Monte Carlo standard error. It is 0 if the value is exact.
    bias, variance : float or DataArray
        Of the action as an estimate. For a vector, the bias is given for each element and the variance is
        their total. Both are NaN if the action does not have the shape of the estimand.
    """

    value: Value
    mcse: Value
    bias: Value
    variance: Value

    @property
    def table(self) -> pd.DataFrame:
        """The four attributes, with one row per theta. The bias of a vector is omitted."""
        bias = {"bias": self.bias} if np.shape(self.bias) == np.shape(self.value) else {}
        return tabulate_columns(value=self.value, mcse=self.mcse, **bias, variance=self.variance)

    def _build_view(self) -> tuple[list[str], pd.DataFrame]:
        return ["Risk"], self.table


def risk(
    rule: RuleLike,
    experiment: Experiment,
    loss: LossLike,
    theta: Numbers,
    transform: Transform | None = None,
    random_seed: Seed = None,
    n_jobs: int = 1,
    progressbar: bool = True,
) -> Risk:
    """Return the expected loss of a rule over repeated data.

    It is an exact sum for ``Binomial`` and a quadrature for ``NormalMean``. For ``Linear``, and for any
    ``OnSample`` rule, it is simulated to a standard error under one percent.

    Parameters
    ----------
    rule : callable
        A function of the experiment's sufficient statistic, or a ``rules.OnSample``.
    experiment : Binomial, NormalMean or Linear
        From ``bayesrule.experiments``.
    loss : callable
        ``loss(theta, action)``. An elementwise loss is summed over a vector.
    theta : float or array
        The true values. For ``Linear``, a vector or a matrix with one in each row.
    transform : callable, optional
        The estimand. It may reduce a vector, on the last axis.
    random_seed, n_jobs, progressbar
        For a simulation. The result does not depend on ``n_jobs``.

    Returns
    -------
    Risk

    Examples
    --------
    >>> coin = br.experiments.Binomial(10)
    >>> br.risk(br.rules.mle(coin), coin, br.losses.Squared(), [0.1, 0.5]).value.values.round(6)
    array([0.009, 0.025])
    """
    points, axes = read_experiment(experiment).read_theta(theta)
    evaluator = LossEvaluator.from_arguments(experiment, loss, transform, points)
    prepared = evaluator.prepare_rule(rule, points)
    if select_exact_method("risk", [rule], experiment):
        value, bias, variance = compute_exact_moments(prepared, evaluator, points, evaluator.is_point_estimation)
        return Risk(
            axes.wrap_result(value),
            axes.wrap_result(np.zeros(len(value))),
            axes.wrap_result(bias),
            axes.wrap_result(variance),
        )
    estimates = Simulation([prepared], evaluator).estimate_risks(points, random_seed, n_jobs, progressbar)
    bias_axes = axes + evaluator.axes if evaluator.is_point_estimation else axes
    return Risk(
        value=axes.wrap_result(np.array([estimate.value for estimate in estimates])),
        mcse=axes.wrap_result(np.array([estimate.reported_mcse for estimate in estimates])),
        bias=bias_axes.wrap_result(np.array([estimate.bias for estimate in estimates])),
        variance=axes.wrap_result(np.array([estimate.variance.sum() for estimate in estimates])),
    )
