"""Every use of a private name of PyMC. ``tests/mcmc/test_private_apis.py`` fails if one of them changes."""

import warnings
from collections.abc import Mapping
from typing import Any

from pymc.distributions.transforms import _default_transform


def get_default_transform(rv: Any) -> Any:
    """Return the transform that PyMC gives this distribution, or None."""
    # PyMC warns if the components of a mixture have different transforms.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return _default_transform(rv.owner.op, rv)


def copy_dimensions(source: Any, target: Any, replacements: Mapping[Any, Any]) -> None:
    """Give the model graph ``target`` the coords of ``source``, and its dimension lengths after ``replacements``."""
    target._coords = source._coords
    target._dim_lengths = {dim: replacements.get(length, length) for dim, length in source._dim_lengths.items()}
