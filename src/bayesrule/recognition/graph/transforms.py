"""PyMC's default transforms, for a conjugate variable that was declared with ``default_transform=None``."""

from typing import Any

import numpy as np
from pymc.distributions import transforms
from scipy import special

from bayesrule._types import Array
from bayesrule.recognition.graph.nodes import Node

DEFAULT_TRANSFORMS = {
    "beta": "logodds",
    "uniform": "interval",
    "dirichlet": "simplex",
    **dict.fromkeys(("gamma", "invgamma", "exponential", "half_flat"), "log"),
}
# PyMC's own density is accurate between these unconstrained values. For example, it computes 1 - p by subtraction.
ACCURATE_RANGES = {"logodds": (-30.0, 12.0), "interval": (-30.0, 12.0), "simplex": (-6.0, 6.0), "log": (-60.0, 60.0)}


def has_standard_form(node: Node) -> bool:
    """Return whether a prior has its core dimensions last, and no transform, such as an ordering, cuts its support."""
    return node.axis_order is None and node.transform in (None, DEFAULT_TRANSFORMS.get(node.family))


def constrain_array(transform: str | None, unconstrained: Array, shape: tuple[int, ...]) -> tuple[Array, float]:
    """Return a variable of this ``shape`` from its flat ``unconstrained`` values, and the log Jacobian determinant."""
    if transform is None:
        return unconstrained.reshape(shape), 0.0
    if transform == "log":
        return np.exp(unconstrained).reshape(shape), float(unconstrained.sum())
    if transform == "simplex":
        logits = unconstrained.reshape(*shape[:-1], -1)
        logs = special.log_softmax(np.concatenate([logits, -logits.sum(axis=-1, keepdims=True)], axis=-1), axis=-1)
        return np.exp(logs), float(np.sum(logs.sum(axis=-1) + np.log(shape[-1])))
    log_jacobian = np.sum(special.log_expit(unconstrained) + special.log_expit(-unconstrained))
    return special.expit(unconstrained).reshape(shape), float(log_jacobian)


def constrain_tensor(transform: str | None, unconstrained: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The PyTensor form of ``constrain_array``."""
    if transform is None:
        return unconstrained.reshape(shape), 0.0
    bijector = getattr(transforms, transform)
    shaped = unconstrained.reshape((*shape[:-1], -1) if shape else ())
    return bijector.backward(shaped), bijector.log_jac_det(shaped).sum()
