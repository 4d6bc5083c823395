"""The result of ``check``, and the base class of results that have a verdict."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesrule._display import Report
from bayesrule.checking.exact.cdf_deviations import CdfDeviation

# A report with more than MAX_TABLE_ROWS elements shows only those with the smallest p-values.
MAX_TABLE_ROWS, TRUNCATED_ROWS = 20, 10
SINGLE_CHAIN_NOTE = (
    "These draws were read as one chain. Autocorrelation is estimated from their order, so correct draws can fail if "
    "they were shuffled or sorted. If so, pass them in the sampler's order."
)


class Verdict(Report):
    """A result that is true only on a pass."""

    verdict: str

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def assert_passed(self) -> None:
        """Raise ``AssertionError`` with the report unless the verdict is "pass"."""
        if not self:
            raise AssertionError(repr(self))


@dataclass(frozen=True, repr=False, eq=False)
class CheckResult(Verdict):
    """The result of ``check``. It is true only on a pass.

    Attributes
    ----------
    verdict : {"pass", "fail", "inconclusive"}
        "fail" is evidence of a wrong distribution. "pass" is no such evidence from enough draws.
    p_value : float
        Corrected over all tests.
    resolution : float
        The error that this run would detect with probability 0.9: the larger of a shift of a mean, in posterior
        standard deviations, and a relative error of a standard deviation. It includes any error that ``margin`` allows.
    table : DataFrame
        For each element: the exact and sampled mean and sd, effective draws, and its smallest corrected p-value.
    findings : tuple of str
        The faults, most significant first, or the reason why the check is inconclusive.
    draws_needed : int or None
        If more draws would resolve an inconclusive check, about how many in all.
    divergences : int or None
        As recorded in the trace.
    copied : bool
        Whether chains repeat each other or themselves.
    worst_error : float
        The largest error that was observed, in the units of ``resolution``. It includes the Monte Carlo error.
    shape : tuple of int
        The number of chains, and the median number of draws in a chain.
    """

    verdict: str
    p_value: float
    resolution: float
    table: pd.DataFrame
    findings: tuple[str, ...]
    draws_needed: int | None = None
    divergences: int | None = None
    copied: bool = False
    # For plots: the sampled minus the exact CDF of the worst elements, and the half-width of its band.
    departures: dict[str, CdfDeviation] = field(default_factory=dict)
    worst_error: float = np.nan
    shape: tuple[int, int] = (0, 0)

    def _build_view(self) -> tuple[list[str], pd.DataFrame]:
        lines = [f"check: {self.verdict} (p = {self.p_value:.2g}, resolution {self.resolution:.2g})"]
        lines += [f"- {finding}" for finding in self.findings]
        if self.divergences:
            lines.append(f"- The trace records {self.divergences:,} divergences.")
        if self.verdict == "fail" and self.shape[0] == 1 and self.departures:
            lines.append(f"- {SINGLE_CHAIN_NOTE}")
        is_short = len(self.table) <= MAX_TABLE_ROWS
        return lines, self.table if is_short else self.table.nsmallest(TRUNCATED_ROWS, "p_value")
