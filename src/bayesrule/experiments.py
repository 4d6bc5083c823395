"""Experiments: models before their data. A rule is a function of the experiment's sufficient statistic."""

from bayesrule.frequentist.experiments.base import Experiment
from bayesrule.frequentist.experiments.binomial import Binomial
from bayesrule.frequentist.experiments.linear import Linear
from bayesrule.frequentist.experiments.normal_mean import NormalMean

__all__ = ["Binomial", "Experiment", "Linear", "NormalMean"]
