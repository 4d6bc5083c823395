"""Classify the columns and index levels of a frame of draws: chain, draw, warm-up marker, element label or value."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.draws import names
from bayesrule.inputs.draws.adaptation import mask_adaptation_draws
from bayesrule.inputs.draws.rows import RowLabels, count_codes, encode_labels
from bayesrule.inputs.draws.variable import AuxiliaryColumns


@dataclass(frozen=True, eq=False)
class DrawTable:
    """A frame without its warm-up rows, split into its columns of ``values`` and the labels of its ``rows``."""

    values: pd.DataFrame
    rows: RowLabels

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, model_dims: Collection[str], value_columns: Collection[Hashable] = ()
    ) -> DrawTable:
        """Classify the columns. Those in ``model_dims`` label elements, and those in ``value_columns`` never do."""
        frame = _drop_warm_up_rows(_split_index_pairs(frame))
        levels = get_index_levels(frame.index)
        chain_name = _find_sample_column(frame, levels, names.CHAIN)
        draw_name = _find_sample_column(frame, levels, names.DRAW) or ("sample" if "sample" in levels else None)
        has_draws = draw_name is not None
        rows = RowLabels(
            len(frame), _read_sample_labels(frame, levels, chain_name), _read_sample_labels(frame, levels, draw_name)
        )
        saved_index = [name for name in names.SAVED_INDEX if name in frame and frame[name].dtype.kind in "iu"]
        if not has_draws:
            rows = _infer_draw_order(rows, [*(pd.Index(frame[name]) for name in saved_index), *levels.values()])

        metadata = {chain_name, draw_name, *names.RESERVED_CHAIN, *names.RESERVED_DRAW, *saved_index}
        # Selecting one element leaves its label in every row.
        constants = {name for name, dtype in frame.dtypes.items() if dtype.kind == "O" and _is_constant(frame[name])}
        non_values = (metadata | set(levels) | (constants - set(model_dims))) - set(value_columns)
        get_columns = partial(_collect_auxiliary_columns, frame, rows, exclude={*metadata, *value_columns})
        other_levels = {name: level for name, level in levels.items() if name not in metadata}
        labels = _find_label_levels(other_levels, rows, model_dims, has_draws)
        frame = frame.drop(columns=list(non_values), errors="ignore")
        if frame.shape[1] > 1 and not (labels and _has_unique_rows(rows, labels)):
            labels |= _find_label_columns(frame.drop(columns=list(value_columns)), rows, labels, model_dims, has_draws)
        if not has_draws and (varying := [name for name, column in labels.items() if column.nunique() > 1]):
            raise ValueError(
                f"The rows are labelled by {format_items(varying)}, but nothing numbers the draws. If these label "
                "elements, add a column 'draw', or give that name to the one that numbers the draws. If they label "
                "chains, call the column 'chain'. If they are only notes, drop them."
            )
        if labels:
            labels = _drop_redundant_labels(labels, rows.count, model_dims)
            frame = frame.drop(columns=list(labels), errors="ignore")
        return cls(frame, replace(rows, labels=labels, get_columns=get_columns))

    def count_divergences(self) -> int | None:
        """Return the number of divergent draws, or None if no column records them."""
        for name in names.DIVERGED:
            if name in self.values:
                is_divergent = self.values[name].to_numpy(dtype=float, na_value=0) > 0
                return len(np.unique(self.rows.draw_codes[is_divergent]))
        return None


def get_index_levels(index: pd.Index) -> dict[str, pd.Index]:
    """Return the values of each level, by its name, or by ``level_<i>`` if it has none."""
    return {
        f"level_{level}" if name is None else str(name): index.get_level_values(level)
        for level, name in enumerate(index.names)
    }


def is_text(column: pd.Series | pd.Index) -> bool:
    return pd.api.types.infer_dtype(column) in ("string", "categorical")


def _collect_auxiliary_columns(frame: pd.DataFrame, rows: RowLabels, exclude: Collection[Hashable]) -> AuxiliaryColumns:
    """Return the columns that may partition the rows, including a repeating index that does not number the draws."""
    candidates = frame.loc[:, [not names.has_subscript(name) and name not in exclude for name in frame.columns]]
    # Extracting a column costs more than testing it, so all the float columns are converted at once.
    floats = candidates.select_dtypes(np.float64)
    columns = dict(zip(floats.columns, floats.to_numpy(dtype=float, na_value=np.nan).T, strict=True))
    columns |= {name: candidates[name].to_numpy() for name in candidates.columns if name not in columns}
    if rows.draw is None and frame.index.dtype.kind in "iu" and not frame.index.is_unique:
        row_numbers = frame.index.to_numpy()
        columns[names.ROW_INDEX] = row_numbers
        columns[names.JOINED_FRAME] = np.cumsum(np.append(False, row_numbers[1:] < row_numbers[:-1]))
    return columns


def _split_index_pairs(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert an index of integer pairs, which ``az.dataset_to_dataframe`` makes, to the levels chain and draw."""
    is_flat = frame.index.nlevels == 1 and frame.index.dtype == object and len(frame) > 0
    if is_flat and all(isinstance(label, tuple) and len(label) == 2 for label in frame.index):
        pairs = pd.MultiIndex.from_tuples(frame.index, names=["chain", "draw"])
        if all(level.dtype.kind == "i" for level in pairs.levels):
            return frame.set_axis(pairs)
    return frame


def _drop_warm_up_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that a boolean column or level marks as warm-up, and those that Stan's step sizes mark."""
    for name in names.WARM_UP:
        if name in frame or name in frame.index.names:
            flag = frame[name] if name in frame else frame.index.get_level_values(name)
            if set(flag.unique()) <= {False, True}:
                frame = frame[~flag.to_numpy(dtype=bool)].drop(columns=name, errors="ignore")
                break
    if names.STEP_SIZE in frame and (is_warm_up := mask_adaptation_rows(frame, frame[names.STEP_SIZE])).any():
        return frame[~is_warm_up]
    return frame


def mask_adaptation_rows(frame: pd.DataFrame, step_sizes: pd.Series, default_draw: pd.Index | None = None) -> Array:
    """Return a mask of the warm-up rows. ``step_sizes`` has a value in at least one row of each draw, and else NaN.

    ``default_draw`` numbers each row's draw if the frame does not.
    """
    levels = get_index_levels(frame.index)
    chain = _read_sample_labels(frame, levels, _find_sample_column(frame, levels, names.CHAIN))
    draw = _read_sample_labels(frame, levels, _find_sample_column(frame, levels, names.DRAW))
    rows = RowLabels(len(frame), chain, default_draw if draw is None else draw)
    values = step_sizes.to_numpy(dtype=float, na_value=np.nan)
    # Concatenated files repeat their draw numbers with other step sizes. Each row is then a draw.
    is_concatenated = draw is not None and pd.Series(values).groupby(rows.draw_codes).nunique().max() > 1
    draw_codes = np.arange(len(frame)) if is_concatenated else rows.draw_codes
    step_size_rows = np.flatnonzero(~np.isnan(values))
    draws, first_indices = np.unique(draw_codes[step_size_rows], return_index=True)
    first_rows = step_size_rows[first_indices]
    is_warm_up = mask_adaptation_draws(values[first_rows], rows.chain_codes[first_rows])
    return np.isin(draw_codes, draws[is_warm_up])


def _find_sample_column(frame: pd.DataFrame, levels: Mapping[str, pd.Index], candidates: tuple[str, ...]) -> str | None:
    """Return the first of ``candidates`` that is a level or a column and can number chains or draws.

    A column of non-integers is a parameter, and R leaves an unused column empty.
    """
    for name in candidates:
        if name in levels:
            return name
        if name in frame:
            column = frame[name].dropna()
            has_fractions = column.dtype.kind == "f" and (column % 1 != 0).any()
            if len(column) and not has_fractions:
                return name
    return None


def _read_sample_labels(frame: pd.DataFrame, levels: Mapping[str, pd.Index], name: str | None) -> pd.Index | None:
    """Return the chain or draw labels in the level or column ``name``, in a form that sorts in sampling order."""
    if name is None:
        return None
    labels = levels[name] if name in levels else pd.Index(frame[name])
    if not is_text(labels):
        return labels
    # As text, draw 10 would sort before draw 2.
    numbers = pd.to_numeric(labels.astype(str).str.extract(r"(-?\d+)$", expand=False))
    if not numbers.hasnans and numbers.nunique() == labels.nunique():
        return numbers
    return labels if name in names.CHAIN else pd.Index(labels.factorize()[0])


def _infer_draw_order(rows: RowLabels, indexes: list[pd.Index]) -> RowLabels:
    """Number the draws by the first integer index that is unique within chains. It survives a shuffle or a sort."""
    for index in indexes:
        if index.dtype.kind in "iu" and index is not rows.chain:
            numbered = replace(rows, draw=index)
            if _has_unique_rows(numbered, {}):
                is_default = index.name is None and index.equals(pd.RangeIndex(rows.count))
                return rows if is_default else numbered
    return rows


def _find_label_levels(
    levels: Mapping[str, pd.Index], rows: RowLabels, model_dims: Collection[str], has_draws: bool
) -> dict[str, pd.Index]:
    """Return the ``levels`` that label elements. ``has_draws`` says whether a named column or level numbers draws."""

    def is_label(name: str, level: pd.Index) -> bool:
        if level is rows.draw or name in names.WARM_UP:
            return False
        if name in model_dims or (is_text(level) and not has_draws):
            return True
        # Concatenated frames repeat their row numbers, which are unnamed integers in the last level.
        is_row_number = level.name is None and level.dtype.kind in "iu" and name == list(levels)[-1]
        return not (level.is_unique or is_row_number)

    return {name: level for name, level in levels.items() if is_label(name, level)}


def _has_unique_rows(rows: RowLabels, labels: Mapping[str, pd.Index]) -> bool:
    """Return whether no two rows have the same chain, draw and ``labels``."""
    codes = encode_labels([pd.Index(rows.draw_codes), *labels.values()], rows.count) if labels else rows.draw_codes
    return count_codes(codes) == rows.count


def _find_label_columns(
    frame: pd.DataFrame, rows: RowLabels, levels: Mapping[str, pd.Index], model_dims: Collection[str], has_draws: bool
) -> dict[str, pd.Index]:
    """Return the columns that label elements, in addition to the index ``levels`` that do.

    Recurring text always does. Numbers do if they have a pattern that random draws would not have.
    """
    kinds = {name: dtype.kind for name, dtype in frame.dtypes.items()}
    selected = [
        name for name, kind in kinds.items() if name in model_dims or (kind == "O" and _is_recurring(frame[name]))
    ]
    integer_columns = [name for name, kind in kinds.items() if kind in "iuM"]
    if not has_draws:
        selected += [
            name for name in integer_columns if _is_cyclic(frame[name], len(frame)) or _is_balanced(frame[name])
        ]
    elif not _has_unique_rows(rows, {**levels, **{name: pd.Index(frame[name]) for name in selected}}):
        first_draw_rows = np.flatnonzero(rows.draw_codes == 0)
        selected += [name for name in kinds if _is_same_in_every_draw(frame[name], rows, first_draw_rows)]
    else:
        # Thinning the rows of a long frame leaves one element of each draw, in rotation.
        min_length = int(np.bincount(rows.chain_codes, minlength=1).min())
        selected += [name for name in integer_columns if name not in names.DRAW and _is_cyclic(frame[name], min_length)]
    return {name: pd.Index(frame[name]) for name in kinds if name in selected}


def _is_constant(column: pd.Series) -> bool:
    """Return whether a column is text with only one value."""
    return is_text(column) and column.nunique() == 1


def _is_recurring(column: pd.Series) -> bool:
    """Return whether a column is complete text with several values, each in two or more rows on average."""
    return is_text(column) and not column.hasnans and 1 < column.nunique() <= len(column) / 2


def _is_cyclic(column: pd.Series, row_count: int) -> bool:
    """Return whether a column cycles, as 1, 2, 3, 1, 2, 3 does, at least twice in ``row_count`` rows."""
    codes, levels = column.factorize()
    return 1 < len(levels) <= row_count / 2 and np.array_equal(codes, np.arange(len(column)) % len(levels))


def _is_balanced(column: pd.Series) -> bool:
    """Return whether a column has several values that recur equally often."""
    counts = column.value_counts(dropna=False)
    return 1 < len(counts) <= len(column) / 2 and counts.nunique() == 1


def _is_same_in_every_draw(column: pd.Series, rows: RowLabels, first_draw_rows: Array) -> bool:
    """Return whether every draw has the same set of two or more values in ``column``."""
    levels = pd.Index(column.iloc[first_draw_rows].unique())
    if len(levels) < 2 or levels.hasnans or column.iloc[-1] not in levels:
        return False
    codes = levels.get_indexer(column)
    pairs = rows.draw_codes * len(levels) + codes
    return bool((codes >= 0).all()) and len(pd.unique(pairs)) == count_codes(rows.draw_codes) * len(levels)


def _drop_redundant_labels(
    labels: dict[str, pd.Index], row_count: int, model_dims: Collection[str]
) -> dict[str, pd.Index]:
    """Drop each label that the others determine, such as a store's region, unless it is in ``model_dims``."""
    if len(labels) < 2:
        return labels
    element_count = count_codes(encode_labels(labels.values(), row_count))
    # Floats are dropped first, and text last.
    priorities = {name: (is_text(column), column.dtype.kind != "f", str(name)) for name, column in labels.items()}
    for name in sorted(labels.keys() - set(model_dims), key=priorities.__getitem__):
        others = {other: column for other, column in labels.items() if other != name}
        if count_codes(encode_labels(others.values(), row_count)) == element_count:
            labels = others
    return labels
