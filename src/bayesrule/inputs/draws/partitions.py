"""Find auxiliary columns that partition the draws into groups: their values have the pattern of labels."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesrule._types import Array
from bayesrule.inputs.draws.variable import Chains

# A label has at least this many draws, on average.
MIN_DRAWS_PER_LABEL = 10


@dataclass(frozen=True, eq=False)
class Partition:
    """``labels`` are the distinct values of ``column``, and ``codes`` has each draw's index among them."""

    column: Hashable
    labels: pd.Index
    codes: Array


def find_partitions(chains: Chains, exclude: Collection[str]) -> Iterator[Partition]:
    """Yield a partition for each auxiliary column that has few values, which are text or have a regular pattern."""
    for name, column in chains.get_columns().items():
        if str(name) in exclude or _is_continuous(column):
            continue
        try:
            codes, labels = pd.factorize(column, use_na_sentinel=False)
        except TypeError:  # unhashable cells, such as lists, are not labels
            continue
        if np.array_equal(codes, chains.compute_chain_indices()):  # it identifies the chains, as their seeds do
            continue
        has_few_values = 1 < len(labels) <= len(codes) / MIN_DRAWS_PER_LABEL
        if has_few_values and (pd.api.types.infer_dtype(labels) == "string" or _has_label_pattern(codes, chains)):
            yield Partition(name, pd.Index(labels), codes)


def _is_continuous(column: Array) -> bool:
    """Return whether two interior draws have unique float values. This avoids factorising most columns."""
    probes = column[[len(column) // 3, len(column) // 2]]
    return column.dtype.kind == "f" and all(np.count_nonzero(column == probe) == 1 for probe in probes)


def _has_label_pattern(codes: Array, chains: Chains) -> bool:
    """Return whether the codes are equally frequent, come in runs of one length, or have one long run per chain."""
    counts = np.bincount(codes)
    if counts.min() == counts.max():
        return True
    is_run_start = np.append(True, codes[1:] != codes[:-1])
    run_lengths = np.diff(np.flatnonzero(is_run_start))
    if len(run_lengths) > 2 * len(counts) and np.ptp(run_lengths) == 0:
        return True
    is_run_start[chains.starts] = True
    run_starts = np.flatnonzero(is_run_start)
    chain_and_code = chains.compute_chain_indices()[run_starts] * len(counts) + codes[run_starts]
    if len(np.unique(chain_and_code)) < len(run_starts):
        return False
    # Metropolis also gives each value one run, but it makes many runs, and some are short.
    has_few_runs = len(counts) <= np.sqrt(len(codes)) / 2
    return bool(has_few_runs or counts.min() >= MIN_DRAWS_PER_LABEL)
