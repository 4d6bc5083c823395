"""Resolve the name of a variable, or a printed name of one of its elements, such as ``theta[B]``."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.selection import Selection


@dataclass(frozen=True, eq=False)
class ResolvedName:
    """``element`` selects one element of ``variable``, and is None if the name is that of the variable itself."""

    variable: str
    element: Selection | None


def resolve_name(
    name: str, variables: Collection[str], get_axes: Callable[[str], Axes], source_name: str
) -> ResolvedName:
    """Return the variable, and any element of it, that ``name`` refers to. A variable's name takes precedence.

    ``get_axes`` returns the axes of one of ``variables``, whose source an error message calls ``source_name``. The
    space after a comma in a subscript is optional.
    """
    variable = find_variable_name(name, variables)
    if variable is None:
        raise ValueError(f"{source_name} has no variable {name!r}. Found: {format_items(variables, 30)}.")
    if variable == name:
        return ResolvedName(variable, None)
    element_names = pd.Index(get_axes(variable).format_element_names(variable), dtype=object)
    is_match = element_names == name
    if not is_match.any():
        is_match = element_names.str.replace(", ", ",") == name.replace(", ", ",")
    if not is_match.any():
        raise ValueError(f"{variable} has no element {name!r}. It has {format_items(element_names)}.")
    if is_match.sum() > 1:
        raise ValueError(f"{is_match.sum()} elements are called {name!r}. Make the labels of {variable} unique.")
    return ResolvedName(variable, Selection(np.flatnonzero(is_match), Axes()))


def find_variable_name(name: Any, variables: Collection[str]) -> str | None:
    """Return the variable that ``name`` is, or is an element of. Names and labels may contain brackets themselves."""
    if not isinstance(name, str):
        return None
    if name in variables:
        return name
    candidates = (variable for variable in variables if name.startswith(f"{variable}[") and name.endswith("]"))
    return max(candidates, key=len, default=None)


def strip_subscript(name: Any) -> Any:
    """Return ``theta`` for ``theta[B]``, for a source with no list of variables, such as an array or a distribution."""
    return find_variable_name(name, [str(name).partition("[")[0]]) or name
