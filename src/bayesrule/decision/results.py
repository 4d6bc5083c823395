"""The results of ``bayes_estimate`` and ``expected_loss``."""

from dataclasses import dataclass

import pandas as pd

from bayesrule._display import Report, tabulate_columns
from bayesrule._types import Value


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Report):
    """A Bayes action.

    Attributes
    ----------
    action : float or DataArray
        The action with the minimum posterior expected loss.
    expected_loss : float or DataArray
        That minimum expected loss; for each element if the loss is elementwise.
    mcse : float or DataArray
        The Monte Carlo standard error of the action. It is 0 if the answer is exact. Where the actions of a
        ``Joint`` loss tie, it is at least half their range.
    method : {"formula", "quadrature", "draws"}
        The method that computed the action.
    """

    action: Value
    expected_loss: Value
    mcse: Value
    method: str

    @property
    def table(self) -> pd.DataFrame:
        """The ``action``, its ``mcse`` and its ``expected_loss``, one row per element."""
        return tabulate_columns(action=self.action, mcse=self.mcse, expected_loss=self.expected_loss)

    def _build_view(self) -> tuple[list[str], pd.DataFrame]:
        return [f"Bayes estimate, by {self.method}"], self.table


@dataclass(frozen=True, repr=False, eq=False)
class Expectation(Report):
    """An expected value.

    Attributes
    ----------
    value : float or DataArray
        The value.
    mcse : float or DataArray
        Its Monte Carlo standard error. It is 0 if the value is exact.
    name : str
        The name of the quantity.
    """

    value: Value
    mcse: Value
    name: str = "Expected loss"

    @property
    def table(self) -> pd.DataFrame:
        """The ``value`` and its ``mcse``, one row per element."""
        return tabulate_columns(value=self.value, mcse=self.mcse)

    def _build_view(self) -> tuple[list[str], pd.DataFrame]:
        return [self.name], self.table
