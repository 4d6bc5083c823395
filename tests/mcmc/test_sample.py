"""``sample`` with real MCMC runs. Models share a few structures, since each new one is compiled."""

import gc
import logging
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesrule as br
from bayesrule.mcmc import diagnostics, nutpie_nuts
from reference_models.chains import simulate_autoregressive
from reference_models.public_data import read_nist_dataset
from tests.support import BINOMIAL_MODEL

pytestmark = pytest.mark.filterwarnings("ignore:Sampling had")
rng = np.random.default_rng(0)
DESIGN, RESPONSE = rng.normal(size=(30, 4)), rng.normal(size=30)
NIG = br.NormalInverseGamma(0, 4, 3, 2)


def run_sampler(model, **options):
    return model.sample(**{"random_seed": 1, "progressbar": False} | options)


@pytest.mark.parametrize(
    "model",
    [
        BINOMIAL_MODEL,
        br.BetaBinomialModel(0, 10**12, br.Beta(0.5, 0.5)),
        br.BetaBinomialModel(3 * 10**11, 10**12),
        br.LinearModel(DESIGN[:6], RESPONSE[:6]),
        br.LinearModel(DESIGN[:2], RESPONSE[:2], prior=NIG)
        .update(DESIGN[2:], 1e9 + RESPONSE[2:])
        .update(DESIGN[:0], []),
        br.LinearModel(DESIGN * [1e12, 1, 1e-12, 1], 1e-12 * RESPONSE),
        br.NormalMeanModel(1e9 + RESPONSE, groups=list("abc") * 10),
    ],
    ids=["counts", "none of 1e12", "1e12", "6 x 4", "updated", "scaled", "groups"],
)
def test_sample_passes_check(model):
    br.check(run_sampler(model), model).assert_passed()


def test_sample_passes_check_on_nist_filip():
    model = br.LinearModel(*read_nist_dataset("Filip")[:2])
    br.check(run_sampler(model), model).assert_passed()


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "numpyro", "blackjax"])
def test_sample_passes_check_and_has_arviz_statistics_with_each_sampler(sampler):
    trace = run_sampler(BINOMIAL_MODEL, sampler=sampler, chains=2, draws=2000, tune=300)
    br.check(trace, BINOMIAL_MODEL).assert_passed()
    _, arviz_diagnostics = az.diagnose(trace, show_diagnostics=False, return_diagnostics=True)
    assert set(arviz_diagnostics) >= {"divergent", "treedepth", "bfmi", "ess", "rhat"}
    assert arviz_diagnostics["treedepth"]["n_max"] == 0
    az.plot_energy(trace, backend="none")
    statistics, theta = trace["sample_stats"], trace["posterior"]["theta"].values
    assert (statistics["n_steps"] < 2 ** (statistics["tree_depth"] + 1)).all()
    assert 0.6 < statistics["acceptance_rate"].mean() < 1  # every sampler's target is 0.8
    assert (statistics["step_size"] > 0).all()
    assert statistics["energy"].dtype == theta.dtype == np.float64
    if sampler == "nutpie":
        assert set(statistics.data_vars) >= {"depth", "mean_tree_accept", "maxdepth_reached"}
    # A uniform prior, the likelihood, and the Jacobian of the logit.
    np.testing.assert_allclose(statistics["lp"], stats.binom.logpmf(2, 10, theta) + np.log(theta * (1 - theta)))


def build_model_with_constant_term():
    with pm.Model() as model:
        pm.Normal("fixed", 0, 1, observed=[0.5, 2.0])
        precision = pm.Gamma("precision", 3, 2)
        pm.Normal("y", DESIGN @ pm.Normal("b", 0, tau=precision, shape=4), tau=precision, observed=RESPONSE)
    return br.from_pymc(model)


@pytest.mark.parametrize(
    "build",
    [
        lambda: br.LinearModel(DESIGN, RESPONSE, prior=NIG),
        lambda: br.LinearModel(DESIGN, RESPONSE),
        lambda: br.NormalMeanModel(RESPONSE, groups=list("abc") * 10),
        lambda: br.NormalMeanModel(RESPONSE, sigma=2, prior=br.Normal(1, 3)),
        build_model_with_constant_term,
    ],
    ids=["proper", "flat", "groups", "known sigma", "from PyMC"],
)
def test_sample_lp_matches_pymc_logp(build):
    model = build()
    trace, pm_model = run_sampler(model, draws=5, chains=1), model.to_pymc()
    logp = pm_model.compile_logp(mode="FAST_COMPILE")
    for draw in range(5):
        point = {}
        for rv, value in zip(pm_model.free_RVs, pm_model.value_vars, strict=True):
            draw_value = trace["posterior"][rv.name].values[0, draw]
            point[value.name] = np.log(draw_value) if value.name.endswith("_log__") else draw_value
        # The tolerance allows for rounding error only.
        assert trace["sample_stats"]["lp"].values[0, draw] == pytest.approx(logp(point), rel=1e-10)


@pytest.mark.parametrize("dim", ["chain", "draw", "theta", "y", "a/b"])
def test_sample_accepts_reserved_dimension_names(dim):
    model = br.BetaBinomialModel(xr.DataArray([2, 8], coords={dim: ["p", "q"]}), 10)
    for draws in (model.exact_draws(random_seed=1), run_sampler(model)["posterior"]):
        assert draws["theta"].dims[:2] == ("chain", "draw")
        assert list(draws[draws["theta"].dims[2]].values) == ["p", "q"]


@pytest.mark.parametrize("prior", [NIG, br.Flat()], ids=["proper", "flat"])
def test_sample_trace_is_compatible_with_to_pymc(prior):
    model = br.LinearModel(DESIGN, RESPONSE, prior=prior)
    trace = run_sampler(model)
    with model.to_pymc():
        pm.compute_log_likelihood(trace, progressbar=False)
        replicas = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False)["posterior_predictive"]["y"]
        if prior is NIG:
            assert pm.sample_prior_predictive(20, random_seed=1)["prior_predictive"]["y"].shape == (1, 20, 30)
    exact = model.predictive(DESIGN)
    assert (
        np.abs(replicas.mean(("chain", "draw")).values - exact.mean().values) < 5 * exact.std().values / np.sqrt(3000)
    ).all()
    training_masks = [np.arange(30) != row for row in range(30)]
    expected_elpd = np.array(
        [
            br.LinearModel(DESIGN[k], RESPONSE[k], prior=prior).predictive(DESIGN[~k]).logpdf(RESPONSE[~k])
            for k in training_masks
        ]
    )
    loo, weights = az.loo(trace, pointwise=True), np.exp(-trace["log_likelihood"]["y"].values)
    # The standard error of each row's importance-sampling estimate. It is finite only where Pareto k is under 0.5.
    error, is_finite = weights.std(axis=(0, 1)) / weights.mean(axis=(0, 1)) / np.sqrt(2000), loo.pareto_k.values < 0.5
    assert is_finite.sum() >= 20
    assert (np.abs(loo.elpd_i.values - expected_elpd) < 5 * error)[is_finite].all()


def test_sample_is_reproducible_across_threads_with_one_compiled_graph():
    models = [br.BetaBinomialModel(successes, 1000) for successes in range(100, 900, 100)]
    serial_draws = [run_sampler(model, draws=200)["posterior"]["theta"].values for model in models]
    compiled_count = len(nutpie_nuts._compiled_models)
    with ThreadPoolExecutor(4) as pool:
        threaded_draws = list(
            pool.map(lambda model: run_sampler(model, draws=200)["posterior"]["theta"].values, models)
        )
    np.testing.assert_array_equal(serial_draws, threaded_draws)
    np.testing.assert_allclose(np.mean(serial_draws, axis=(1, 2)), np.arange(1, 9) / 10, atol=0.01)
    assert len(nutpie_nuts._compiled_models) == compiled_count


def test_sample_does_not_leak_memory():
    def measure_memory(fit_count):
        for successes in range(fit_count):
            run_sampler(br.BetaBinomialModel(successes, 100), draws=500)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    run_sampler(BINOMIAL_MODEL)
    tracemalloc.start()
    before, after = measure_memory(5), measure_memory(30)
    tracemalloc.stop()
    assert after - before < 30 * 4000  # a leak of the smallest array of each trace would be four times that


def test_sample_propagates_keyboard_interrupt():
    run_sampler(BINOMIAL_MODEL)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_sampler(BINOMIAL_MODEL, draws=3_000_000)
    finally:
        signal.signal(signal.SIGALRM, previous_handler)


def test_diagnose_convergence_warns_of_divergences_r_hat_and_ess():
    draws = np.random.default_rng(0).normal(size=(4, 1000, 30))
    names, no_divergences = [f"x[{i}]" for i in range(30)], np.zeros((4, 1000), dtype=bool)
    with pytest.warns(UserWarning, match="4 divergences"):
        diagnostics.diagnose_convergence(draws, names, np.eye(4, 1000, dtype=bool))
    draws[0, :, 7] += 1
    draws[..., 20] = simulate_autoregressive(rng, 0.99, (4, 1000))
    with pytest.warns(UserWarning, match=r"R-hat.*ESS of only"):
        summary = diagnostics.diagnose_convergence(draws, names, no_divergences)
    assert summary["max_r_hat"] == pytest.approx(max(az.rhat(draws[..., i]) for i in range(30)))
    with pytest.warns(UserWarning, match="bulk ESS of only"):
        run_sampler(BINOMIAL_MODEL, draws=30)


def test_sample_runs_on_model_with_only_predictive_variables():
    with pm.Model() as pymc_model:
        pm.Poisson("count", 3)
        pm.StudentT("noise", 3, shape=9)
    counts = run_sampler(br.from_pymc(pymc_model))["posterior"]["count"]
    assert float(counts.mean()) == pytest.approx(3, abs=5 * np.sqrt(3 / 1000))  # 5 standard errors, at an ESS of 1000


def test_sample_logs_sampler(caplog):
    with caplog.at_level(logging.DEBUG, logger="bayesrule"):
        run_sampler(BINOMIAL_MODEL, draws=10)
    assert "Running nutpie" in caplog.text


def test_sample_rejects_unknown_sampler_and_oversized_trace():
    with pytest.raises(ValueError, match="sampler must be one of"):
        BINOMIAL_MODEL.sample(sampler="stan")
    with pytest.raises(ValueError, match="exceeds the limit"):
        BINOMIAL_MODEL.sample(draws=10**9)


def test_exact_methods_import_neither_pymc_nor_matplotlib():
    program = (
        "import sys, bayesrule as br;"
        "m = br.LinearModel.from_formula('y ~ x', {'y': [1, 2, 4, 3, 7, 5], 'x': range(6)});"
        "br.check(m.exact_draws(), m); br.bayes_estimate(m, lambda t, a: abs(t - a));"
        "br.minimax(br.experiments.Binomial(2), br.losses.Absolute());"
        "print([name for name in ('pymc', 'pytensor', 'nutpie', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], encoding="utf-8") == "[]\n"
