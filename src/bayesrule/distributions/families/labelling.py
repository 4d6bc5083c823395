"""Wrap marginals in the public ``Distribution`` class of their family."""

import numpy as np

from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.continuous import Betas, Normals, StudentTs
from bayesrule.distributions.families.discrete import BetaBinomials
from bayesrule.distributions.families.gammas import Gammas, LogGammas, PowerGammas
from bayesrule.distributions.families.mixture import COMPONENT, Mixture
from bayesrule.distributions.families.mixture_marginals import Mixtures
from bayesrule.distributions.families.univariate import (
    Beta,
    BetaBinomial,
    Gamma,
    GeneralizedGamma,
    InverseGamma,
    LogGamma,
    Normal,
    SqrtInverseGamma,
    StudentT,
)
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes

DISTRIBUTION_CLASSES: dict[type, type[Distribution]] = {
    Betas: Beta,
    BetaBinomials: BetaBinomial,
    Gammas: Gamma,
    LogGammas: LogGamma,
    Normals: Normal,
    StudentTs: StudentT,
}
# The special cases of GeneralizedGamma, by their power.
POWER_GAMMA_CLASSES: dict[float, type[Distribution]] = {-1.0: InverseGamma, -0.5: SqrtInverseGamma}


def label_marginals(marginals: Marginals, axes: Axes) -> Distribution:
    """Return the distribution of independent elements with these ``marginals``, labelled by ``axes``."""
    if isinstance(marginals, Mixtures):
        count = marginals.weights.shape[-1]
        components = [label_marginals(marginals.get_component(index), axes) for index in range(count)]
        return Mixture.from_components(components, marginals.log_weights, Axes.from_dim(COMPONENT, count))
    if type(marginals) is not PowerGammas:
        return DISTRIBUTION_CLASSES[type(marginals)].from_marginals(marginals, axes)
    if np.all(marginals.power == 1):
        return Gamma.from_marginals(Gammas.from_shape_and_rate(marginals.alpha, 1 / marginals.scale), axes)
    return POWER_GAMMA_CLASSES.get(float(marginals.power[0]), GeneralizedGamma).from_marginals(marginals, axes)
