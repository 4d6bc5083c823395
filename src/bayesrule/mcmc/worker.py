"""A persistent subprocess, for calls that would change global state in the user's process.

JAX does so. Its number of devices is fixed by the first computation in a process, and PyTensor and PyMC set
its 64-bit mode and its flags once, on import. Reverting those would break the user's later ``pm.sample``.

The process persists between calls, and so do its compiled functions. It is a plain subprocess because
``multiprocessing`` cannot start one from a pool's or Dask's workers.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle
from tqdm import tqdm

_lock = threading.Lock()
# Keyed by the parent's process id, so that a forked child does not use its parent's worker.
_workers: dict[int, subprocess.Popen[bytes]] = {}


def call_in_worker[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call ``function(*arguments)`` in the worker, and return its result or raise its exception."""
    with _lock:
        worker = _get_worker()
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            worker.stdin.write(cloudpickle.dumps((function, arguments)))
            worker.stdin.flush()
            result, error = pickle.load(worker.stdout)
        except EOFError, BrokenPipeError:
            _stop_worker()
            raise RuntimeError(
                f"The process that runs JAX ended with status {worker.returncode}, perhaps for lack of memory. "
                "Reduce draws, or use sampler='nutpie'."
            ) from None
        except BaseException:
            _stop_worker()  # otherwise the next call would read the response to this one
            raise
    if error is not None:
        raise error
    return result


def _get_worker() -> subprocess.Popen[bytes]:
    """Return this process's worker, and start one if none is running."""
    worker = _workers.get(os.getpid())
    if worker is None or worker.poll() is not None:
        _stop_worker()
        worker = _workers[os.getpid()] = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve_requests; serve_requests()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
    return worker


@atexit.register
def _stop_worker() -> None:
    if (worker := _workers.pop(os.getpid(), None)) is not None:
        with suppress(BrokenPipeError), worker:  # leaving the block closes the pipes and waits
            worker.kill()


def serve_requests() -> None:
    """Run the worker's main loop: respond to each call on standard input, until that is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to handle
    tqdm.set_lock(threading.RLock())  # its default lock is a named semaphore, which leaks when the worker is killed
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # library output must not corrupt the responses
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            response = pickle.dumps((function(*arguments), None))
        except Exception as error:
            error.add_note(f"In the process that runs JAX:\n{traceback.format_exc()}")
            response = pickle.dumps((None, error))
        responses.write(response)
        responses.flush()
