"""Read draws from a plain array, which is always (chain, draw, ...). A shape that suggests otherwise is an error."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws.variable import Chains, VariableDraws, to_float_array

# A first axis of this length may have draws, so it is read as chains only if a model or a dimension name confirms it.
MIN_AMBIGUOUS_CHAINS = 100
# Shorter chains cannot be tested against each other, so a long last axis beside them may have the draws.
MIN_TESTABLE_DRAWS = 32

LAST_AXIS_REMEDY = (
    "If the last axis holds the draws and the others hold elements, as in az.extract(...).values, pass "
    "np.moveaxis(draws, -1, 0)[None], or the DataArray itself."
)
FIRST_AXIS_REMEDY = (
    "If the first axis holds one chain's draws, add the chain axis with draws[None], and keep them in the sampler's "
    'order, which shows their autocorrelation. If it holds chains, name the axes: xr.DataArray(draws, dims=["chain", '
    '"draw", ...]). emcee\'s get_chain() is (step, walker, ...), so pass get_chain(discard=n).swapaxes(0, 1), or '
    "az.from_emcee(sampler)."
)


def read_plain_array(array: Any, siblings: Mapping[str, Any], name: str, model_axes: Axes | None) -> VariableDraws:
    """Read ``array`` as (chain, draw, ...), or a vector as one chain. ``siblings`` is any dict that contains it."""
    values = to_float_array(name, array)
    if values.ndim == 0:
        raise ValueError(f"{name} is one number, not an array of draws.")
    if values.ndim == 1:
        values = values[None]
    elif model_axes is None:
        _validate_sibling_shapes(name, values.shape, siblings)
    elif model_axes.size > 1 and values.shape[1:] == model_axes.shape:
        raise ValueError(
            f"{name} has shape {values.shape}, but the model needs (chain, draw) + {model_axes.shape}. "
            + FIRST_AXIS_REMEDY
        )
    chain_count, draw_count = values.shape[:2]
    if chain_count > draw_count > 0 or (model_axes is None and chain_count >= MIN_AMBIGUOUS_CHAINS):
        raise build_chain_count_error(name, values.shape)
    has_short_chains = chain_count > 1 and draw_count < MIN_TESTABLE_DRAWS
    if (
        model_axes is None
        and has_short_chains
        and values.shape[-1] >= max(MIN_AMBIGUOUS_CHAINS, chain_count * draw_count)
    ):
        raise ValueError(
            f"{name} has shape {values.shape}, which as (chain, draw, ...) is {chain_count:,} chains of only "
            f"{draw_count:,} draws. {LAST_AXIS_REMEDY} If the first axis does hold chains, name the axes: "
            'xr.DataArray(draws, dims=["chain", "draw", ...]).'
        )
    chains = Chains(np.full(chain_count, draw_count), is_positional=True)
    return VariableDraws(values, Axes.from_shape(values.shape[2:], f"{name}_dim"), chains)


def build_chain_count_error(name: str, shape: tuple[int, ...]) -> ValueError:
    """Return the error for an array whose first axis is too long to be read as chains."""
    reason = "more chains than draws" if shape[0] > shape[1] else "so many chains that they may be draws"
    return ValueError(
        f"{name} has shape {shape}, which as (chain, draw, ...) is {shape[0]:,} chains of {shape[1]:,} draws: "
        f"{reason}. {FIRST_AXIS_REMEDY}"
    )


def _validate_sibling_shapes(name: str, shape: tuple[int, ...], siblings: Mapping[str, Any]) -> None:
    """Raise if another array shares only the first axis, which suggests that both are (draw, ...)."""
    for other_name, other in siblings.items():
        other_shape = _get_leading_shape(other)
        if shape[0] > 1 and other_shape[:1] == shape[:1] and other_shape != shape[:2]:
            raise ValueError(
                f"The variables disagree on (chain, draw): {name} begins with {shape[:2]} and {other_name} with "
                f"{other_shape}. If the first axis of each holds one chain's draws in order, add the chain axis to "
                f"each with draws[None]. If {other_name} does not hold draws, leave it out."
            )


def _get_leading_shape(array: Any) -> tuple[int, ...]:
    """Return the lengths of the first two axes, without converting a nested list."""
    if isinstance(array, list | tuple) and array:
        return (len(array), *_get_leading_shape(array[0]))[:2]
    return tuple(getattr(array, "shape", ()))[:2]
