"""A wrapper that forwards every operation to an array, but is not an array itself.

``np.asarray(a)``, ``w.dot(a)`` and xarray all read the memory of an array subclass without notifying it, which ends a
trace. They cannot do that to a proxy. Subclasses choose what happens on conversion, and inspect calls by overriding
``forward_call``.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np


class Proxy(np.lib.mixins.NDArrayOperatorsMixin):
    """The results of operations on a proxy are proxies of the same class."""

    def __init__(self, values: Any) -> None:
        self._values = values

    def forward_call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Call ``function`` on the unwrapped arguments, and wrap its result. Every operation goes through here."""
        options = {name: self._unwrap_value(value) for name, value in options.items()}
        return self._wrap_result(function(*map(self._unwrap_value, arguments), **options))

    def _wrap_value(self, value: Any) -> Any:
        """Return a proxy for ``value``, or ``value`` itself if this class does not wrap its type."""
        raise NotImplementedError

    def _wrap_result(self, result: Any) -> Any:
        if type(result) in (list, tuple):
            return type(result)(map(self._wrap_result, result))
        return self._wrap_value(result)

    def _unwrap_value(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._unwrap_value, value))
        return value._values if isinstance(value, type(self)) else value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.forward_call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self.forward_call(function, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # above all __array_interface__, which would expose the memory
            raise AttributeError(name)
        attribute = getattr(self._values, name)
        return partial(self.forward_call, attribute) if callable(attribute) else self._wrap_result(attribute)

    def __getitem__(self, key: Any) -> Any:
        return self.forward_call(operator.getitem, self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        self.forward_call(operator.setitem, self, key, values)

    def __bool__(self) -> bool:
        return bool(self._values)

    def __int__(self) -> int:
        return int(self._values)

    def __float__(self) -> float:
        return float(self._values)

    def __index__(self) -> int:
        return operator.index(self._values)

    def __hash__(self) -> int:
        return hash(float(self))

    def __floor__(self) -> Any:
        return np.floor(self)

    def __ceil__(self) -> Any:
        return np.ceil(self)

    def __round__(self, decimals: int | None = None) -> Any:
        return self.round(decimals or 0)
