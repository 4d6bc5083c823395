"""Compare groups: by quadrature if they are independent and continuous, and otherwise from joint draws."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrule._display import Report, build_row_index, format_items
from bayesrule._logging import logger
from bayesrule._types import Array, Seed
from bayesrule._warnings import warn_at_call_site
from bayesrule.decision.groups.best import integrate_best
from bayesrule.decision.groups.coordinates import INSEPARABLE_MESSAGE, GroupCoordinates
from bayesrule.decision.groups.differences import integrate_differences
from bayesrule.decision.groups.options import Columns, ComparisonOptions
from bayesrule.decision.groups.simulated import estimate_columns
from bayesrule.decision.sources.sampling_error import ThinTailWarning
from bayesrule.decision.sources.source import PosteriorSource, Source, read_source
from bayesrule.distributions.marginals import Continuous, Marginals
from bayesrule.inputs.arrays import read_probability
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.selection import find_label_indices

# The same number as for a choice among actions. Fewer are drawn if the model has many parameters.
SOBOL_DRAW_COUNT = 65_536
# Continuous groups cannot be compared by draws if more than this fraction of the draws tie at a bound of the support.
MAX_TIED_FRACTION = 1e-4
# A draw within this distance of the lower bound has underflowed.
UNDERFLOW_THRESHOLD = 1e-300
THIN_TAIL_NOTE = (
    "Too few draws lie beyond the ends of an interval, so their mcse is inf. Use more draws, or a lower prob."
)
NAN_REGRET_NOTE = "expected_regret is NaN where a tail is too heavy for it to be computed."


@dataclass(frozen=True, repr=False, eq=False)
class GroupComparison(Report):
    """The result of ``compare_groups``.

    Attributes
    ----------
    table : DataFrame
        One row for each group: its ``mean``; ``prob_best``, the probability that it is the best; and
        ``expected_regret``, its mean distance from the best value. With a baseline, also ``prob_beats_baseline``;
        ``difference``, the mean of theta - baseline; and ``lift``, the median of theta / baseline - 1. The last two
        have equal-tailed intervals, in the columns that end in ``_lower`` and ``_upper``.
    mcse : DataFrame
        The Monte Carlo standard error of each number in the table. It is 0 where the number is exact.
    method : {"quadrature", "draws"}
        The method that computed the table.
    baseline, prob, best
        The arguments of ``compare_groups``.
    notes : tuple of str
        The reason for each omitted or non-finite result.
    """

    table: pd.DataFrame
    mcse: pd.DataFrame
    method: str
    baseline: Hashable | None
    prob: float
    best: str
    notes: tuple[str, ...] = ()

    def _build_view(self) -> tuple[list[str], pd.DataFrame]:
        lines = [f"Groups compared by {self.method}; the {self.best} is best"]
        if self.baseline is not None:
            lines.append(f"Against the baseline {self.baseline}, with {100 * self.prob:g}% intervals")
        if self.method == "draws":
            lines.append(f"The mcse of prob_best is at most {self.mcse['prob_best'].max():.2g}; see .mcse for the rest")
        return [*lines, *self.notes], self.table


def compare_groups(
    source: Source,
    baseline: Hashable | None = None,
    var_name: str | list[str] | None = None,
    prob: float = 0.95,
    best: str = "highest",
    random_seed: Seed = None,
) -> GroupComparison:
    """Compute each group's probability of being best, expected regret, and difference and lift against a baseline.

    Independent continuous groups are integrated, to 1e-8. Other groups are compared by joint draws.

    Parameters
    ----------
    source, random_seed
        As for ``bayes_estimate``.
    baseline : label, optional
        The group with which the others are compared. Groups without labels are identified by position.
    var_name : str or list of str, optional
        A variable with one dimension, along the groups. Or a list of scalar variables, such as ``["p_A", "p_B"]``.
    prob : float
        The probability of each interval.
    best : {"highest", "lowest"}
        Whether the highest or the lowest value is best. It does not change the sign of a difference or a lift.

    Returns
    -------
    GroupComparison

    Examples
    --------
    >>> arms = br.BetaBinomialModel({"A": 120, "B": 145}, 2400)
    >>> br.compare_groups(arms, baseline="A").table.loc["B", ["prob_best", "lift"]].round(3).to_dict()
    {'prob_best': 0.943, 'lift': 0.207}
    """
    if best not in ("highest", "lowest"):
        raise ValueError(f'best must be "highest" or "lowest", not {best!r}.')
    prob = read_probability("prob", prob)
    posterior = read_source(source, var_name)
    axes, marginals = _read_groups(posterior, var_name)
    index = build_row_index(axes.build_coords())
    baseline_index = None if baseline is None else find_label_indices([baseline], index, "The list of groups").item()
    options = ComparisonOptions(best == "highest", baseline_index, (1 - prob) / 2)
    # Values may round to a bound of the support or overflow, and means may be infinite.
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        if marginals is not None and _is_integrable(marginals, options) and posterior.is_independent():
            logger.debug("compare_groups: using quadrature, since the groups are independent and continuous")
            method = "quadrature"
            values = _compare_by_quadrature(marginals, options)
            errors = {name: np.zeros(len(index)) for name in values}
        else:
            logger.debug("compare_groups: using draws, since quadrature needs exact, independent, continuous marginals")
            method = "draws"
            values, errors = _compare_by_draws(posterior, marginals, len(index), options, random_seed)
    notes = [NAN_REGRET_NOTE] if np.isnan(values["expected_regret"]).any() else []
    if np.isinf(list(errors.values())).any():
        notes.append(THIN_TAIL_NOTE)
        warn_at_call_site(THIN_TAIL_NOTE, ThinTailWarning)
    if baseline is not None and "lift" not in values:
        notes.append(
            f"Lift is left out: the baseline {baseline} can be negative or zero, so a ratio to it means nothing."
        )
    table, mcse = pd.DataFrame(values, index=index), pd.DataFrame(errors, index=index)
    return GroupComparison(table, mcse, method, baseline, prob, best, tuple(notes))


def _read_groups(posterior: PosteriorSource, var_name: str | list[str] | None) -> tuple[Axes, Marginals | None]:
    """Return the axis of the groups, and their marginals if those are exact."""
    if isinstance(var_name, list | tuple):
        axes, marginals = Axes.from_dim("group", len(var_name), pd.Index(var_name)), posterior.get_scalar_marginals()
        if len(set(var_name)) < len(var_name):
            raise ValueError(f"var_name repeats a name: {format_items(var_name)}. Name each group once.")
    else:
        axes, marginals = posterior.axes, posterior.marginals
    if len(axes.dims) > 1:
        raise ValueError(
            f"compare_groups needs one dimension, along the groups, but there are {format_items(axes.dims)}. Select "
            "along the others first, with .sel() on model.marginal(name) or on the draws, and pass that."
        )
    if axes.size < 2:
        raise ValueError(
            "compare_groups needs two or more groups, but the variable is a scalar. Choose another var_name, or list "
            'several scalar variables, as in var_name=["p_A", "p_B"].'
        )
    return axes, marginals


def _is_integrable(marginals: Marginals, options: ComparisonOptions) -> bool:
    # The lift is integrated as a log ratio, which does not exist if a group other than the baseline can be negative.
    return (
        isinstance(marginals, Continuous)
        and bool((marginals.var() > 0).all())
        and (marginals.support()[0] >= 0 or not _has_positive_baseline(marginals, options))
    )


def _has_positive_baseline(marginals: Marginals, options: ComparisonOptions) -> bool:
    return options.baseline is not None and marginals.take([options.baseline]).support()[0] >= 0


def _compare_by_quadrature(marginals: Marginals, options: ComparisonOptions) -> Columns:
    coordinates = GroupCoordinates(marginals)
    columns = {"mean": marginals.mean(), **integrate_best(marginals, coordinates, options)}
    if options.baseline is not None:
        columns |= integrate_differences(marginals, coordinates, options, _has_positive_baseline(marginals, options))
    return columns


def _compare_by_draws(
    posterior: PosteriorSource, marginals: Marginals | None, group_count: int, options: ComparisonOptions, seed: Seed
) -> tuple[Columns, Columns]:
    """Return the columns and their standard errors. The means are exact if ``marginals`` is given."""
    sample = posterior.draw_sample(seed, SOBOL_DRAW_COUNT)
    draws = np.ascontiguousarray(np.moveaxis(np.concatenate(list(sample.values.values()), axis=-1), -1, 0))
    if len(draws) != group_count:
        vector_names = [name for name, axes in sample.axes.items() if axes.size > 1]
        raise ValueError(
            f"Each name in a var_name list must be one number, but {format_items(vector_names)} has several. Name it "
            "alone."
        )
    if isinstance(marginals, Continuous):
        _validate_ties(draws, marginals, options)
    has_lift = options.baseline is not None and bool((draws[options.baseline] > 0).all())
    if has_lift and marginals is not None:
        mass_at_zero = marginals.take([options.baseline]).cdf(np.zeros(1))
        has_lift = _has_positive_baseline(marginals, options) and not mass_at_zero.any()
    estimates = estimate_columns(draws, sample, options, has_lift)
    values = {name: estimate.value for name, estimate in estimates.items()}
    errors = {name: estimate.mcse * posterior.error_factor for name, estimate in estimates.items()}
    if marginals is None:
        return values, errors
    exact = {"mean": marginals.mean()}
    if options.baseline is not None:
        exact["difference"] = options.insert_baseline(options.subtract_baseline(exact["mean"]))
    if not np.isfinite(exact["mean"]).all():
        exact["expected_regret"] = np.full(group_count, np.nan)  # the mean of the draws would be finite, and wrong
    return values | exact, errors | {name: np.zeros(group_count) for name in exact}


def _validate_ties(draws: Array, marginals: Marginals, options: ComparisonOptions) -> None:
    """Raise if ``draws`` (group, chain, draw) often tie by rounding to a bound, as under a very vague prior."""
    low, high = marginals.support()
    draws = np.where(np.abs(draws - low) < UNDERFLOW_THRESHOLD, low, draws)
    references = [draws.max(axis=0) if options.highest_is_best else draws.min(axis=0)]
    if options.baseline is not None:
        references.append(draws[options.baseline])
    for values in references:
        is_tied = np.isin(values, (low, high)) & ((draws == values).sum(axis=0) > 1)
        if is_tied.mean() > MAX_TIED_FRACTION:
            raise ValueError(INSEPARABLE_MESSAGE)
