"""Keep an array traced inside a DataArray, for functions that use xarray's methods."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from bayesrule._types import Array
from bayesrule.numerics.tracing.proxy import Proxy
from bayesrule.numerics.tracing.traced_array import TracedArray


class _DuckArray(Proxy):
    """xarray converts a subclass of ndarray to a plain array, but keeps a duck array as it is."""

    def _wrap_value(self, value: Any) -> Any:
        return _DuckArray(value) if isinstance(value, TracedArray) else value

    def forward_call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if isinstance(function, np.ufunc) and any(isinstance(value, xr.DataArray | xr.Variable) for value in arguments):
            return NotImplemented  # xarray aligns the operands, and calls the ufunc again on their data
        return super().forward_call(function, *arguments, **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.array(self._values, dtype=dtype, copy=copy)


class _TracedDataArray(xr.DataArray):  # type: ignore[no-untyped-call]
    """A DataArray whose ``values`` are traced too."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def values(self) -> Array:
        return unwrap_data_array(self)


def to_traced_data_array(values: Array, dim: str) -> xr.DataArray:
    """Return a copy of one-dimensional ``values`` as a DataArray, which is traced if they are."""
    if isinstance(values, TracedArray):
        return _TracedDataArray(_DuckArray(values.copy()), dims=dim)
    return xr.DataArray(values.copy(), dims=dim)


def unwrap_data_array(value: Any) -> Array:
    """Return the array in a DataArray, or any other value as an array. A traced array stays traced."""
    data = value.data if isinstance(value, xr.DataArray) else value
    return np.asanyarray(data._values if isinstance(data, _DuckArray) else data)
