"""Preserve the user's choice of ``multiprocessing`` start method."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserve_start_method() -> Iterator[None]:
    """Restore the start method on exit.

    Almost any use of ``multiprocessing`` fixes it, after which the user's ``set_start_method`` would raise.
    """
    start_method = multiprocessing.get_start_method(allow_none=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
