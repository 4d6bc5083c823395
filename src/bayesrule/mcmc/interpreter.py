"""Evaluate a PyTensor graph without compiling it, which is much faster for a few calls or for long arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode

from bayesrule._types import Array
from bayesrule.mcmc.graph_lock import lock_pytensor

INTERPRETER_MODE = Mode(linker="py", optimizer=None)


def build_interpreter(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., list[Array]]:
    """Return a thread-safe function from the values of ``inputs`` to those of ``outputs``, as float arrays."""
    with lock_pytensor():
        function = pytensor.function(
            list(inputs), list(outputs), mode=INTERPRETER_MODE, on_unused_input="ignore", accept_inplace=True
        )

    def evaluate_outputs(*values: Array) -> list[Array]:
        # The function stores its intermediate values, so it needs the lock. Trial points may be outside the support.
        with lock_pytensor(), np.errstate(all="ignore"):
            return [np.array(output, dtype=float) for output in function(*values)]

    return evaluate_outputs
