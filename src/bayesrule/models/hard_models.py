"""The models of ``hard_targets``. Each has one feature that is difficult even for a correct sampler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import fft

from bayesrule.distributions.families.dirichlet import Dirichlet
from bayesrule.distributions.families.univariate import Normal
from bayesrule.models.families.dirichlet_multinomial import DirichletMultinomialModel
from bayesrule.models.families.linear import LinearModel


def _declare_eight_schools(pm: Any) -> None:
    """The effects of coaching, and their standard errors (Rubin 1981). The effects shrink with tau, into a funnel."""
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
    pm.Normal("y", theta, [15, 10, 16, 11, 9, 11, 10, 18], observed=[28, 8, -3, 7, -1, 1, 18, 12])


def _declare_banana(pm: Any) -> None:
    """The moderately twisted Gaussian of Haario, Saksman and Tamminen (1999)."""
    pm.Normal("y", 0.03 * (100 - pm.Normal("x", 0, 10) ** 2), 1)


def _declare_two_modes(pm: Any) -> None:
    """The modes are ten standard deviations apart, and one has three times the weight of the other."""
    pm.Normal("y", pm.NormalMixture("x", [0.75, 0.25], [-5, 5], 1) / 5, 1)


def _declare_bioassay(pm: Any) -> None:
    """Deaths among five animals at each of four log doses (Racine and others 1986)."""
    logit = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 20) * np.array([-0.86, -0.3, -0.05, 0.73])
    pm.Binomial("y", 5, logit_p=logit, observed=[0, 1, 3, 5])


def _declare_batting(pm: Any) -> None:
    """Hits in 45 times at bat, of 18 players (Efron and Morris 1975). The posterior of kappa has no variance."""
    hits = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]
    mean, kappa = pm.Beta("mean", 1, 1), pm.Pareto("kappa", alpha=1.5, m=1)
    pm.Binomial("y", 45, pm.Beta("theta", mean * kappa, (1 - mean) * kappa, shape=len(hits)), observed=hits)


def _build_simplex_model() -> Any:
    """Two categories have no counts, so their probabilities concentrate near zero."""
    return DirichletMultinomialModel([21, 9, 4, 1, 0, 0], Dirichlet(0.5))


def _declare_varying_intercepts(pm: Any) -> None:
    """Simulated: 85 groups of 1 to 12 rows, with one slope."""
    rng, group_count = np.random.default_rng(0), 85
    group = np.repeat(np.arange(group_count), 1 + np.arange(group_count) % 12)
    x = rng.normal(size=len(group))
    y = rng.normal(rng.normal(1.5, 0.3, group_count)[group] - 0.6 * x, 0.7)
    intercept = pm.Normal("intercept", pm.Normal("mu", 0, 10), pm.HalfNormal("tau", 1), shape=group_count)
    pm.Normal("y", intercept[group] + pm.Normal("slope", 0, 10) * x, pm.HalfNormal("sigma", 1), observed=y)


def _build_ill_conditioned_model() -> Any:
    """The sds range from 0.01 to 1 along the cosines of a Fourier basis, so no scaling of the coordinates helps."""
    size = 200
    X = fft.dct(np.eye(size), axis=0, norm="ortho") / np.geomspace(0.01, 1, size)[:, None]
    return LinearModel(X, np.sin(np.arange(size)), sigma=1, prior=Normal(0, 10))


def _build_pymc_model(declare_variables: Callable[[Any], None]) -> Any:
    """Return a new ``pm.Model`` with the variables that ``declare_variables(pymc)`` creates."""
    import pymc as pm

    with pm.Model(model=None) as model:
        declare_variables(pm)
    return model


HARD_MODELS: dict[str, Callable[[], Any]] = {
    "centred eight schools": partial(_build_pymc_model, _declare_eight_schools),
    "banana": partial(_build_pymc_model, _declare_banana),
    "two modes": partial(_build_pymc_model, _declare_two_modes),
    "skewed logistic regression": partial(_build_pymc_model, _declare_bioassay),
    "pooled rates": partial(_build_pymc_model, _declare_batting),
    "simplex": _build_simplex_model,
    "varying intercepts": partial(_build_pymc_model, _declare_varying_intercepts),
    "ill-conditioned Gaussian": _build_ill_conditioned_model,
}
