"""The interface of a target, the hard suite, and the table of a validation."""

import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr

import bayesrule as br
from tests.support import PROJECT_ROOT

HARD = br.hard_targets()
PLAIN = ["plain normal"]


def sample_exactly(target, draws, seed):
    return target.model.exact_draws(draws, random_seed=seed)


def test_hard_targets_have_documented_dimensions_and_pass_exact_draws():
    assert [target.dim for target in HARD] == [10, 2, 2, 2, 20, 5, 89, 200]
    assert br.validate_sampler(sample_exactly, HARD, random_seed=0).verdict == "pass"


@pytest.mark.parametrize("target", [HARD[0], HARD[4], HARD[5]], ids=repr)
def test_target_density_matches_pymc_model(target):
    model, points = target.to_pymc(), np.array([target.initial_point(seed) for seed in range(3)])
    logp, dlogp = (compiled(mode="FAST_COMPILE") for compiled in (model.compile_logp, model.compile_dlogp))
    shapes = {name: value.shape for name, value in model.initial_point().items()}
    for x, in_batch in zip(points, target.logp(points), strict=True):
        segments = np.split(x, np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])[:-1])
        point = {name: segment.reshape(shapes[name]) for name, segment in zip(shapes, segments, strict=True)}
        value, gradient = target.logp_and_grad(x)
        np.testing.assert_allclose(
            [value, in_batch, target.logp(x)], logp(point), rtol=1e-7
        )  # its constants are float32
        np.testing.assert_allclose(gradient, dlogp(point), rtol=1e-6, atol=1e-8)


def test_target_logp_accepts_batch_of_points():
    for target in br.standard_targets():
        points = np.array([target.initial_point(seed) for seed in range(3)])
        np.testing.assert_allclose(target.logp(points), [target.logp(x) for x in points], rtol=1e-13)
    with pytest.raises(ValueError, match=r"\(n, 50\)"):
        target.logp(points.T)


def test_jax_logp_matches_and_mclmc_passes_with_margin():
    """In another process, since PyMC's conversion configures JAX."""
    subprocess.run([sys.executable, PROJECT_ROOT / "tests" / "checking" / "suite" / "jax_program.py"], check=True)


def test_validate_sampler_accepts_target_names():
    result = br.validate_sampler(sample_exactly, ["funnel", "banana"], random_seed=0)
    assert list(result.table.index) == ["funnel", "banana"]
    assert br.validate_sampler(sample_exactly, "simplex", random_seed=0).verdict == "pass"
    with pytest.raises(ValueError, match="No target is called 'bananas'.*'banana'"):
        br.validate_sampler(sample_exactly, ["bananas"])


def test_validate_sampler_reports_error_with_traceback():
    def raise_zero_division(target, draws, seed):
        return 1 / 0

    result = br.validate_sampler(raise_zero_division, PLAIN)
    assert (result.verdict, bool(result)) == ("error", False)
    assert "in raise_zero_division" in result.tracebacks["plain normal"]
    assert "return 1 / 0" in repr(result)


def test_validation_table_has_returned_draw_count():
    table = br.validate_sampler(
        lambda target, draws, seed: sample_exactly(target, 200, seed), PLAIN, random_seed=0
    ).table
    assert table["draws"].item() == 200


def test_ess_per_call_counts_importance_sampler_calls():
    def sample_target(target, draws, seed):
        x = np.random.default_rng(seed).normal(2.4, 2 * 0.8**0.5, (4 * draws, 1))
        return br.weighted(x, target.logp(x) + (x[:, 0] - 2.4) ** 2 / 6.4)

    row = br.validate_sampler(sample_target, PLAIN, random_seed=0).table.iloc[0]
    assert row["verdict"] == "pass"
    assert row["ess_per_call"] == pytest.approx(7**0.5 / 4, rel=0.15)  # Kish's efficiency, for twice the sd
    assert 0 < row["worst_error"] < row["resolution"]
    assert row["seconds"] > 0


def test_ess_per_call_uses_trace_steps_or_is_nan():
    def sample_with_step_counts(target, draws, seed):
        posterior = sample_exactly(target, draws, seed)
        statistics = xr.full_like(posterior["mu"], 10).to_dataset(name="n_steps")
        return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})

    assert br.validate_sampler(sample_with_step_counts, PLAIN, random_seed=0).table[
        "ess_per_call"
    ].item() == pytest.approx(0.1, rel=0.15)
    assert np.isnan(br.validate_sampler(sample_exactly, PLAIN, random_seed=0).table["ess_per_call"].item())


def test_validate_sampler_margin_allows_known_bias():
    def build_scaled_sampler(factor):
        return lambda target, draws, seed: 2.4 + factor * (sample_exactly(target, 16 * draws, seed) - 2.4)

    assert br.validate_sampler(build_scaled_sampler(1.01), PLAIN, random_seed=0).verdict == "fail"
    assert br.validate_sampler(build_scaled_sampler(1.01), PLAIN, random_seed=0, margin=0.02).verdict == "pass"
    assert br.validate_sampler(build_scaled_sampler(1.5), PLAIN, random_seed=0, margin=0.02).verdict == "fail"


def test_ess_per_call_is_nan_with_few_density_calls():
    def sample_with_private_density(target, draws, seed):
        target.logp(target.initial_point(seed))
        return sample_exactly(target, draws, seed)

    assert np.isnan(br.validate_sampler(sample_with_private_density, PLAIN, random_seed=0).table["ess_per_call"].item())


def test_seconds_include_pending_jax_work():
    import jax  # noqa: F401

    class Pending(np.ndarray):
        def block_until_ready(self):
            time.sleep(0.2)

    def sample_target(target, draws, seed):
        return sample_exactly(target, draws, seed)["mu"].to_numpy()[..., None].view(Pending)

    assert br.validate_sampler(sample_target, PLAIN, random_seed=0).table["seconds"].item() >= 0.2
