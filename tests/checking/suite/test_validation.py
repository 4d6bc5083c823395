import math
from functools import partial

import joblib
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import bayesrule as br
from reference_models.chains import simulate_autoregressive
from tests.checking.suite import samplers
from tests.models.test_conformance import build_pymc_density
from tests.support import BINOMIAL_MODEL, NORMAL_MODEL

KERNELS = [samplers.step_logit, samplers.step_tempered, samplers.step_mala, samplers.step_hmc, samplers.step_slice]


def sample_autoregressive(target, draws, seed, shift=0.0, stretch=1.0, correlation=0.0):
    z = simulate_autoregressive(np.random.default_rng(seed), correlation, (4, draws, target.dim))
    return target.space.from_normal(shift + stretch * z)


@pytest.mark.parametrize("target", br.standard_targets(), ids=repr)
def test_standard_target_density_matches_pymc(target):
    x = target.initial_point(0)
    logp, gradient = build_pymc_density(target.to_pymc())(x)
    assert target.logp(x) == pytest.approx(logp, rel=1e-9)
    np.testing.assert_allclose(target.logp_and_grad(x)[1], gradient, rtol=1e-8)


class FastDensity:
    """The density of B over its logit, in plain floats. A failure takes 200,000 steps to confirm."""

    dim = 1

    def logp(self, x):
        logit = x.item()
        return math.log(45) + 3 * logit - 12 * (max(logit, 0) + math.log1p(math.exp(-abs(logit))))

    def logp_and_grad(self, x):
        return self.logp(x), -3 - 6 * math.tanh(x.item() / 2)


@pytest.mark.parametrize("logit", [-30.0, -1.0, 0.5, 30.0])
def test_fast_density_matches_target(logit):
    x = np.array([logit])
    logp, gradient = br.Target("B", BINOMIAL_MODEL).logp_and_grad(x)
    assert (logp, gradient.item()) == pytest.approx(FastDensity().logp_and_grad(x), rel=1e-12)


@pytest.mark.parametrize("broken", [False, True], ids=["correct", "broken"])
@pytest.mark.parametrize("step", KERNELS, ids=lambda step: step.__name__)
def test_validate_kernel_fails_only_broken_kernels(step, broken):
    def step_kernel(target, x, rng):
        return step(FastDensity() if broken else target, x, rng, broken)

    assert br.validate_kernel(step_kernel, [BINOMIAL_MODEL], random_seed=0).verdict == ("fail" if broken else "pass")


@pytest.mark.parametrize("broken", [False, True], ids=["correct", "broken"])
@pytest.mark.parametrize("step", KERNELS, ids=lambda step: step.__name__)
def test_validate_sampler_fails_only_broken_samplers(step, broken):
    assert br.validate_sampler(
        samplers.build_sampler(step, broken=broken), [BINOMIAL_MODEL], random_seed=0
    ).verdict == ("fail" if broken else "pass")


def test_validate_sampler_fails_on_reused_seeds():
    result = br.validate_sampler(
        samplers.build_sampler(samplers.step_metropolis, reuse_seed=True), [NORMAL_MODEL], random_seed=0
    )
    assert result.verdict == "fail"
    assert "copies" in repr(result)


@pytest.mark.parametrize("fault", [{"shift": 0.08}, {"stretch": 0.88}, {"stretch": 1.12}], ids=str)
def test_validate_sampler_detects_small_faults_in_slow_chains(fault):
    verdicts = {
        br.validate_sampler(
            partial(sample_autoregressive, correlation=0.8, **fault), [NORMAL_MODEL], random_seed=seed
        ).verdict
        for seed in range(10)
    }
    assert verdicts == {"fail"}


def test_validate_sampler_is_inconclusive_above_false_alarm_level():
    def sample_target(target, draws, seed):  # off by 4.4 standard errors however long it runs: p is about 1e-4
        z = sample_autoregressive(target, draws, seed)
        return 2.4 + (z - z.mean()) + 4.4 * z.std() / z.size**0.5

    assert br.validate_sampler(sample_target, [NORMAL_MODEL], random_seed=0).verdict == "inconclusive"
    assert br.validate_sampler(sample_target, [NORMAL_MODEL], false_alarm=0.01, random_seed=0).verdict == "fail"


def test_validate_sampler_passes_exact_sampler_on_standard_suite():
    result = br.validate_sampler(sample_autoregressive, random_seed=0)
    result.assert_passed()
    assert len(result.table) == 10


def test_validate_sampler_continues_after_error_in_one_target():
    def sample_target(target, draws, seed):
        if target.name == "raises":
            raise RuntimeError("no gradient")
        if target.name == "slow":
            return sample_autoregressive(target, draws, seed, correlation=0.9995)
        return target.model.exact_draws(draws, random_seed=seed)

    result = br.validate_sampler(
        sample_target, {"raises": BINOMIAL_MODEL, "slow": BINOMIAL_MODEL, "fine": BINOMIAL_MODEL}, random_seed=0
    )
    assert list(result.table["verdict"]) == ["error", "inconclusive", "pass"]
    assert result.verdict == "error"
    with pytest.raises(AssertionError, match="no gradient"):
        result.assert_passed()


@pytest.mark.parametrize(
    "step", [lambda target, x, rng: x, lambda target, x, rng: x + 1e-6], ids=["identity", "tiny step"]
)
def test_validate_kernel_is_inconclusive_without_movement(step):
    result = br.validate_kernel(step, [NORMAL_MODEL], random_seed=0)
    assert result.verdict == "inconclusive"
    assert "moves too little" in repr(result)


def test_validate_sampler_is_independent_of_n_jobs():
    def sample_target(target, draws, seed):
        return target.model.exact_draws(draws, random_seed=seed)

    run = partial(br.validate_sampler, sample_target, [BINOMIAL_MODEL, NORMAL_MODEL], random_seed=0)
    serial_table = run().table.drop(columns="seconds")
    assert run(n_jobs=2).table.drop(columns="seconds").equals(serial_table)
    with (
        LocalCluster(n_workers=2, processes=False, dashboard_address=None) as cluster,
        Client(cluster),
        joblib.parallel_config("dask"),
    ):
        assert run(n_jobs=2).table.drop(columns="seconds").equals(serial_table)


RATES = br.BetaBinomialModel({"b": 1, "c": 20, "a": 38}, 40)


@pytest.mark.parametrize(
    "sampler",
    [
        lambda target, n, seed: list(sample_autoregressive(target, n, seed)),
        lambda target, n, seed: xr.DataArray(sample_autoregressive(target, n, seed), dims=["chain", "draw", "x"]).T,
        lambda target, n, seed: target.model.exact_draws(n, random_seed=seed)["theta"],
        lambda target, n, seed: target.model.exact_draws(n, random_seed=seed)["theta"].to_series(),
        lambda target, n, seed: target.model.exact_draws(n, random_seed=seed).to_dataframe(),
    ],
    ids=["list of chains", "unnamed DataArray", "named DataArray", "named Series", "long frame"],
)
def test_validate_sampler_treats_only_unnamed_array_as_unconstrained(sampler):
    br.validate_sampler(sampler, [BINOMIAL_MODEL, RATES], random_seed=0).assert_passed()


@pytest.mark.parametrize("model", [BINOMIAL_MODEL, RATES], ids=["scalar", "vector"])
@pytest.mark.parametrize(
    "reshape_draws",
    [lambda x: x[0], lambda x: x.swapaxes(0, 1), lambda x: x.swapaxes(1, 2)],
    ids=["no chain axis", "draws first", "draws last"],
)
def test_validate_sampler_reports_error_for_wrong_shape(model, reshape_draws):
    table = br.validate_sampler(
        lambda *arguments: reshape_draws(sample_autoregressive(*arguments)), [model], random_seed=0
    ).table
    assert table["verdict"].item() == "error"
    assert "(chain, draw" in table["note"].item()
