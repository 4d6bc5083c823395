"""Compile a symbolic log density with Numba or JAX.

``build_logp`` takes one PyTensor vector for each of ``sizes``. The first is the point, and any others are data.
"""

from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bayesrule.mcmc.graph_lock import lock_pytensor


@lock_pytensor()
def compile_for_numba(build_logp: Callable[..., Any], *sizes: int) -> Callable[..., Any]:
    """Return a Numba function that gives the log density and its gradient with respect to the point."""
    inputs = [pt.tensor(shape=(size,)) for size in sizes]
    logp = build_logp(*inputs)
    function = pm.compile(inputs, [logp, pt.grad(logp, inputs[0])], mode="NUMBA", on_unused_input="ignore")
    # Unlike PyTensor's wrapper, the Numba function is stateless, so threads may share it.
    return function.vm.jit_fn


@lock_pytensor()
def compile_for_jax(build_logp: Callable[..., Any], *sizes: int) -> Callable[..., Any]:
    """Return a JAX function that gives the log density."""
    from pymc.sampling.jax import get_jaxified_graph

    inputs = [pt.tensor(shape=(size,)) for size in sizes]
    function = get_jaxified_graph(inputs, [build_logp(*inputs)])
    return lambda *values: function(*values)[0]
