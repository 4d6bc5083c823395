"""Serialise access to PyTensor, which builds and compiles graphs through global state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pytensor

_lock = threading.RLock()


@contextmanager
def lock_pytensor() -> Iterator[None]:
    """Hold the PyTensor lock, and use double precision regardless of the user's ``floatX``."""
    with _lock, pytensor.config.change_flags(floatX="float64", warn_float64="ignore"):
        yield
