"""Read draws from xarray's DataTree, Dataset and DataArray, by the names of their dimensions and coordinates."""

import math
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws import names
from bayesrule.inputs.draws.adaptation import mask_adaptation_draws
from bayesrule.inputs.draws.positional import build_chain_count_error, read_plain_array
from bayesrule.inputs.draws.rows import RowLabels, find_example_rows
from bayesrule.inputs.draws.variable import (
    AuxiliaryColumns,
    Chains,
    VariableDraws,
    VariableReader,
    has_equal_values,
    to_float_array,
)

DRAW_NAMES = (*names.DRAW, "sample")
METADATA_NAMES = (*names.CHAIN, *DRAW_NAMES, *names.WARM_UP)
PREDICTIVE_GROUPS = ("posterior_predictive", "predictions")


def has_posterior(trace: xr.DataTree) -> bool:
    """Return whether ``trace`` has a posterior group, or is itself a group of variables."""
    return "posterior" in trace.children or bool(trace.data_vars)


def read_posterior_group(trace: xr.DataTree) -> tuple[dict[str, VariableReader], int | None]:
    """Return a reader for each posterior variable, and the number of divergences after warm-up if it is recorded."""
    if not has_posterior(trace):
        raise ValueError(f"The trace has no posterior group. Found: {format_items(trace.children)}.")
    statistics = _get_group(trace, "sample_stats")
    warm_up, diverging = _find_warm_up_flag(statistics), statistics.get("diverging")
    if warm_up is not None and diverging is not None:
        diverging = diverging.where(~warm_up)
    readers = _read_group(trace.children.get("posterior", trace).to_dataset(), statistics)
    return readers, None if diverging is None else int(np.nansum(diverging.values))


def read_predictive_groups(trace: xr.DataTree) -> dict[str, VariableReader]:
    """Return a reader for each variable of the posterior predictive groups. It raises if both groups have the name."""
    readers: dict[str, VariableReader] = {}
    for group in (group for group in PREDICTIVE_GROUPS if group in trace.children):
        ambiguous_reader = partial(_raise_group_error, f"is in both {' and '.join(PREDICTIVE_GROUPS)}", group)
        for name, reader in _read_group(_get_group(trace, group), _get_group(trace, "sample_stats")).items():
            readers[name] = ambiguous_reader if name in readers else reader
    return readers


def build_prior_predictive_readers(trace: xr.DataTree) -> dict[str, VariableReader]:
    """Return a reader that raises for each prior predictive variable, whose draws are not conditioned on the data."""
    problem = "is only in prior_predictive, which has not seen the data"
    reader = partial(_raise_group_error, problem, "prior_predictive")
    return {str(name): reader for name in _get_group(trace, "prior_predictive")}


def _raise_group_error(problem: str, group: str, name: str, model_axes: Axes | None) -> VariableDraws:
    raise ValueError(f'{name!r} {problem}. Pass the group that you mean as the source, as in trace["{group}"].')


def _get_group(trace: xr.DataTree, group: str) -> xr.Dataset:
    return trace.children[group].to_dataset() if group in trace.children else xr.Dataset()


def _read_group(group: xr.Dataset, statistics: xr.Dataset) -> dict[str, VariableReader]:
    """Return readers for a group of a trace, without the draws that the sampler's ``statistics`` flag as warm-up."""
    if (warm_up := _find_warm_up_flag(statistics)) is not None:
        group = group.assign_coords(warmup__=warm_up.reindex_like(group, fill_value=False))
    return read_dataset(group)


def read_dataset(dataset: xr.Dataset) -> dict[str, VariableReader]:
    """Return a reader for each variable. Any marker of warm-up becomes the coordinate ``warmup__``."""
    if (warm_up := _find_warm_up_flag(dataset)) is not None:
        dataset = dataset.drop_vars(str(warm_up.name)).assign_coords(warmup__=warm_up.variable)
    elif "num_draws_warmup" in dataset.attrs and "draw" in dataset.coords:
        # CmdStanPy numbers the draws from the start of warm-up, unless the user has sliced and renumbered them.
        draw = dataset["draw"].variable
        if draw.max() >= dataset.attrs.get("num_draws_sampling", np.inf):
            dataset = dataset.assign_coords(warmup__=draw < dataset.attrs["num_draws_warmup"])
    elif names.STEP_SIZE in dataset:
        dataset = dataset.assign_coords(warmup__=_flag_adaptation_draws(dataset[names.STEP_SIZE]))
    return {str(key): partial(_read_dataset_variable, dataset, key) for key in dataset}


def _flag_adaptation_draws(step_sizes: xr.DataArray) -> xr.DataArray:
    chain = _find_coordinate(step_sizes, names.CHAIN)
    chains = xr.zeros_like(step_sizes) if chain is None else step_sizes[chain].broadcast_like(step_sizes)
    is_warm_up = mask_adaptation_draws(step_sizes.values.ravel(), chains.values.ravel())
    return step_sizes.copy(data=is_warm_up.reshape(step_sizes.shape))


def _read_dataset_variable(dataset: xr.Dataset, key: Hashable, name: str, model_axes: Axes | None) -> VariableDraws:
    array = dataset[key]
    if not set(_get_dims(dataset, _find_coordinate(dataset, DRAW_NAMES))) <= set(array.dims):
        raise ValueError(f"{name} holds no draws: its dimensions are {format_items(array.dims)}.")
    # az.from_dict names the first two axes chain and draw, whatever they are. A sampler sets inference_library.
    is_positional = dataset.attrs.get("creation_library") == "ArviZ" and "inference_library" not in dataset.attrs
    has_excess_chains = array.dims[:2] == ("chain", "draw") and array.sizes["chain"] > array.sizes["draw"] > 0
    if model_axes is None and is_positional and has_excess_chains:
        raise build_chain_count_error(f"The array that ArviZ was given for {name}", array.shape)
    if array.ndim == 1:  # as from a frame's to_xarray(), whose other columns become auxiliary coordinates
        others = [other for other in dataset if other not in (key, *METADATA_NAMES) and not names.has_subscript(other)]
        array = array.assign_coords(
            {other: dataset.variables[other] for other in others if dataset.variables[other].dims == array.dims}
        )
    return read_data_array(array, name, model_axes)


def read_data_array(array: xr.DataArray, name: str, model_axes: Axes | None) -> VariableDraws:
    """Read one variable. Its chain and draw are dimensions, or coordinates along a dimension that stacks them."""
    chain, draw = _find_coordinate(array, names.CHAIN), _find_coordinate(array, DRAW_NAMES)
    if draw is None:
        return _read_unnamed_draws(array, name, model_axes)
    sample_dims = list(dict.fromkeys(_get_dims(array, chain) + _get_dims(array, draw)))
    if not sample_dims:
        raise ValueError(f"{name} is one draw, not an array of draws.")
    array = array.transpose(*sample_dims, ...)
    sample_shape, element_dims = array.shape[: len(sample_dims)], array.dims[len(sample_dims) :]
    labels = tuple(array.indexes.get(dim) for dim in element_dims)
    axes = Axes(tuple(map(str, element_dims)), array.shape[len(sample_dims) :], labels)
    values, warm_up = to_float_array(name, array.values), _find_warm_up_flag(array.coords)

    def flatten_coordinate(key: Hashable) -> Array:
        return array[key].broadcast_like(xr.DataArray(np.empty(sample_shape), dims=sample_dims)).values.ravel()

    def get_columns() -> AuxiliaryColumns:
        keys = (key for key in array.coords if key not in array.xindexes and key not in (chain, draw))
        return {key: flatten_coordinate(key) for key in keys if set() < set(array[key].dims) <= set(sample_dims)}

    is_stacked = any(isinstance(array.indexes.get(dim), pd.MultiIndex) for dim in sample_dims)
    is_grid = _get_dims(array, draw) == [draw] and _get_dims(array, chain) in ([], [chain]) and not is_stacked
    if is_grid and warm_up is None:
        values = values if chain in array.dims else values[None]
        return _read_grid(values, axes, array.indexes.get(chain), array.indexes.get(draw), get_columns)

    kept = slice(None) if warm_up is None else ~flatten_coordinate(warm_up.name)
    values = values.reshape(math.prod(sample_shape), *axes.shape)[kept]
    levels = [level for dim in sample_dims if dim in array.indexes for level in array.indexes[dim].names]
    element_levels = [level for level in levels if level not in (chain, draw, *sample_dims)]
    rows = RowLabels(
        len(values),
        chain=None if chain is None else pd.Index(flatten_coordinate(chain)[kept]),
        draw=pd.Index(flatten_coordinate(draw)[kept]),
        labels={str(level): pd.Index(flatten_coordinate(level)[kept]) for level in element_levels},
        get_columns=lambda: {key: column[kept] for key, column in get_columns().items()},
    )
    return rows.unstack(name, values, axes, model_axes)


def _read_grid(
    values: Array,
    axes: Axes,
    chain: pd.Index | None,
    draw: pd.Index | None,
    get_columns: Callable[[], AuxiliaryColumns],
) -> VariableDraws:
    """Sort ``values``, of shape (chain, draw, *axes.shape), by label. Two chains with one label remain two chains."""
    chain_count, draw_count = values.shape[:2]
    rows = np.arange(chain_count * draw_count).reshape(chain_count, draw_count)
    sort_chains = chain is not None and chain.is_unique and not chain.is_monotonic_increasing
    sort_draws = draw is not None and draw.dtype.kind in "iufM" and not draw.is_monotonic_increasing
    if chain is not None and sort_chains:
        order = chain.argsort()
        values, rows, chain = values[order], rows[order], chain[order]
    if draw is not None and sort_draws:
        order = _find_draw_order(values, draw)
        values, rows, draw = values[:, order], rows[:, order], draw[order]
    chains = Chains(
        np.full(chain_count, draw_count),
        chain_labels=None if chain is None else np.asarray(chain),
        draw_labels=None if draw is None else np.tile(draw, chain_count),
        is_reordered=sort_chains or sort_draws,
        get_columns=lambda: {key: column[rows.ravel()] for key, column in get_columns().items()},
    )
    return VariableDraws(values, axes, chains)


def _find_draw_order(values: Array, draw: pd.Index) -> Array:
    """Return the order that sorts ``draw``. If a label recurs with other values, concatenated runs keep their order."""
    codes = draw.factorize()[0]
    if draw.is_unique or has_equal_values(values, values[:, find_example_rows(codes)[codes]]):
        return np.argsort(draw, kind="stable")
    return np.arange(len(draw))


def _read_unnamed_draws(array: xr.DataArray, name: str, model_axes: Axes | None) -> VariableDraws:
    """Read an array with no draw dimension, if it has no names at all or is a vector with an integer index."""
    if all(map(names.is_default_dim, array.dims)) and not array.indexes:
        return read_plain_array(array.values, {}, name, model_axes)
    if array.ndim == 1 and array.dims[0] not in names.CHAIN and array[array.dims[0]].dtype.kind in "iu":
        (dim,) = array.dims  # its integers may be labels, so they also remain as an auxiliary coordinate
        renamed = array.rename({dim: "draw"}).assign_coords({dim: ("draw", array[dim].values)})
        return read_data_array(renamed, name, model_axes)
    raise ValueError(
        f"{name} has the dimensions {format_items(array.dims)}, and none is called 'draw'. Say which holds the draws, "
        "and any that holds chains, with .rename({'its name': 'draw'}) and .rename({'its name': 'chain'})."
    )


def _find_coordinate(data: xr.DataArray | xr.Dataset, candidates: tuple[str, ...]) -> str | None:
    return next((name for name in candidates if name in data.dims or name in data.coords), None)


def _get_dims(data: xr.DataArray | xr.Dataset, coordinate: str | None) -> list[Hashable]:
    return [] if coordinate is None else list(data[coordinate].dims)


def _find_warm_up_flag(data: xr.Dataset | xr.Coordinates) -> xr.DataArray | None:
    """Return the boolean variable that marks warm-up draws, or None if no draw is marked."""
    flags = (data[name] for name in names.WARM_UP if name in data)
    return next((flag for flag in flags if flag.dtype == bool and flag.values.any()), None)
