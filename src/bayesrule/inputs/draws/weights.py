"""Weighted draws, as from importance sampling, nested sampling and sequential Monte Carlo."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._logging import logger
from bayesrule._types import Array, Numbers, Table
from bayesrule.inputs.arrays import unpack_container
from bayesrule.inputs.draws.nested_sampling import estimate_log_volume_sd
from bayesrule.inputs.draws.variable import VariableDraws
from bayesrule.numerics.importance.weights import count_effective_draws

# R's posterior package stores weights under this name.
LOG_WEIGHT = ".log_weight"
# Column names such as weight, logwt, importance_weights and lw__.
WEIGHT_COLUMN = re.compile(r"\.?((?P<log>log|ln)[_. ]?)?(importance[_. ]?)?(weights?|wts?|(?(log)w|lw))(__)?", re.I)
# In a dict, "weights" is far more often a parameter, so only the names of log weights match.
LOG_WEIGHT_KEY = re.compile(r"\.?(log|ln)[_. ]?(importance[_. ]?)?(weights?|wts?)", re.I)
# With a smaller effective sample size, a few weights dominate, and no error can be estimated.
MIN_EFFECTIVE_DRAWS = 100


@dataclass(frozen=True, eq=False)
class Weighted:
    """The arguments of ``weighted``, which are parsed when the draws are used."""

    draws: Any
    log_weights: Any


def weighted(draws: xr.DataTree | Table | Numbers, log_weights: Numbers) -> Weighted:
    """Give each draw a weight. The result is accepted wherever draws are, and a sampler under test may return it.

    Parameters
    ----------
    draws : trace, dict of arrays, array or data frame
        Keep them in the order in which the sampler made them.
    log_weights : array
        The logarithm of each draw's weight, up to a constant, as ``(chain, draw)`` or as one vector. Plain arrays of
        draws begin with the same axes. A weight may be zero, and its logarithm ``-inf``.

    Examples
    --------
    >>> x = np.random.default_rng(1).uniform(size=4000)
    >>> draws = br.weighted(x, 2 * np.log(x) + 8 * np.log1p(-x))
    >>> br.check(draws, br.BetaBinomialModel(2, 10)).verdict
    'pass'
    """
    if isinstance(draws, Weighted):
        raise TypeError("These draws are weighted already. Add the two sets of log weights, and call weighted once.")
    return Weighted(draws, log_weights)


def unpack_weights(sample: Weighted) -> tuple[Any, Any]:
    """Return the draws and the log weights.

    A vector of log weights becomes a column of a frame, and None is returned in its place. Beside plain arrays it
    shows that their first axis has the draws, so they get a chain axis.
    """
    draws, log_weights = sample.draws, sample.log_weights
    frame = None if isinstance(draws, xr.DataArray | xr.Dataset | xr.DataTree | Mapping) else unpack_container(draws)[0]
    if isinstance(frame, pd.DataFrame) and np.ndim(log_weights) == 1:
        if LOG_WEIGHT in frame:
            raise ValueError(f"These draws have weights already, in the column {LOG_WEIGHT!r}. Drop one of the two.")
        if len(log_weights) != len(frame):
            raise ValueError(f"There are {len(log_weights):,} log weights for {len(frame):,} rows of draws.")
        is_by_label = isinstance(log_weights, pd.Series) and isinstance(draws, pd.DataFrame)
        column = log_weights if is_by_label else np.asarray(log_weights)
        return frame.assign(**{LOG_WEIGHT: column}), None
    if np.ndim(log_weights) != 1 or isinstance(log_weights, xr.DataArray):
        return draws, log_weights

    def add_chain_axis(array: Any) -> Any:
        is_labelled = isinstance(array, xr.DataArray | xr.Dataset | xr.DataTree | pd.Series | pd.DataFrame)
        return array if is_labelled or np.shape(array)[:1] != (len(log_weights),) else np.asarray(array)[None]

    if isinstance(draws, Mapping) and not isinstance(draws, xr.Dataset | xr.DataTree):
        return {name: add_chain_axis(array) for name, array in draws.items()}, log_weights
    return add_chain_axis(draws), log_weights


def validate_no_weight_column(frame: pd.DataFrame, variables: set[str]) -> None:
    """Raise if a column appears to have weights, unless it is ``LOG_WEIGHT`` or one of the known ``variables``."""
    for column in frame.columns:
        match = WEIGHT_COLUMN.fullmatch(column) if isinstance(column, str) else None
        if match is None or column in (LOG_WEIGHT, *variables) or not pd.api.types.is_numeric_dtype(frame[column]):
            continue
        is_log = match["log"] is not None or column.strip("._").lower() == "lw"
        if is_log or (frame[column] >= 0).all():
            code = f"frame[{column!r}]" if is_log else f"np.log(frame[{column!r}])"
            raise ValueError(
                f"The column {column!r} looks like weights, and to ignore them would give a wrong answer. If it is, "
                f"pass br.weighted(frame.drop(columns={column!r}), {code}). If it is a parameter, drop or rename it."
            )


def validate_no_weight_entry(draws: Mapping[Any, Any], variables: set[str]) -> None:
    """Raise if a key appears to name log weights, unless it is ``LOG_WEIGHT`` or one of the known ``variables``."""
    for name in draws:
        if name not in (LOG_WEIGHT, *variables) and LOG_WEIGHT_KEY.fullmatch(str(name)):
            raise ValueError(
                f"The entry {name!r} looks like weights, and to ignore them would give a wrong answer. If it is, "
                f"pass br.weighted(draws, draws.pop({name!r})). If it is a parameter, drop or rename it."
            )


@dataclass(frozen=True, eq=False)
class Weights:
    """Normalised weights. ``values`` has the shape (chain, draw) and a mean of 1.

    The other fields are set only for a nested sampling run. Its draws are sorted by likelihood, which would be
    mistaken for autocorrelation, so ``permutation`` shuffles them. Its prior volumes are random, which multiplies the
    variance of any mean by up to ``variance_inflation``.
    """

    values: Array
    permutation: Array | None = None
    variance_inflation: float = 1.0

    @classmethod
    def from_log_weights(cls, log_weights: Array) -> Weights:
        if np.isnan(log_weights).any() or not np.isfinite(log_weights.max()):
            raise ValueError("Each log weight must be a number or -inf, and at least one must be a number.")
        values = np.exp(log_weights.astype(float) - log_weights.max())
        values /= values.mean()
        log_volume_sd = estimate_log_volume_sd(values[0]) if len(values) == 1 else None
        if log_volume_sd is None:
            return cls(values)
        logger.debug("Treating the weights as a nested sampling run, with a log-volume sd of %.3g", log_volume_sd)
        permutation = np.random.default_rng(0).permutation(values.size)
        return cls(values[:, permutation], permutation, 1 + log_volume_sd**2)

    @cached_property
    def effective_draws(self) -> float:
        """Kish's effective sample size."""
        return float(count_effective_draws(self.values.ravel()))

    def align_draws(self, variable: VariableDraws) -> VariableDraws:
        """Return the draws in the order of the weights.

        A draw of zero weight may be invalid, such as NaN, so it is replaced by the last draw of positive weight.
        """
        values = variable.values if self.permutation is None else variable.values[:, self.permutation]
        if not self.values.all():
            is_positive = self.values.ravel() > 0
            indices = np.where(is_positive, np.arange(is_positive.size), is_positive.argmax())
            values = values.reshape(-1, *values.shape[2:])[np.maximum.accumulate(indices)].reshape(values.shape)
        return replace(variable, values=values)
