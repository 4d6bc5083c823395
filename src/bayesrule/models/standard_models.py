"""Small models, each chosen to expose one kind of sampler bug."""

import numpy as np

from bayesrule.distributions.families.noise_priors import NormalInverseGamma
from bayesrule.distributions.families.univariate import Beta, Normal
from bayesrule.models.base import ConjugateModel
from bayesrule.models.families.beta_binomial import BetaBinomialModel
from bayesrule.models.families.linear import LinearModel
from bayesrule.models.families.normal_mean import NormalMeanModel


def build_standard_models() -> dict[str, ConjugateModel]:
    """Return the models of ``standard_targets``, by name."""
    x = np.linspace(-1, 1, 12)
    noise = np.sin(9 * x)  # deterministic, so it needs no seed
    ones = np.ones(len(x))
    return {
        "plain normal": NormalMeanModel([1, 2, 3, 6], sigma=2, prior=Normal(0, 2)),
        "skew near a boundary": BetaBinomialModel(1, 40, Beta(1, 1)),
        "both boundaries": BetaBinomialModel([0, 2, 9], [7, 4, 9], Beta(1.5, 1.5)),
        "tiny scale": NormalMeanModel(1e-3 * noise, sigma=1e-3, prior=Normal(0, 1e-2)),
        "far location": NormalMeanModel(1000 + noise, sigma=3, prior=Normal(990, 20)),
        "strong correlation": LinearModel(np.c_[ones, 2.5 + x], x + noise, sigma=1, prior=Normal(0, 10)),
        "unequal scales": LinearModel(np.c_[0.05 * ones, x, 10 * np.cos(7 * x)], noise, sigma=1, prior=Normal(0, 30)),
        "heavy tails": NormalMeanModel([-1.2, 0.3, 0.4, 1.5], prior=NormalInverseGamma(0, 10, 0.5, 0.5)),
        "funnel": LinearModel(np.eye(5)[:3], [0.5, -1, 2], prior=NormalInverseGamma(0, 1, 1.5, 1)),
        "50 dimensions": NormalMeanModel(np.sin(np.arange(50)), sigma=1, prior=Normal(0, 3), groups=np.arange(50)),
    }
