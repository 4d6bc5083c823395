"""The names that public signatures use for what they take."""

from bayesrule._types import Actions, Bounds, Labels, Numbers, Operand, Seed, Table, Transform
from bayesrule.decision.losses.base import LossLike
from bayesrule.decision.sources.source import Source
from bayesrule.distributions.scipy.conversion import PriorLike
from bayesrule.frequentist.rules.base import RuleLike
from bayesrule.inputs.draws import DrawsLike
from bayesrule.models.priors.gaussian import Sigma
from bayesrule.plots.style import Coords
from bayesrule.recognition.entry import Model

__all__ = [
    "Actions",
    "Bounds",
    "Coords",
    "DrawsLike",
    "Labels",
    "LossLike",
    "Model",
    "Numbers",
    "Operand",
    "PriorLike",
    "RuleLike",
    "Seed",
    "Sigma",
    "Source",
    "Table",
    "Transform",
]
