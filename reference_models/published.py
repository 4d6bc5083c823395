"""Published models, with reference moments that benchmarks/accuracy/reference_values.py recomputes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from reference_models.public_data import find_public_file

SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_STANDARD_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def build_schools_model(centred=True, scale=lambda: pm.HalfCauchy("tau", 5)):
    """Rubin (1981)."""
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), scale()
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
        pm.Normal("y", theta, SCHOOL_STANDARD_ERRORS, observed=SCHOOL_EFFECTS)
    return model


def build_kidiq_model():
    data = pd.read_csv(find_public_file("posteriordb/kidiq.csv"))
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=2)
        pm.Normal(
            "y", beta[0] + beta[1] * data["mom_iq"].values, pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"]
        )
    return model


def build_radon_model(varying_slopes=False, data=None):
    data = pd.read_csv(find_public_file("posteriordb/radon.csv")) if data is None else data
    county, names = pd.factorize(data["county"])
    with pm.Model(coords={"county": names}) as model:
        a = pm.Normal("a", pm.Normal("a0", 0, 10), pm.HalfNormal("sa", 1), dims="county")
        if varying_slopes:
            b = pm.Normal("b", pm.Normal("b0", 0, 10), pm.HalfNormal("sb", 1), dims="county")[county]
        else:
            b = pm.Normal("b", 0, 10)
        pm.Normal("y", a[county] + b * data["floor"].values, pm.HalfNormal("s", 1), observed=data["log_radon"])
    return model


def build_batting_model():
    """Efron and Morris (1975)."""
    hits = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]
    with pm.Model() as model:
        m, kappa = pm.Uniform("m", 0, 1), pm.Pareto("kappa", alpha=1.5, m=1)
        pm.Binomial("y", 45, pm.Beta("theta", m * kappa, (1 - m) * kappa, shape=18), observed=hits)
    return model


def build_pumps_model():
    """Gaver and O'Muircheartaigh (1987)."""
    times = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])
    with pm.Model() as model:
        rate = pm.Gamma("rate", pm.Exponential("a", 1), pm.Gamma("b", 0.1, 1), shape=10)
        pm.Poisson("y", rate * times, observed=[5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
    return model


def build_bioassay_model():
    """Racine and others (1986)."""
    with pm.Model() as model:
        logit = pm.Flat("a") + pm.Flat("b") * np.array([-0.86, -0.3, -0.05, 0.73])
        pm.Binomial("y", 5, pm.Deterministic("p", pm.math.invlogit(logit)), observed=[0, 1, 3, 5])
    return model


def build_bimodal_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0.5, 3) ** 2, 0.2, observed=4)
    return model


class Reference(NamedTuple):
    """``moments`` has the mean and sd of the first element of some variables, as text that keeps the known digits."""

    build_model: Callable
    moments: dict
    log_evidence: float | None = None


SCHOOL_MOMENTS = {
    "tau": ("3.5977055", "3.2199584"),
    "mu": ("4.3968207", "3.3177045"),
    "theta": ("6.2118842", "5.5931262"),
}
REFERENCES = {
    "eight schools": Reference(build_schools_model, SCHOOL_MOMENTS, -31.3113474),
    "eight schools, not centred": Reference(lambda: build_schools_model(centred=False), SCHOOL_MOMENTS, -31.3113474),
    "kidiq": Reference(build_kidiq_model, {"sigma": ("18.2774744", "0.6227141"), "beta": ("25.7997779", "5.9245250")}),
    "radon, intercepts": Reference(
        build_radon_model,
        {"s": ("0.72677914", "0.01770666"), "sa": ("0.32120389", "0.04472986"), "b": ("-0.66285168", "0.06792870")},
        -1061.3104295,
    ),
    "radon, intercepts and slopes": Reference(
        lambda: build_radon_model(varying_slopes=True),
        {"sb": ("0.25540179", "0.12801444"), "b0": ("-0.64872520", "0.08184444")},
        -1061.7495848,
    ),
    "batting": Reference(
        build_batting_model, {"m": ("0.26856704", "0.02108414"), "theta": ("0.32170187", "0.05200896")}, -54.3606539
    ),
    "pumps": Reference(
        build_pumps_model,
        {"a": ("0.69716864", "0.27077538"), "b": ("0.92680705", "0.54282137"), "rate": ("0.05981827", "0.02519766")},
        -36.5776950,
    ),
    "bioassay": Reference(build_bioassay_model, {"a": ("1.3147068", "1.1020760"), "b": ("11.6355561", "5.7730958")}),
    "two modes": Reference(build_bimodal_model, {"x": ("0.2209142", "1.9859543")}, -2.9393772),
}
