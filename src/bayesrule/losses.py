"""Ready losses. Each is called as ``loss(theta, action)``, and lower is better."""

from bayesrule.decision.losses.base import Loss
from bayesrule.decision.losses.catalogue import (
    Absolute,
    Asymmetric,
    Huber,
    IntervalScore,
    Linex,
    RelativeSquared,
    Squared,
    Stein,
    WeightedSquared,
    ZeroOne,
)
from bayesrule.decision.losses.joint import Joint, Quadratic

__all__ = [
    "Absolute",
    "Asymmetric",
    "Huber",
    "IntervalScore",
    "Joint",
    "Linex",
    "Loss",
    "Quadratic",
    "RelativeSquared",
    "Squared",
    "Stein",
    "WeightedSquared",
    "ZeroOne",
]
