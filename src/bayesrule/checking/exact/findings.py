"""Format the failed tests as findings, in descending order of significance."""

from collections import Counter

import numpy as np
import pandas as pd

from bayesrule._types import Array
from bayesrule.checking.exact.battery import Outcomes
from bayesrule.checking.exact.catalogue import TESTS, to_variance_ratio

MAX_FINDINGS = 8
MOMENT_TESTS, SHAPE_TESTS = ("mean", "variance"), ("skew", "kurtosis", "fine shape")
# An error of this size in the mean or the variance of the normal scores distorts every test of shape.
GROSS_ERROR = 0.5


def describe_failures(outcomes: Outcomes, false_alarm: float, table: pd.DataFrame, table_rows: Array) -> list[str]:
    """Return a finding for each test that fails at ``false_alarm``, unless another failure explains it.

    ``table`` has the moments of each element, and ``table_rows`` maps a parameter's index to its row.
    """
    failed = outcomes[outcomes.adjusted_p_value <= false_alarm]
    failed = failed[np.lexsort((-failed.statistic, failed.adjusted_p_value))]
    # A wrong mean or sd explains an outlier in that element, and any less significant failure of its shape.
    moments = failed[np.isin(failed.test, MOMENT_TESTS)]
    has_explained_outlier = set(moments.first)
    has_explained_shape = set(moments.first[np.abs(moments.mean) > GROSS_ERROR])
    reported = []
    for index, (test, element) in enumerate(zip(failed.test, failed.first, strict=True)):
        if test in MOMENT_TESTS:
            has_explained_shape.add(element)
        is_explained_shape = test in SHAPE_TESTS and element in has_explained_shape
        if not is_explained_shape and not (test == "outlier" and element in has_explained_outlier):
            reported.append(index)
    # The findings are divided among the tests, so that one fault in many elements does not hide another fault.
    max_per_test = max(1, MAX_FINDINGS // len(set(failed.test[reported])))
    counts, findings = Counter[str](), list[str]()
    for index in reported:
        counts[failed.test[index]] += 1
        if counts[failed.test[index]] <= max_per_test and len(findings) < MAX_FINDINGS:
            findings.append(_format_finding(failed[index], table, table_rows))
    omitted_count = len(reported) - len(findings)
    return [*findings, f"and {omitted_count:,} more"] if omitted_count else findings


def _format_finding(outcome: Outcomes, table: pd.DataFrame, table_rows: Array) -> str:
    """Return the finding for ``outcome``, which is a single record."""
    element, mean = table.iloc[table_rows[outcome.first]], float(outcome.mean)
    size, ratio, is_high = abs(mean), np.sqrt(np.maximum(to_variance_ratio(outcome.mean), 0)), mean > 0
    # A user can verify raw moments, so those are reported if their error has the sign of the normal scores' error.
    if outcome.test == "mean":
        shift = (element["mean"] - element["exact_mean"]) / element["exact_sd"]
        size = abs(shift) if shift * mean > 0 else size
    if outcome.test == "variance":
        ratio = element["sd"] / element["exact_sd"]
        if not (ratio > 0 and (ratio - 1) * mean > 0):
            return f"{element.name}: too {'few' if is_high else 'many'} draws near the exact median (spread)"
    return TESTS[str(outcome.test)].finding.format(
        name=element.name,
        other=table.index[table_rows[outcome.second]],
        size=size,
        ratio=ratio,
        side="high" if is_high else "low",
        width="wide" if is_high else "narrow",
        distance="far from" if is_high else "near",
        often="often" if is_high else "seldom",
    )
