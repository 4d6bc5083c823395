"""Decide the admissibility of a rule, by a theorem or by a verified dominating rule."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesrule._display import Report, build_scalar_table
from bayesrule._logging import logger
from bayesrule._types import Seed
from bayesrule.decision.losses.base import Loss, LossLike, read_loss
from bayesrule.decision.losses.catalogue import Squared
from bayesrule.frequentist.admissibility.binomial_dominance import find_dominating_table
from bayesrule.frequentist.admissibility.comparison import compare
from bayesrule.frequentist.admissibility.improvement import rao_blackwellize
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.rules import base as rules
from bayesrule.frequentist.rules.base import STEIN_DIMENSION, AffineFunction, OnSample, Rule, RuleLike, build_table_rule
from bayesrule.frequentist.rules.calling import read_rule

UNIQUE_BAYES_REASON = "It is the unique Bayes rule for a proper prior, with finite Bayes risk."
UNSUPPORTED_LOSS_REASON = (
    "No theorem here covers this rule under this loss. Most need the loss to be br.losses.Squared()."
)
# A table of actions is linear within this absolute tolerance, and an action is 0 or 1 within a tenth of it.
TABLE_TOLERANCE = 1e-14
# A Rao-Blackwell version is compared at these rates, or at these numbers of standard errors from zero.
COMPARED_RATES, COMPARED_SCORES = [0.15, 0.5, 0.85], np.array([-2.1, 0.3, 1.7])
# It must lower the risk by this fraction, which exceeds the error of its own interpolation.
MIN_IMPROVEMENT = 2e-3


@dataclass(frozen=True, repr=False, eq=False)
class Admissibility(Report):
    """A verdict and its proof.

    Attributes
    ----------
    verdict : {"admissible", "inadmissible", "unknown"}
        "unknown" means that there is no proof either way.
    reason : str
        The theorem that applies, or how the better rule was verified.
    better_rule : Rule or None
        A rule that dominates, if the verdict is "inadmissible".
    """

    verdict: str
    reason: str
    better_rule: Rule | None = None

    @property
    def table(self) -> pd.DataFrame:
        """One row: the ``verdict``, the ``reason`` and the name of any ``better_rule``."""
        better = None if self.better_rule is None else self.better_rule.name
        return build_scalar_table(verdict=self.verdict, reason=self.reason, better_rule=better)

    def _build_view(self) -> tuple[list[str], None]:
        better = [] if self.better_rule is None else [f"better rule: {self.better_rule.name}"]
        return [self.verdict, self.reason, *better], None


def admissibility(rule: RuleLike, experiment: Experiment, loss: LossLike, random_seed: Seed = 0) -> Admissibility:
    """Decide whether some other rule has no more risk at every theta and less at some.

    Parameters
    ----------
    rule, experiment, loss
        As for ``risk``. On a normal experiment, theorems apply only to rules that this library built.
    random_seed : int or Generator
        For the simulation that evaluates an ``OnSample`` rule.

    Returns
    -------
    Admissibility

    Examples
    --------
    >>> br.admissibility(br.rules.linear(1.2, 0), br.experiments.NormalMean(1), br.losses.Squared()).better_rule
    Rule(sample mean)
    """
    result = _classify_rule(rule, read_experiment(experiment), read_loss(loss), random_seed)
    logger.debug("admissibility: %s. %s", result.verdict, result.reason)
    return result


def _classify_rule(rule: RuleLike, experiment: Experiment, loss: Loss, seed: Seed) -> Admissibility:
    if read_rule(rule, experiment, np.zeros(experiment.axes.shape), None).uses_raw_sample:
        return _classify_sample_rule(cast(OnSample, rule), experiment, loss, seed)
    has_same_experiment = isinstance(rule, Rule) and rule.experiment == experiment
    if has_same_experiment and cast(Rule, rule).bayes_for == loss:
        return Admissibility("admissible", UNIQUE_BAYES_REASON)
    if experiment.is_discrete:
        return _classify_binomial_rule(rule, experiment, loss)
    if not isinstance(rule, Rule):
        return Admissibility(
            "unknown", "A plain function cannot be identified by probing. Build the rule with br.rules or bayes_rule."
        )
    if loss != Squared():
        return Admissibility("unknown", UNSUPPORTED_LOSS_REASON)
    if has_same_experiment and rule.dominated_by is not None:
        return Admissibility(
            "inadmissible", "Shrinking past zero never helps, so the positive part dominates it.", rule.dominated_by
        )
    if rule.line is None:
        return Admissibility("unknown", "No theorem here covers this rule.")
    return _classify_affine_rule(rule.line, experiment)


def _classify_affine_rule(line: AffineFunction, experiment: Any) -> Admissibility:
    """Return the verdict on an affine rule for a normal mean or a linear model, under squared error."""
    slope, intercept = line.slope, line.intercept
    if 0 <= slope < 1:
        return Admissibility(
            "admissible", "It is the unique Bayes rule for a normal prior, or for a point mass if its slope is 0."
        )
    if slope < 0:
        reason = "The constant at its fixed point has less variance and no more bias."
        return Admissibility("inadmissible", reason, rules.linear(0, intercept / (1 - slope)))
    if slope > 1 or intercept != 0:
        reason = "The unbiased rule has no bias and no more variance, so it has less risk at every theta."
        return Admissibility("inadmissible", reason, rules.mle(experiment))
    if experiment.axes.size >= STEIN_DIMENSION:
        reason = "From three dimensions on, Berger's form of the James-Stein rule dominates least squares."
        return Admissibility("inadmissible", reason, rules.james_stein(experiment))
    return Admissibility(
        "admissible", "In one or two dimensions the normal mean is admissible (Blyth 1951; Stein 1956)."
    )


def _classify_binomial_rule(rule: Any, experiment: Experiment, loss: Loss) -> Admissibility:
    """Return the verdict on a function of a binomial count, from its table of actions."""
    n = experiment.n
    table = read_rule(rule, experiment, np.zeros(()), ())(np.arange(n + 1))
    nearest_bound = table > 1 / 2
    table = np.where(np.abs(table - nearest_bound) < TABLE_TOLERANCE / 10, nearest_bound, table)
    increases_with_error = loss.is_elementwise and loss.is_shift_invariant and loss.convex
    if increases_with_error and ((table < 0) | (table > 1)).any():
        reason = "It leaves [0, 1]. Moving such an action to the nearer bound lowers its loss at every theta."
        return Admissibility(
            "inadmissible", reason, build_table_rule("kept within [0, 1]", experiment, table.clip(0, 1))
        )
    if loss != Squared():
        return Admissibility("unknown", UNSUPPORTED_LOSS_REASON)
    if np.abs(table - np.linspace(table[0], table[-1], n + 1)).max() <= TABLE_TOLERANCE and table[0] <= table[-1]:
        slope = (table[-1] - table[0]) / n
        if slope == 0:
            reason = "A constant has no risk where theta equals it, and no other rule matches that there and nearby."
        elif table[0] == 0 and table[-1] == 1:
            reason = "x / n is the unique Bayes rule for a uniform prior once the loss is divided by theta (1 - theta)."
        elif table[0] == 0 or table[-1] == 1:
            reason = "It is the unique Bayes rule for a Beta prior once the loss is divided by theta or by 1 - theta."
        else:
            reason = f"It is the unique Bayes rule for Beta({table[0] / slope:.6g}, {(1 - table[-1]) / slope:.6g})."
        return Admissibility("admissible", reason)
    if (better := find_dominating_table(table)) is None:
        return Admissibility(
            "unknown", "It is not the Bayes rule of a Beta prior, and a search found no rule that dominates it."
        )
    reason = "A search found a better rule. The difference in risk is a polynomial, proved not positive on [0, 1]."
    return Admissibility("inadmissible", reason, build_table_rule("found by search", experiment, better))


def _classify_sample_rule(rule: OnSample, experiment: Experiment, loss: Loss, seed: Seed) -> Admissibility:
    """Return "inadmissible" if simulation shows that the Rao-Blackwell version has less risk, or else "unknown"."""
    if not loss.strictly_convex:
        return Admissibility("unknown", "The Rao-Blackwell theorem needs a strictly convex loss from br.losses.")
    better = rao_blackwellize(rule, experiment, seed)
    # The theorem rules out more risk anywhere, so an improvement at any one theta proves dominance.
    if experiment.is_discrete:
        theta = np.array(COMPARED_RATES)
    else:
        theta = np.outer(COMPARED_SCORES, experiment.compute_standard_errors(np.zeros(1))).reshape(
            -1, *experiment.axes.shape
        )
    table = compare(better, rule, experiment, loss, theta, random_seed=seed).table
    is_improved = (table["better"] == "first") & (table["difference"] < -MIN_IMPROVEMENT * table["second"])
    if (table["better"] == "second").any() or not is_improved.any():
        return Admissibility("unknown", "Its Rao-Blackwell version is not measurably better.")
    reason = "By the Rao-Blackwell theorem its mean given the statistic has no more risk, and simulation shows less."
    return Admissibility("inadmissible", reason, better)
