"""Goodness-of-fit tests of draws against the exact posterior."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.checking.exact.battery import NO_ELEMENT, Outcomes
from bayesrule.checking.exact.cdf_deviations import compute_cdf_deviations
from bayesrule.checking.exact.findings import describe_failures
from bayesrule.checking.exact.resolution import PowerAnalysis
from bayesrule.checking.exact.scored_draws import ScoredDraws
from bayesrule.checking.exact.weights import describe_dominant_weights
from bayesrule.checking.inference.effective_size import estimate_cross_chain_inflation
from bayesrule.checking.inference.repetition import detect_copies
from bayesrule.checking.result import CheckResult
from bayesrule.inputs.arrays import read_number, read_probability
from bayesrule.inputs.draws import Draws, DrawsLike
from bayesrule.models.named import NamedPosterior
from bayesrule.recognition.entry import Model, read_model

COPIED_FINDING = (
    "The chains are copies of each other, or repeat themselves. Give each its own seed, and do not resample."
)
MISSED_MODE_FINDING = (
    "{:,} draws lie at a mode that the numerical integration of this model did not find. The sampler may be right, "
    "and the model's own summary is unreliable."
)
UNTESTED_FINDING = "The verdict leaves out {}: no data depend on it, and its distribution has no CDF to test against."
MARGINALS_ONLY_FINDING = "Under a prior with a point mass, each element's marginal is tested, but not their dependence."
# By default, correct draws fail one check in a thousand, and a pass rules out errors of a quarter of an sd.
DEFAULT_FALSE_ALARM, DEFAULT_TOLERANCE = 1e-3, 0.25


def read_draws(
    draws: DrawsLike, model: NamedPosterior, default_name: str, rename: Mapping[str, str] | None = None
) -> Draws:
    """Return ``draws`` read with the axes of ``model``. An unnamed array gets ``default_name``."""
    return Draws.from_container(draws, rename, default_name, {name: model.get_axes(name) for name in model.variables})


def read_margin(margin: float) -> float:
    if (value := read_number("margin", margin)) < 0:
        raise ValueError(f"margin must be zero or more, not {margin}.")
    return value


def check(
    draws: DrawsLike,
    model: Model,
    rename: Mapping[str, str] | None = None,
    false_alarm: float = DEFAULT_FALSE_ALARM,
    tolerance: float = DEFAULT_TOLERANCE,
    margin: float = 0.0,
) -> CheckResult:
    """Test the location, spread, shape, tails and dependence of draws against the exact posterior.

    Parameters
    ----------
    draws : DataTree, Dataset, dict of arrays, data frame or ``weighted`` draws
        Unlabelled arrays are ``(chain, draw, ...)``. Frames may be wide, with columns such as ``beta[1]``,
        long or tidy. Labelled draws are put in order of chain and draw. Others must be in the sampler's own order,
        from which their autocorrelation is estimated.
    model : ConjugateModel or pm.Model
        The model that the draws are meant to come from.
    rename : dict, optional
        Maps names in the draws to names in the model.
    false_alarm : float
        The probability, over all tests, that correct draws fail.
    tolerance : float
        The largest ``resolution`` that may pass.
    margin : float
        Errors up to this size, in the units of ``resolution``, do not fail. It is for approximate methods.

    Returns
    -------
    CheckResult

    Examples
    --------
    >>> model = br.BetaBinomialModel(2, 10)
    >>> br.check(model.exact_draws(random_seed=1), model).verdict
    'pass'
    >>> br.check({"theta": br.Beta(2, 8).rvs((4, 1000), random_seed=1)}, model).verdict
    'fail'
    """
    return check_named_posterior(draws, read_model(model), rename, false_alarm, tolerance, margin)


def check_named_posterior(
    draws: DrawsLike,
    model: NamedPosterior,
    rename: Mapping[str, str] | None = None,
    false_alarm: float = DEFAULT_FALSE_ALARM,
    tolerance: float = DEFAULT_TOLERANCE,
    margin: float = 0.0,
    plotted_names: Collection[str] | None = None,
) -> CheckResult:
    """Return the result of ``check``, with CDF curves for the worst of the ``plotted_names``, or of all elements."""
    margin = read_margin(margin)
    false_alarm, tolerance = (
        read_probability("false_alarm", false_alarm),
        read_number("tolerance", tolerance, positive=True),
    )
    source = read_draws(draws, model, model.display_names.get(model.var_names[0], model.var_names[0]), rename)
    testable = model.select_testable(source.variables)
    scored = ScoredDraws(testable.named, source)
    result = _check_preconditions(scored, source.divergences)
    if result.findings:
        logger.debug("check: no tests were run. %s", result.findings[0])
    else:
        result = _run_tests(scored, result, false_alarm, tolerance, margin, plotted_names)
    notes = [UNTESTED_FINDING.format(format_items(testable.untested))] if testable.untested else []
    if len(scored.is_determined) > 1 and scored.is_determined.all():
        notes.append(MARGINALS_ONLY_FINDING)
    return replace(result, findings=(*result.findings, *notes))


def _check_preconditions(scored: ScoredDraws, divergences: int | None) -> CheckResult:
    """Return a result without test statistics. It has findings only if the tests cannot be run."""
    result = CheckResult(
        "inconclusive",
        p_value=np.nan,
        resolution=np.inf,
        table=_append_test_columns(scored.table, *np.full((2, len(scored.table)), np.nan)),
        findings=(),
        divergences=divergences,
        shape=(len(scored.chains.lengths), int(np.median(scored.chains.lengths))),
    )
    if scored.invalid_findings:
        return replace(result, verdict="fail", p_value=0.0, findings=tuple(scored.invalid_findings))
    if missed_count := scored.count_missed_draws():
        return replace(result, findings=(MISSED_MODE_FINDING.format(missed_count),))
    if scored.weighting is not None and (finding := describe_dominant_weights(scored.weighting)):
        return replace(result, findings=(finding,))
    return result


def _run_tests(
    scored: ScoredDraws,
    result: CheckResult,
    false_alarm: float,
    tolerance: float,
    margin: float,
    plotted_names: Collection[str] | None,
) -> CheckResult:
    """Return the inconclusive ``result`` completed with the test statistics, the findings and the verdict."""
    # A fault of the chains explains any failed test, so it is listed first.
    is_copied, inflation = _estimate_inflation(scored)
    chain_faults = [COPIED_FINDING] * is_copied + scored.describe_mixing_faults(false_alarm, min(margin, tolerance))
    untestable = scored.describe_untestable_elements()
    scored.add_joint_tests()
    outcomes = scored.battery.evaluate_tests(inflation, margin)
    power = PowerAnalysis(outcomes, scored.lost_variance, false_alarm, margin)
    table = _build_table(scored, outcomes)
    result = replace(
        result,
        p_value=float(outcomes.adjusted_p_value.min()),
        resolution=power.resolution,
        table=table,
        copied=is_copied,
        worst_error=float(power.observed_errors.max()),
        departures=compute_cdf_deviations(scored, table, false_alarm, plotted_names),
    )
    if result.p_value <= false_alarm:
        failures = describe_failures(outcomes, false_alarm, table, scored.table_rows)
        return replace(result, verdict="fail", findings=(*chain_faults, *untestable, *failures))
    if chain_faults or untestable:
        return replace(result, findings=(*chain_faults, *untestable))
    if (power.biases >= tolerance).any():
        finding = f"An error of {result.worst_error:.2g} is within the margin, but over the tolerance of {tolerance:g}."
        return replace(result, findings=(finding,))
    if margin > tolerance:
        # The resolution covers only each element's mean and sd, but the margin also allows other faults.
        strict_outcomes = scored.battery.evaluate_tests(inflation, tolerance)
        if strict_outcomes.adjusted_p_value.min() <= false_alarm:
            failures = describe_failures(strict_outcomes, false_alarm, table, scored.table_rows)
            finding = f"An error is within the margin, but over the tolerance of {tolerance:g}."
            return replace(result, findings=(finding, *failures))
    if power.resolution <= tolerance:
        return replace(result, verdict="pass")
    draws_needed = int(float(f"{power.find_draw_factor(tolerance) * scored.draw_count:.2g}"))
    finding = (
        f"Too few effective draws to rule out an error of {tolerance:g}. About {draws_needed:,} draws in all are "
        f"needed; there are {scored.draw_count:,}."
    )
    return replace(result, findings=(finding,), draws_needed=draws_needed)


def _estimate_inflation(scored: ScoredDraws) -> tuple[bool, float]:
    """Return whether the chains are copies, and the variance inflation of a mean that autocorrelation does not show."""
    walker_count = scored.battery.walker_count
    is_copied, inflation = detect_copies(scored.z, scored.chains, walker_count)
    if scored.chains.is_ragged:
        inflation *= estimate_cross_chain_inflation(scored.z[:, 0], scored.chains)
    if scored.weighting is not None:
        inflation *= scored.weighting.variance_inflation
    logger.debug("check: normal scores, with %d walkers per chain and variance inflation %.3g", walker_count, inflation)
    return is_copied, inflation


def _build_table(scored: ScoredDraws, outcomes: Outcomes) -> pd.DataFrame:
    """Return the table of moments, with each element's effective sample size and smallest adjusted p-value."""
    p_values, ess = np.ones(len(scored.table)), np.zeros(len(scored.table))
    has_element, is_mean = outcomes.first != NO_ELEMENT, outcomes.test == "mean"
    np.minimum.at(p_values, scored.table_rows[outcomes.first[has_element]], outcomes.adjusted_p_value[has_element])
    ess[scored.table_rows[outcomes.first[is_mean]]] = outcomes.effective_draws[is_mean]
    return _append_test_columns(scored.table, ess, p_values)


def _append_test_columns(moments: pd.DataFrame, ess: Array, p_values: Array) -> pd.DataFrame:
    # ``DataFrame.assign`` would take a tenth of a small check's time.
    return pd.DataFrame(np.column_stack([moments, ess, p_values]), moments.index, [*moments, "ess", "p_value"])
