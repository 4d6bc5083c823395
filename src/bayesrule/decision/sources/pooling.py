"""Test by R-hat whether the chains, or groups of rows, that a decision would pool have one distribution."""

from collections.abc import Collection

import numpy as np

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.checking.inference.separation import GroupedDraws, Separation, find_separation
from bayesrule.inputs.draws import names
from bayesrule.inputs.draws.partitions import Partition, find_partitions
from bayesrule.inputs.draws.positional import LAST_AXIS_REMEDY, MIN_AMBIGUOUS_CHAINS
from bayesrule.inputs.draws.variable import VariableDraws
from bayesrule.inputs.draws.weights import Weights

# The limit on R-hat for groups that are known to be chains (Gelman and others 2013). The mcse covers less.
MAX_RHAT_OF_CHAINS = 1.1
# The limit for groups that may be elements, of which any significant difference is evidence (Vehtari and others 2021).
MAX_RHAT_OF_AMBIGUOUS_GROUPS = 1.01

POOLING_REMEDY = "pass them as one chain: np.concatenate(draws)[None], for an array (chain, draw, ...)"


def validate_pooling(name: str, variable: VariableDraws, weights: Weights | None, parameters: Collection[str]) -> None:
    """Raise ``ValueError`` if the chains of ``variable`` disagree, or the groups that any other column defines.

    ``parameters`` are the columns that the user named as variables, which therefore define no groups.
    """
    if weights is not None and weights.permutation is not None:  # a nested run, whose draws are ordered by likelihood
        return
    values = variable.values.reshape(-1, variable.axes.size)
    draws = GroupedDraws(values, None if weights is None else weights.values.ravel(), variable.chains.lengths)
    for partition in find_partitions(variable.chains, exclude=parameters):
        _validate_partition(name, variable, draws, partition)
    if len(draws.lengths) > 1:
        _validate_chains(name, variable, draws)


def _validate_chains(name: str, variable: VariableDraws, draws: GroupedDraws) -> None:
    is_ambiguous = variable.chains.is_positional
    max_rhat = MAX_RHAT_OF_AMBIGUOUS_GROUPS if is_ambiguous else MAX_RHAT_OF_CHAINS
    # Very many chains sample the posterior together, even if their ranges do not overlap.
    separation = find_separation(draws, max_rhat, may_be_disjoint=len(draws.lengths) >= MIN_AMBIGUOUS_CHAINS)
    if separation is None:
        return
    evidence = _describe_separation(name, variable, draws, separation)
    if is_ambiguous:
        raise ValueError(
            f"{name} has shape {variable.values.shape}, but as (chain, draw, ...) its chains disagree: {evidence}. "
            f"{LAST_AXIS_REMEDY} If the first axis does hold chains, they have not converged: run them for longer, "
            f"or leave out more warm-up. To pool them with equal weight all the same, {POOLING_REMEDY}."
        )
    raise ValueError(
        f"The chains disagree: {evidence}. A decision would depend on where each chain started. Run them for longer, "
        f"leave out more warm-up, or leave out a chain that is stuck. To pool them with equal weight all the same, "
        f"{POOLING_REMEDY}."
    )


def _validate_partition(name: str, variable: VariableDraws, draws: GroupedDraws, partition: Partition) -> None:
    order = np.argsort(partition.codes, kind="stable")
    weights = None if draws.weights is None else draws.weights[order]
    groups = GroupedDraws(draws.values[order], weights, np.bincount(partition.codes))
    first_rows = np.cumsum(groups.lengths) - groups.lengths
    if np.array_equal(groups.values, groups.values[first_rows].repeat(groups.lengths, axis=0)):
        return  # each group repeats one draw, as a Metropolis chain does after rejections
    separation = find_separation(groups, MAX_RHAT_OF_AMBIGUOUS_GROUPS, may_be_disjoint=False)
    if separation is None:
        return
    evidence = _describe_separation(name, variable, groups, separation)
    if partition.column in (names.ROW_INDEX, names.JOINED_FRAME):
        raise ValueError(
            f"The frame's index splits the draws into {len(partition.labels):,} groups that disagree: {evidence}. If "
            "they are elements, pass each group's rows separately. If they are chains, they have not converged. To "
            "pool them all the same, pass frame.reset_index(drop=True)."
        )
    column = partition.column
    raise ValueError(
        f"The column {column!r}, with the values {format_items(partition.labels)}, splits the draws into groups that "
        f"disagree: {evidence}. If it labels elements, pass each group's rows separately, as from "
        f"frame.groupby({column!r}). If it marks chains, they have not converged. If it is a parameter, or to pool "
        "the groups all the same, drop it."
    )


def _describe_separation(name: str, variable: VariableDraws, groups: GroupedDraws, separation: Separation) -> str:
    element_name = variable.axes.format_element_names(name)[separation.element]
    group_values: list[Array] = np.split(groups.values[:, separation.element], np.cumsum(groups.lengths)[:-1])
    means, sds = ([float(f"{statistic(values):.4g}") for values in group_values] for statistic in (np.mean, np.std))
    return (
        f"{element_name} has the means {format_items(means)} and the sds {format_items(sds)} (R-hat "
        f"{separation.rhat:.3g})"
    )
