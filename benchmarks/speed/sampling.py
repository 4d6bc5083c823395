"""Speed of `sample`, in minimum bulk ESS per second, against hand-written PyMC and NumPyro models."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import arviz as az
import numpy as np
import pymc as pm

import bayesrule as br
from benchmarks.timing import measure_seconds, print_timing, print_timing_header
from benchmarks.workloads import (
    REGRESSION_PRIOR,
    build_pymc_binomial,
    build_pymc_regression,
    compute_min_ess,
    sample_nuts,
    simulate_regression,
)

FIT_COUNT = 7
ROBUST_PRIOR = br.Mixture([br.Beta(11, 32), br.Beta(1, 1)], [0.8, 0.2])
# For each model, the source code of ours and of PyMC's. Both run after DATA_SOURCE.
MODEL_SOURCES = {
    "beta-binomial": (
        "br.BetaBinomialModel(7, 50, br.Beta(2, 2))",
        "pm.Binomial('y', 50, pm.Beta('theta', 2, 2), observed=7)",
    ),
    "regression": (
        "br.LinearModel(X, y, prior=br.NormalInverseGamma(0, 100, 3, 2))",
        "s = pm.math.sqrt(pm.InverseGamma('v', 3, 2));"
        "pm.Normal('y', X @ pm.Normal('b', 0, 10 * s, shape=10), s, observed=y)",
    ),
}
DATA_SOURCE = "import numpy as np; r = np.random.default_rng(); X = r.normal(size=(1000, 10)); y = r.normal(size=1000)"


def build_pymc_mean(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=y)
    return model


def build_pymc_poisson(counts, exposure):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1) * exposure, observed=counts)
    return model


def build_pymc_multinomial(counts):
    with pm.Model() as model:
        pm.Multinomial("y", counts.sum(), pm.Dirichlet("theta", np.ones(len(counts))), observed=counts)
    return model


def build_pymc_mixture(successes, trials):
    with pm.Model() as model:
        theta = pm.Mixture("theta", [0.8, 0.2], [pm.Beta.dist(11, 32), pm.Beta.dist(1, 1)])
        pm.Binomial("y", trials, theta, observed=successes)
    return model


def sample_with_pymc(build_model, *data):
    return sample_nuts(build_model(*data), chains=4)


def sample_with_numpyro(X, y):
    import jax
    import numpyro
    from numpyro import distributions, infer

    def define_model():
        sigma = numpyro.sample("sigma2", distributions.InverseGamma(3, 2)) ** 0.5
        beta = numpyro.sample("beta", distributions.Normal(0, 10 * sigma).expand([X.shape[1]]))
        numpyro.sample("y", distributions.Normal(X @ beta, sigma), obs=y)

    kernel = infer.NUTS(define_model)
    mcmc = infer.MCMC(
        kernel, num_warmup=500, num_samples=1000, num_chains=4, chain_method="vectorized", progress_bar=False
    )
    mcmc.run(jax.random.key(0))
    return az.from_numpyro(mcmc)


@dataclass(frozen=True)
class Case:
    """``simulate_data(rng)`` returns the arguments of both ``build_model`` and ``sample_peer``."""

    name: str
    simulate_data: Callable
    build_model: Callable
    sample_peer: Callable
    peer_name: str = "`pm.sample`"
    peer_fit_count: int = 5
    target: str = "15×"
    # Smaller data with the same graph, where a warm-up fit on the full data would take minutes.
    simulate_warmup_data: Callable | None = None


REGRESSION = Case(
    "regression 1,000 × 10",
    partial(simulate_regression, row_count=1000, column_count=10),
    partial(br.LinearModel, prior=REGRESSION_PRIOR),
    partial(sample_with_pymc, build_pymc_regression),
    peer_fit_count=3,
    target="50×",
)
CASES = [
    Case(
        "beta-binomial",
        lambda rng: (rng.integers(50), 50),
        partial(br.BetaBinomialModel, prior=br.Beta(2, 2)),
        partial(sample_with_pymc, build_pymc_binomial),
    ),
    Case(
        "normal mean",
        lambda rng: (rng.normal(size=100),),
        partial(br.NormalMeanModel, sigma=1, prior=br.Normal(0, 10)),
        partial(sample_with_pymc, build_pymc_mean),
    ),
    Case(
        "gamma-Poisson",
        lambda rng: (rng.poisson(3, 100), rng.uniform(0.5, 2, 100)),
        partial(br.GammaPoissonModel, prior=br.Gamma(2, 1)),
        partial(sample_with_pymc, build_pymc_poisson),
    ),
    Case(
        "Dirichlet, 5 categories",
        lambda rng: (rng.poisson(10, 5),),
        br.DirichletMultinomialModel,
        partial(sample_with_pymc, build_pymc_multinomial),
    ),
    Case(
        "beta-binomial, mixture prior",
        lambda rng: (rng.integers(8, 18), 30),
        partial(br.BetaBinomialModel, prior=ROBUST_PRIOR),
        partial(sample_with_pymc, build_pymc_mixture),
    ),
    REGRESSION,
    replace(REGRESSION, sample_peer=sample_with_numpyro, peer_name="NumPyro", peer_fit_count=1, target=""),
    replace(
        REGRESSION,
        name="regression 100,000 × 20",
        simulate_data=partial(simulate_regression, row_count=100_000, column_count=20),
        simulate_warmup_data=partial(simulate_regression, row_count=10_000, column_count=20),
        peer_fit_count=1,
        target="1,000×",
    ),
]


class Throughput(NamedTuple):
    seconds: float
    ess_per_second: float


def measure_throughput(sample, case, fit_count):
    """Return the medians over ``fit_count`` fits, each on new data, after one warm-up fit."""
    rng = np.random.default_rng(0)
    sample(*(case.simulate_warmup_data or case.simulate_data)(rng))
    fits = []
    for _ in range(fit_count):
        data = case.simulate_data(rng)
        start = time.perf_counter()
        trace = sample(*data)
        seconds = time.perf_counter() - start
        fits.append(Throughput(seconds, compute_min_ess(trace) / seconds))
    return Throughput(*np.median(fits, axis=0))


def time_case(case):
    result = measure_throughput(lambda *data: case.build_model(*data).sample(progressbar=False), case, FIT_COUNT)
    peer = measure_throughput(case.sample_peer, case, case.peer_fit_count)
    speedup = result.ess_per_second / peer.ess_per_second
    label = f"`sample`, {case.name}, ESS per second"
    print_timing(label, result.seconds, case.peer_name, peer.seconds, speedup, case.target)


def time_new_process(label, program, peer_name, peer_program, target=""):
    def measure_program(source):
        command = [sys.executable, "-c", source]
        return measure_seconds(lambda: subprocess.run(command, check=True, capture_output=True), time_budget=15)

    seconds = measure_program(program)
    peer_seconds = measure_program(peer_program)
    print_timing(label, seconds, peer_name, peer_seconds, peer_seconds / seconds, target)


def main():
    print_timing_header()
    for case in CASES:
        time_case(case)
    time_new_process("`import bayesrule`", "import bayesrule", "`import pymc`", "import pymc")
    for name, (source, peer_source) in MODEL_SOURCES.items():
        time_new_process(
            f"first `sample` in a new process, {name}",
            f"{DATA_SOURCE}\nimport bayesrule as br; {source}.sample()",
            "`pm.sample`",
            f"{DATA_SOURCE}\nimport pymc as pm\nwith pm.Model(): {peer_source}; pm.sample(chains=4)",
            "1×",
        )
