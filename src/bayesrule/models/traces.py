"""Put named variables into xarray's containers, renaming those that xarray does not allow."""

from collections.abc import Collection, Mapping

import numpy as np
import xarray as xr

from bayesrule._types import Array
from bayesrule.inputs.axes import Axes

SAMPLE_DIMS = ("chain", "draw")


def make_unique_name(name: str, reserved: Collection[str]) -> str:
    """Append underscores to ``name`` until it is not in ``reserved``."""
    while name in reserved:
        name += "_"
    return name


def get_trace_name(name: str, variables: Collection[str]) -> str:
    """Return a variable's name in a trace, which differs from ``name`` only if that is ``chain`` or ``draw``."""
    return make_unique_name(name, {*SAMPLE_DIMS, *variables}) if name in SAMPLE_DIMS else name


def build_dataset(draws: Mapping[str, Array], axes: Mapping[str, Axes]) -> xr.Dataset:
    """Label the ``draws`` (chain, draw, element) of each variable. A dimension whose name is in use is renamed."""
    names = {name: get_trace_name(name, draws) for name in draws}
    reserved = {*SAMPLE_DIMS, *names.values()}
    dims = {dim for variable_axes in axes.values() for dim in variable_axes.dims}
    new_dims = {dim: make_unique_name(dim, reserved | dims) for dim in dims & reserved}
    arrays, coords = {}, dict[str, Array]()
    for name, values in draws.items():
        sample_axes = Axes(SAMPLE_DIMS, values.shape[:2], (None, None))
        all_axes = sample_axes + axes[name].rename_dims(*(new_dims.get(dim, dim) for dim in axes[name].dims))
        arrays[names[name]] = (all_axes.dims, values.reshape(all_axes.shape))
        coords |= {dim: np.asarray(labels) for dim, labels in all_axes.build_coords().items()}
    return xr.Dataset(arrays, coords=coords)


def build_trace(groups: Mapping[str, xr.Dataset | None]) -> xr.DataTree:
    """Return an ArviZ trace of the ``groups`` that are not None."""
    return xr.DataTree.from_dict({name: _replace_slashes(group) for name, group in groups.items() if group is not None})


def _replace_slashes(group: xr.Dataset) -> xr.Dataset:
    """Rename each dimension with a slash in its name, which a DataTree would parse as a path."""
    for dim in [dim for dim in map(str, group.dims) if "/" in dim]:
        reserved = {*map(str, group.variables), *map(str, group.dims)}
        group = group.rename({dim: make_unique_name(dim.replace("/", "_"), reserved)})
    return group
