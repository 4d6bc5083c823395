"""Every use of the private fields of nutpie's compiled model. ``tests/mcmc/test_private_apis.py`` fails if they change.

``nutpie.compile_pymc_model`` wraps a graph in generic code that takes Numba about three seconds to compile in every
process. Our graphs take one point and one data vector, so two short C callbacks can replace that wrapper.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numba
import numpy as np
from nutpie.compile_pymc import CompiledPyMCModel

from bayesrule._types import Array

# nutpie counts this return code as a divergence, and continues.
NOT_FINITE = 4


def build_compiled_model(logp_and_gradient: Callable[..., Any], size: int, data_size: int) -> Any:
    """Return a nutpie model of one vector ``u``, for the Numba function ``logp_and_gradient(point, data)``.

    It must be passed through ``bind_data`` before it is sampled.
    """
    types = numba.types
    pointer = types.CPointer(types.double)

    def write_logp(_: int, point: Any, gradient_out: Any, logp_out: Any, data: Any) -> int:
        logp, gradient = logp_and_gradient(numba.carray(point, (size,)), numba.carray(data, (data_size,)))
        logp_out[0] = total = logp[()]
        for i in range(size):
            gradient_out[i] = gradient[i]
            total += gradient[i]
        return 0 if np.isfinite(total) else NOT_FINITE

    def copy_point(_: int, count: int, point: Any, point_out: Any, data: Any) -> int:
        for i in range(count):
            point_out[i] = point[i]
        return 0

    return CompiledPyMCModel(
        compiled_logp_func=numba.cfunc(types.int64(types.uint64, *[pointer] * 4))(write_logp),
        compiled_expand_func=numba.cfunc(types.int64(types.uint64, types.uint64, *[pointer] * 3))(copy_point),
        initial_point_func=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
        logp_func=logp_and_gradient,
        expand_func=None,
        user_data=np.zeros(data_size),
        shared_data={},
        shared_var_keys={},
        shape_info=(["u"], [slice(size)], [(size,)]),
        n_expanded=size,
        dims={},
        _n_dim=size,
        _shapes={"u": (size,)},
        _coords={},
    )


def bind_data(compiled_model: Any, data: Array) -> Any:
    """Return a copy of ``compiled_model`` whose callbacks read ``data``."""
    return replace(compiled_model, user_data=data)
