"""Pickle objects that hold PyTensor graphs or local functions, which the standard pickler cannot serialise."""

from contextvars import ContextVar
from typing import Any

import cloudpickle

# A nested object goes into its parent's pickle, which preserves shared references and terminates reference cycles.
_is_nested = ContextVar("is_nested", default=False)


class Cloudpickled:
    """A mixin that serialises the instance's state with cloudpickle."""

    def __getstate__(self) -> bytes | dict[str, Any]:
        if _is_nested.get():
            return self.__dict__
        with _is_nested.set(True):
            return cloudpickle.dumps(self.__dict__)

    def __setstate__(self, state: bytes | dict[str, Any]) -> None:
        self.__dict__.update(cloudpickle.loads(state) if isinstance(state, bytes) else state)
