"""What a prior's graph proves about it as a measure: whether it is proper, is normalised, or has point masses."""

from collections.abc import Iterator, Sequence
from typing import Any

import pymc as pm
from pytensor.graph import ancestors
from pytensor.graph.basic import equal_computations
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RNGConsumerOp

from bayesrule.mcmc.pymc_internals import get_default_transform
from bayesrule.recognition.graph.reading import strip_transposes
from bayesrule.recognition.graph.structure import get_operation_name, is_float

IMPROPER_OPS = {"FlatRV", "HalfFlatRV"}
# PyMC leaves the constants out of these densities.
UNNORMALISED_OPS = {"CARRV", "ICARRV"}
POINT_MASS_OPS = {"DiracDeltaRV", "CensoredRV"}
# Inside a CustomDist, these map an interval of a random value to one point.
CLIPPING_OPS = {"Clip", "Maximum", "Minimum"}
# PyMC does not record the default transform of a pymc.dims variable. One that is not listed counts as a constraint.
DIMS_TRANSFORMS = {
    **dict.fromkeys(("HalfNormalRV", "HalfStudentTRV", "HalfCauchyRV", "LogNormalRV", "ExponentialRV"), "log"),
    **dict.fromkeys(("GammaRV", "InvGammaRV", "WeibullBetaRV"), "log"),
    "BetaRV": "logodds",
    "DirichletRV": "simplex",
    "ZeroSumNormalRV": "zerosum",
}


def is_improper(model: Any, rv: Any) -> bool:
    """Return whether the prior is flat, or has a flat part, as a random walk with a flat ``init_dist`` does."""
    return any(get_rv_class_name(node) in IMPROPER_OPS for node in _iterate_prior_nodes(model, rv))


def is_normalised(model: Any, rv: Any) -> bool:
    """Return whether the density of ``rv``, under its transform, integrates to 1 for any values of its parents."""
    return is_normalised_distribution(model, rv) and _has_default_transform(model, rv)


def is_normalised_distribution(model: Any, rv: Any) -> bool:
    """Return whether the density integrates to 1 over its full support. ``rv`` may be an unnamed component."""
    nodes = _iterate_prior_nodes(model, rv)
    return not any(
        get_rv_class_name(node) in IMPROPER_OPS | UNNORMALISED_OPS or _has_user_density(node) for node in nodes
    )


def has_point_mass(model: Any, rv: Any) -> bool:
    """Return whether a variable of a float type has a value with positive prior probability."""
    if not is_float(rv):
        return False
    nodes = _iterate_prior_nodes(model, rv)
    return any(get_rv_class_name(node) in POINT_MASS_OPS or _clips_random_value(node) for node in nodes)


def get_rv_class_name(node: Any) -> str:
    """Return the class name of an operation. A ``pymc.dims`` variable is named for the distribution that it wraps."""
    return type(getattr(node.op, "core_op", node.op)).__name__


def _iterate_prior_nodes(model: Any, rv: Any) -> Iterator[Any]:
    """Yield the operations that define the prior of ``rv``, down to the model's other random variables."""
    others = [other for other in model.basic_RVs if other is not rv]
    return _iterate_nodes([rv], others)


def _iterate_nodes(outputs: Sequence[Any], blockers: Sequence[Any] = ()) -> Iterator[Any]:
    for node in toposort(outputs, blockers):
        yield node
        if isinstance(node.op, HasInnerGraph):
            yield from _iterate_nodes(node.op.inner_outputs)


def _has_user_density(node: Any) -> bool:
    """Return whether the operation is a distribution whose log density was written outside PyMC."""
    op = node.op
    is_builtin = type(op).__module__.startswith(("pymc.", "pytensor."))
    if not isinstance(op, RNGConsumerOp) or is_builtin or getattr(op, "inline_logprob", False):
        return False
    rv = node.default_output()
    try:
        pm.logp(rv, rv.type(), warn_rvs=False)
    except NotImplementedError:  # a CustomDist with only a sampler
        return False
    return True


def _clips_random_value(node: Any) -> bool:
    """Return whether the operation is a ``CustomDist`` whose ``dist`` function clips one of its draws."""
    if not isinstance(node.op, pm.distributions.custom.CustomSymbolicDistRV):
        return False
    clips = [inner for inner in toposort(node.op.inner_outputs) if get_operation_name(inner) in CLIPPING_OPS]
    clipped = ancestors([argument for clip in clips for argument in clip.inputs])
    return any(variable.owner and isinstance(variable.owner.op, RNGConsumerOp) for variable in clipped)


def _has_default_transform(model: Any, rv: Any) -> bool:
    """Return whether the transform is the default. Any other, such as ``ordered``, may restrict the support."""
    transform = model.rvs_to_transforms[rv]
    if transform is None:
        return True
    if hasattr(rv.type, "dims"):
        return transform.name == DIMS_TRANSFORMS.get(get_rv_class_name(strip_transposes(rv).owner))
    default = get_default_transform(rv)
    if default is None or type(default) is not type(transform):
        return False
    value = model.rvs_to_values[rv]
    actual, expected = (bijector.backward(value, *rv.owner.inputs) for bijector in (transform, default))
    return default is transform or equal_computations([actual], [expected])
