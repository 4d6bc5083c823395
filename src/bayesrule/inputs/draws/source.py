"""The entry point for draws: dispatch on the type of the container, and read variables from it on demand."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule.inputs.arrays import unpack_container
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws import names
from bayesrule.inputs.draws.adaptation import mask_adaptation_draws
from bayesrule.inputs.draws.elements import align_elements, sort_elements
from bayesrule.inputs.draws.frames import ExpectedNames, read_frame, read_series
from bayesrule.inputs.draws.positional import read_plain_array
from bayesrule.inputs.draws.traces import (
    build_prior_predictive_readers,
    has_posterior,
    read_data_array,
    read_dataset,
    read_posterior_group,
    read_predictive_groups,
)
from bayesrule.inputs.draws.variable import AuxiliaryColumns, VariableDraws, VariableReader
from bayesrule.inputs.draws.weights import LOG_WEIGHT, Weighted, Weights, unpack_weights, validate_no_weight_entry
from bayesrule.inputs.element_names import resolve_name

# The name of the log weights in error messages. It has spaces, so that it differs from every variable's name.
WEIGHTS_NAME = "the log weights"
# The call that converts a sampler's object to draws, by the package that defines its class.
CONVERTERS = {
    "cmdstanpy": "az.from_cmdstanpy(fit)",
    "emcee": "az.from_emcee(sampler, var_names=[...])",
    "numpyro": "az.from_numpyro(mcmc)",
    "pymc": "the DataTree that pm.sample() or approximation.sample() returns",
    "stan": "fit.to_frame()",
}


@dataclass(frozen=True, eq=False)
class Draws:
    """A reader for each variable of a container, which parses the variable only when it is requested.

    ``predictive`` has the readers of a trace's predictive groups, which are used for a name that ``variables`` lacks.
    """

    variables: Mapping[str, VariableReader]
    divergences: int | None = None
    log_weights: VariableReader | None = None
    predictive: Mapping[str, VariableReader] = field(default_factory=dict)

    @classmethod
    def from_container(
        cls,
        draws: Any,
        rename: Mapping[str, str] | None = None,
        default_name: str = "theta",
        model_axes: Mapping[str, Axes] | None = None,
        requested: Collection[str] = (),
        include_predictive: bool = False,
    ) -> Draws:
        """Find the variables in the user's ``draws``, and apply ``rename``, which maps their names to the model's.

        ``default_name`` is given to an unnamed array. ``model_axes`` has the axes of each variable of the model, if
        there is one, and ``requested`` has any other names that are known to be those of variables.
        """
        rename, model_axes = rename or {}, model_axes or {}
        dims = {dim for axes in model_axes.values() for dim in axes.dims}
        expected = ExpectedNames(default_name, [*model_axes, *rename, *requested], dims)
        draws, separate_weights = unpack_weights(draws) if isinstance(draws, Weighted) else (draws, None)
        use_predictive = include_predictive and isinstance(draws, xr.DataTree)
        predictive = read_predictive_groups(draws) if use_predictive else {}
        prior_predictive = build_prior_predictive_readers(draws) if use_predictive else {}
        if (predictive or prior_predictive) and not has_posterior(draws):
            logger.debug("Reading the trace's predictive groups, since it has no posterior group")
            variables, divergences = dict(predictive or prior_predictive), None
        else:
            variables, divergences = _read_container(draws, expected)
        log_weights = variables.pop(LOG_WEIGHT, None)
        if separate_weights is not None:
            if log_weights is not None:
                raise ValueError(f"These draws have weights already, as {LOG_WEIGHT!r}. Drop one of the two.")
            log_weights = partial(_read_entry, separate_weights, {}, dims)
        return cls(_rename_variables(variables, rename), divergences, log_weights, prior_predictive | predictive)

    def read_variables(
        self, axes_by_name: Mapping[str, Axes | None]
    ) -> tuple[dict[str, VariableDraws], Weights | None]:
        """Return the named variables or elements, which must have the same draws, and any weights of those draws.

        ``axes_by_name`` has the model's axes for each name, or None if there is no model.
        """
        variables = {name: self._read_variable(name, axes) for name, axes in axes_by_name.items()}
        if self.log_weights is not None:
            variables[WEIGHTS_NAME] = align_elements(WEIGHTS_NAME, self.log_weights(WEIGHTS_NAME, Axes()), Axes())
        first, *others = variables
        for other in others:
            if not variables[first].chains.has_same_draws(variables[other].chains):
                raise ValueError(
                    f"The variables disagree on (chain, draw), so they are not joint draws: {first} has chains of "
                    f"lengths {format_items(variables[first].chains.lengths)} and {other} of "
                    f"{format_items(variables[other].chains.lengths)}. "
                    "They need the same draws, with the same labels or none."
                )
        if self.log_weights is None:
            return variables, None
        weights = Weights.from_log_weights(variables.pop(WEIGHTS_NAME).values)
        return {name: weights.align_draws(variable) for name, variable in variables.items()}, weights

    def _read_variable(self, name: str, model_axes: Axes | None) -> VariableDraws:
        """Return the draws of a variable, or of one element if ``name`` has a subscript."""

        @cache
        def read_all_elements(variable_name: str) -> VariableDraws:
            reader = self.variables.get(variable_name) or self.predictive[variable_name]
            variable = reader(variable_name, model_axes)
            if variable.values.size == 0:
                raise ValueError(f"There are no draws of {variable_name}: its shape is {variable.values.shape}.")
            if model_axes is None:
                return sort_elements(variable)
            return align_elements(variable_name, variable, model_axes)

        available = {**self.variables, **self.predictive}.keys()
        resolved = resolve_name(name, available, lambda key: read_all_elements(key).axes, "The sample")
        variable = read_all_elements(resolved.variable)
        if resolved.element is None:
            return variable
        return VariableDraws(variable.flatten_elements()[..., resolved.element.index.item()], Axes(), variable.chains)


def _rename_variables(readers: dict[str, VariableReader], rename: Mapping[str, str]) -> dict[str, VariableReader]:
    if unknown := [name for name in rename if name not in readers]:
        raise ValueError(f"rename has {format_items(unknown)}, but the draws hold {format_items(readers)}.")
    renamed = {new: readers[old] for old, new in rename.items()}
    if len(renamed) < len(rename):
        raise ValueError(f"rename gives several variables one name: {dict(rename)}. Keep one of them.")
    return {name: reader for name, reader in readers.items() if name not in rename} | renamed


def _read_container(draws: Any, expected: ExpectedNames) -> tuple[dict[str, VariableReader], int | None]:
    """Return a reader for each variable, and the number of divergences if the container records them."""
    _validate_container(draws)
    if isinstance(draws, xr.DataTree):
        return read_posterior_group(draws)
    if isinstance(draws, xr.Dataset):
        return read_dataset(draws), None
    if isinstance(draws, Mapping):
        if _is_table(draws):
            return read_frame(pd.DataFrame(dict(draws)), expected)
        _validate_no_warm_up(draws)
        validate_no_weight_entry(draws, expected.all_variables)
        return {str(key): partial(_read_dict_entry, draws, key, expected.dims) for key in draws}, None

    data = draws if isinstance(draws, xr.DataArray) else unpack_container(draws)[0]
    if isinstance(data, pd.DataFrame):
        return read_frame(data, expected)
    if not (hasattr(data, "__array__") or hasattr(data, "__len__") or isinstance(data, int | float)):
        raise TypeError(
            f"Draws must be a DataTree, a Dataset, a dict of arrays, a frame or an array, not {type(data).__name__}. "
            "ArviZ's from_* functions convert most samplers' results."
        )
    array_name = getattr(data, "name", None)
    name = str(array_name) if array_name in expected.variables else expected.default_name
    if isinstance(data, pd.Series):
        return read_series(data, replace(expected, default_name=name)), None
    return {name: partial(_read_entry, data, {}, expected.dims)}, None


def _validate_container(draws: Any) -> None:
    """Raise TypeError for a path, a sampler's object or a list of containers, naming the call that converts it."""
    is_list = isinstance(draws, list | tuple) and len(draws) > 0
    first = draws[0] if is_list else draws
    if isinstance(first, os.PathLike) or (isinstance(first, str | bytes) and (not is_list or os.path.isfile(first))):
        raise TypeError(
            f"The draws are a path or text, {first!r}. Read the file first: az.from_netcdf(path) for a trace, or "
            'pd.read_csv(path, comment="#") for a CSV file such as Stan\'s.'
        )
    for base_class in type(draws).__mro__:
        if converter := CONVERTERS.get(base_class.__module__.partition(".")[0]):
            raise TypeError(f"A {type(draws).__name__} is not draws. Pass {converter}.")
    # NumPy would stack these by position, and lose their labels.
    if is_list and isinstance(first, pd.DataFrame):
        raise TypeError(
            "The draws are a list of frames. If each is a chain, join them with "
            'pd.concat(frames, keys=range(len(frames)), names=["chain"]).'
        )
    if is_list and isinstance(first, xr.Dataset | xr.DataArray) and first.sizes:
        raise TypeError('The draws are a list of xarray objects. If they are chains, pass xr.concat(draws, "chain").')
    if is_list and isinstance(first, Mapping):
        raise TypeError("The draws are a list of dicts. If each is one draw, pass pd.DataFrame(draws).")


def _is_table(draws: Mapping[Any, Any]) -> bool:
    """Return whether a dict has vectors of one length, including chain or draw numbers or a marker of warm-up."""
    if set(draws).isdisjoint((*names.CHAIN, *names.DRAW, *names.WARM_UP, names.STEP_SIZE)):
        return False
    shapes = {np.shape(column) for column in draws.values()}
    return len(shapes) == 1 and len(shapes.pop()) == 1


def _validate_no_warm_up(draws: Mapping[Any, Any]) -> None:
    """Raise if a dict of arrays marks warm-up. Its entries are read separately, so one cannot filter the others."""
    for name in (*names.WARM_UP, names.STEP_SIZE):
        is_marker = name in draws and (name == names.STEP_SIZE or np.asarray(draws[name]).dtype == bool)
        if not is_marker or np.ndim(draws[name]) == 0:
            continue
        marker = _read_entry(draws[name], {}, (), name, Axes())
        values, chain_indices = marker.flatten_elements()[..., 0].ravel(), marker.chains.compute_chain_indices()
        is_warm_up = mask_adaptation_draws(values, chain_indices) if name == names.STEP_SIZE else values
        if is_warm_up.any():
            warm_up_length = np.bincount(chain_indices, is_warm_up).max()
            raise ValueError(
                f"{name} shows that the draws include warm-up. Leave it out of each (chain, draw, ...) array, with "
                f"array[:, {warm_up_length:.0f}:]."
            )


def _read_dict_entry(
    draws: Mapping[Any, Any], key: Any, model_dims: Collection[str], name: str, model_axes: Axes | None
) -> VariableDraws:
    """Read ``draws[key]``. The other entries that have one value per draw become its auxiliary columns."""
    variable = _read_entry(draws[key], draws, model_dims, name, model_axes)
    chains = variable.chains

    def get_columns() -> AuxiliaryColumns:
        columns = dict(chains.get_columns())
        for other_key, entry in draws.items():
            can_be_aligned = not chains.is_reordered or isinstance(entry, pd.Series)
            has_elements = len(getattr(entry, "shape", ())) > 2  # it may be a lazy array, which must not be loaded
            if other_key == key or names.has_subscript(other_key) or has_elements or not can_be_aligned:
                continue
            with suppress(ValueError):  # a ragged list
                column = np.asarray(entry.sort_index() if chains.is_reordered else entry)
                if column.shape in (chains.shape, (chains.lengths.sum(),)):
                    columns[other_key] = column.ravel()
        return columns

    return replace(variable, chains=replace(chains, get_columns=get_columns))


def _read_entry(
    entry: Any, siblings: Mapping[str, Any], model_dims: Collection[str], name: str, model_axes: Axes | None
) -> VariableDraws:
    """Read an array, Series or frame that has only one variable. ``siblings`` is any dict that contains it."""
    if isinstance(entry, xr.DataArray):
        return read_data_array(entry, name, model_axes)
    _validate_container(entry)
    data = unpack_container(entry)[0]
    if not isinstance(data, pd.Series | pd.DataFrame):
        return read_plain_array(data, siblings, name, model_axes)
    readers = _read_container(data, ExpectedNames(name, dims=model_dims))[0]
    if name not in readers and len(readers) != 1:
        raise ValueError(
            f"{name} is a frame with the columns {format_items(readers)}. If they are its elements, name them together "
            'with frame.rename_axis(columns="element"). For (chain, draw), pass frame.to_numpy().'
        )
    return readers[name if name in readers else next(iter(readers))](name, model_axes)
