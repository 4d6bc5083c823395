"""Type aliases shared by every layer."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from narwhals.typing import IntoFrame
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]
type Seed = int | np.random.Generator | None
type Value = float | xr.DataArray
# One number, or several in a list, an array, a dict by label, a pandas or polars Series or frame, or a DataArray.
type Numbers = ArrayLike | Mapping[Any, Any]
# A label for each row, in a list, an array, a Series or a Categorical.
type Labels = ArrayLike | Sequence[Hashable]
# Named columns: a pandas or polars frame, an xarray Dataset, a dict of columns, or a list of dicts.
type Table = pd.DataFrame | IntoFrame | xr.Dataset | Mapping[Any, Any] | Sequence[Mapping[Any, Any]]
# A value that supports arithmetic without conversion, as the arguments of a loss do.
type Operand = float | Array | xr.DataArray
# The estimand, as a function of theta.
type Transform = Callable[[Any], Any]
# The pair (low, high). None means unbounded.
type Bounds = Sequence[Numbers | None] | Array
# Any objects to choose among, in a list or an array, or in a dict by name.
type Actions = Iterable[object] | Mapping[Any, object]
