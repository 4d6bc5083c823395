"""The names that samplers and their libraries give to the columns, dimensions and elements of a trace."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

# The first name that is present is used. Stan's and R's reserved names come first, since no parameter can have them.
RESERVED_CHAIN = ("chain__", ".chain")
RESERVED_DRAW = ("draw__", ".draw", "iter__", ".iteration")
CHAIN = (*RESERVED_CHAIN, "chain", "Chain")
DRAW = (*RESERVED_DRAW, "draw", "iteration", "Iteration")
WARM_UP = ("warmup__", ".warmup", "warmup", "is_warmup", "tune", "tuning")
STEP_SIZE = "stepsize__"
DIVERGED = ("divergent__", "diverging")
# A tidy frame has one column for the variable's name and one for its value.
VARIABLE = (".variable", "variable", "parameter", "Parameter")
VALUE = (".value", "value")
# The column of row numbers after a round trip through CSV (in pandas, then polars), or after reset_index().
SAVED_INDEX = ("Unnamed: 0", "", "index")
# Our names for a frame's unnamed index, and for the number of times that it has restarted, as it does after pd.concat.
ROW_INDEX, JOINED_FRAME = "the index", "the restart of the index"

BRACKETED = re.compile(r"(?P<variable>[^\[]+)\[(?P<subscript>.*)\]")
DOTTED = re.compile(r"(?P<variable>.+?)\.(?P<subscript>\d+(?:\.\d+)*)")
DEFAULT_DIM = re.compile(r"(.*_)?dim_\d+")


def is_default_dim(dim: object) -> bool:
    """Return whether ``dim`` is a name that ArviZ or xarray generates, such as ``theta_dim_0``."""
    return DEFAULT_DIM.fullmatch(str(dim)) is not None


def has_subscript(name: object) -> bool:
    """Return whether ``name`` is like ``beta[1]`` or ``beta.1``. Such a column has draws, and never labels."""
    return bool(BRACKETED.fullmatch(str(name)) or DOTTED.fullmatch(str(name)))


def group_element_names(element_names: Iterable[Any], variables: Collection[str]) -> dict[str, dict[str | None, Any]]:
    """Return names such as ``beta[1]`` or ``beta.1`` by variable and then by subscript, which is None if it is absent.

    A name in ``variables`` is that of a variable, even if it appears to have a subscript.
    """
    groups: dict[str, dict[str | None, Any]] = defaultdict(dict)
    for element_name in element_names:
        variable, subscript = _split_name(str(element_name).strip(), variables)
        if subscript in groups[variable]:
            raise ValueError(f"{groups[variable][subscript]!r} and {element_name!r} name the same element. Drop one.")
        groups[variable][subscript] = element_name
    return groups


def _split_name(name: str, variables: Collection[str]) -> tuple[str, str | None]:
    if name not in variables:
        if match := BRACKETED.fullmatch(name):
            return match["variable"], match["subscript"]
        if match := DOTTED.fullmatch(name):
            return match["variable"], match["subscript"].replace(".", ",")
    return name, None
