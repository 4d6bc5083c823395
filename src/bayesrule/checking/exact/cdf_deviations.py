"""The empirical CDF minus the exact CDF, with a simultaneous confidence band. ``plot_check`` draws these curves."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesrule._types import Array
from bayesrule.checking.exact.scored_draws import ScoredDraws
from bayesrule.numerics.autocorrelation import estimate_autocorrelation

MAX_PLOTTED_ELEMENTS = 6
LEVELS = np.linspace(0, 1, 101)[1:-1]
# One curve is equivalent to about this many independent two-sided tests.
EFFECTIVE_TEST_COUNT = 12


class CdfDeviation(NamedTuple):
    """The empirical minus the exact CDF at ``levels``, and the half-width of a ``band`` for the whole curve."""

    levels: Array
    deviation: Array
    band: Array


def compute_cdf_deviations(
    scored: ScoredDraws, table: pd.DataFrame, false_alarm: float, names: Collection[str] | None
) -> dict[str, CdfDeviation]:
    """Return the curves, by name, of the elements with the smallest p-values in ``table``, among any ``names``."""
    rows = np.argsort(table["p_value"].to_numpy(), kind="stable")
    rows = (rows if names is None else rows[table.index[rows].isin(names)])[:MAX_PLOTTED_ELEMENTS]
    if not len(rows):
        return {}
    critical_value = -special.ndtri(false_alarm / (2 * EFFECTIVE_TEST_COUNT))
    weights = None if scored.weights is None else scored.weights.ravel()
    scores = scored.z[np.argsort(scored.table_rows)[rows]]
    # The band uses the larger autocorrelation time, of the scores or of their absolute values.
    folded_times = estimate_autocorrelation(np.abs(scores)).time
    times = np.maximum(folded_times, scored.draw_count / table["ess"].to_numpy()[rows])
    deviations = {}
    for row, z, time in zip(rows, scores, times, strict=True):
        masses = (
            np.bincount(np.searchsorted(special.ndtri(LEVELS), z.ravel()), weights, len(LEVELS) + 1) / scored.draw_count
        )
        band = critical_value * np.sqrt(LEVELS * (1 - LEVELS) * time / scored.draw_count)
        deviations[table.index[row]] = CdfDeviation(LEVELS, np.cumsum(masses)[:-1] - LEVELS, band)
    return deviations
