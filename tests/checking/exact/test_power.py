"""The power and false alarms of ``check`` beyond the moments. The posterior is standard normal throughout."""

import emcee
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import bayesrule as br
from reference_models.chains import simulate_autoregressive


def build_standard_model(count=1):
    if count == 1:
        return br.NormalMeanModel([0], sigma=1)
    return br.NormalMeanModel(np.zeros(count), sigma=1, groups=np.arange(count))


def check_scores(z, **options):
    return br.check({"mu": z}, build_standard_model(z.shape[2] if z.ndim == 3 else 1), **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("walkers", "steps"), [(8, 3000), (32, 1000), (200, 300)])
def test_check_has_no_false_alarm_on_interleaved_walkers(walkers, steps):
    for seed in range(4):
        sampler = emcee.EnsembleSampler(walkers, 3, lambda x: -(x**2).sum(axis=1) / 2, vectorize=True)
        sampler.random_state = np.random.RandomState(seed).get_state()
        sampler.run_mcmc(np.random.default_rng(seed).normal(size=(walkers, 3)), steps)
        flat, by_walker = (
            check_scores(sampler.get_chain(flat=True)[None]),
            check_scores(sampler.get_chain().swapaxes(0, 1)),
        )
        assert "fail" not in (flat.verdict, by_walker.verdict)
        np.testing.assert_allclose(flat.table["ess"], by_walker.table["ess"], rtol=0.01)


def test_check_accounts_for_slow_drift_under_fast_noise(rng):
    """Its correlations are each below the noise, but together they multiply the variance of a mean by 11."""
    runs = [
        0.99**0.5 * rng.normal(size=(4, 20_000)) + 0.1 * simulate_autoregressive(rng, 0.998, (4, 20_000))
        for _ in range(20)
    ]
    results = [check_scores(z) for z in runs]
    assert not any(result.verdict == "fail" for result in results)
    assert np.median([80_000 / result.table["ess"].item() for result in results]) == pytest.approx(11, rel=0.3)


def test_check_error_remedy_fixes_emcee_layout():
    steps_first = np.random.default_rng(0).normal(size=(500, 8, 3))
    with pytest.raises(ValueError, match=r"get_chain\(discard=n\).swapaxes\(0, 1\)") as error:
        check_scores(steps_first)
    assert "keep them in the sampler's order" in str(error.value)
    assert check_scores(steps_first.swapaxes(0, 1)).verdict == "pass"


def test_check_report_mentions_order_when_single_chain_fails(rng):
    shuffled = rng.permutation(simulate_autoregressive(rng, 0.995, (1, 4000))[0])
    assert "shuffled or sorted" in repr(check_scores(shuffled[None]))


@pytest.mark.parametrize(
    ("shape", "fault", "expected_text"),
    [
        ((64, 1000), lambda z: z + 2, "lies 2 sd above"),
        ((16, 64_000), lambda z: z * 0.1, "spreads 0.1 times as far"),
        ((4, 1000), lambda z: z + 2, "lies 2 sd above"),
    ],
)
def test_check_names_single_faulty_chain(rng, shape, fault, expected_text):
    z = rng.normal(size=shape)
    z[2] = fault(z[2])
    result = check_scores(z)
    assert result.verdict != "pass"
    assert result.findings[0].startswith(f"The chains disagree: in chain 2, mu {expected_text}")
    assert sum("disagree" in finding for finding in result.findings) == 1
    assert result.draws_needed is None


def test_check_names_faulty_chain_by_label_with_unequal_lengths(rng):
    draws = (
        build_standard_model()
        .exact_draws(random_seed=1)
        .assign_coords(chain=[11, 12, 13, 14])
        .to_dataframe()
        .iloc[:-300]
    )
    draws.loc[12, "mu"] = draws.loc[12, "mu"].to_numpy() - 1
    assert "in chain 12, mu lies" in br.check(draws, build_standard_model()).findings[0]


@pytest.mark.parametrize("correlation", [0, 0.9, 0.98])
def test_check_reports_no_disagreement_for_correct_chains(rng, correlation):
    results = (check_scores(simulate_autoregressive(rng, correlation, (4, 1000, 2))) for _ in range(100))
    assert not any("disagree" in finding for result in results for finding in result.findings)


def test_check_fails_on_equal_magnitudes_with_independent_signs(rng):
    first = rng.normal(size=(4, 16_000))
    result = check_scores(np.stack([first, first * rng.choice([-1, 1], first.shape)], axis=-1))
    assert result.verdict == "fail"
    assert result.findings[0] == "mu[0] and mu[1]: they are jointly extreme too often (dependence)"


def test_check_fails_on_student_copula(rng):
    t = rng.normal(size=(4, 16_000, 2)) / np.sqrt(rng.chisquare(5, (4, 16_000, 1)) / 5)
    result = check_scores(special.ndtri(stats.t.cdf(t, 5)))
    assert result.verdict == "fail"
    assert "dependence" in result.findings[0]


def test_check_fails_on_constant_radius(rng):
    z = rng.normal(size=(4, 1000, 50))
    result = check_scores(z * np.sqrt(50) / np.linalg.norm(z, axis=-1, keepdims=True))
    assert result.verdict == "fail"
    assert result.findings[0].startswith("The joint distance from the centre varies")


def add_spikes(z, rng):
    """The jitter has the variance that rounding adds, and both are then scaled out."""
    return (np.round(z) + 0.15 * rng.normal(size=z.shape)) / np.sqrt(1 + 1 / 12 + 0.15**2)


def add_gap(z, rng):
    return np.where(np.abs(z) < 0.2, np.sign(z) * (0.4 - np.abs(z)), z)


@pytest.mark.parametrize("fault", [add_spikes, add_gap])
def test_check_fails_on_gaps_and_spikes(rng, fault):
    result = check_scores(fault(rng.normal(size=(4, 1000)), rng))
    assert result.verdict == "fail"
    assert result.findings[0] == "mu: the density of the draws has gaps or spikes that the posterior lacks (shape)"


def test_check_lists_most_significant_finding_first(rng):
    z = rng.normal(size=(4, 4000, 3))
    z[..., 0] += 0.06
    z[..., 2] = 0.6 * z[..., 1] + 0.8 * z[..., 2]
    findings = check_scores(z).findings
    assert "correlation is too high" in findings[0]
    assert any(finding.startswith("mu[0]: mean is") for finding in findings[1:])


@pytest.mark.parametrize("count", [1, 100])
def test_check_margin_passes_small_bias_and_fails_large_bias(rng, count):
    z = np.squeeze(rng.normal(size=(4, 400_000 // count, count)))
    assert check_scores(0.99 * z + 0.01).verdict == "fail"
    assert check_scores(0.99 * z + 0.01, margin=0.02).verdict == "pass"
    assert check_scores(0.5 * z, margin=0.02).verdict == check_scores(z + 0.5, margin=0.02).verdict == "fail"


def test_check_margin_does_not_pass_error_over_tolerance(rng):
    z = rng.normal(size=(4, 4000))
    assert check_scores(z, margin=0.5).verdict == "pass"
    beyond = check_scores(z + 0.4, margin=0.5)
    assert (beyond.verdict, beyond.draws_needed) == ("inconclusive", None)
    assert "over the tolerance" in beyond.findings[0]
    near = check_scores(z[:, :250] + 0.17, margin=0.2)
    assert near.verdict == "inconclusive"
    assert check_scores(rng.normal(size=(4, near.draws_needed // 4)) + 0.17, margin=0.2).verdict == "pass"
    with pytest.raises(ValueError, match="margin must be zero or more"):
        check_scores(z, margin=-1)


def test_check_wide_margin_does_not_pass_dependence_over_tolerance(rng):
    duplicated = np.repeat(rng.normal(size=(4, 4000, 1)), 2, axis=-1)
    result = check_scores(duplicated, margin=0.6)
    assert result.verdict == "inconclusive"
    assert "over the tolerance" in result.findings[0]
    assert "correlation is too high" in " ".join(result.findings)


@pytest.mark.parametrize(("correlation", "verdict"), [(0.1, "pass"), (0.19, "fail")])
def test_check_margin_bounds_correlation(rng, correlation, verdict):
    z = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], (4, 16_000))
    assert check_scores(z, margin=0.1).verdict == verdict


def test_check_names_faulty_chain_among_many_short_chains(rng):
    z = rng.normal(size=(500, 50))
    z[7] += 2
    result = check_scores(xr.DataArray(z, dims=["chain", "draw"]))
    assert result.verdict != "pass"
    assert "in chain 7," in result.findings[0]


def test_check_seldom_reports_disagreement_for_short_slow_chains(rng):
    runs = simulate_autoregressive(rng, 0.92, (100 * 500, 64)).reshape(100, 500, 64)
    results = [check_scores(xr.DataArray(z, dims=["chain", "draw"]), false_alarm=0.01) for z in runs]
    # The 99.5% point of a binomial count.
    assert sum("disagree" in " ".join(result.findings) for result in results) <= 4


@pytest.mark.parametrize("blocks", [[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1, 0, 1, 0, 1]])
def test_check_distinguishes_periodic_chain_from_walkers(rng, blocks):
    result = check_scores(rng.normal(size=(2, 2000))[blocks].reshape(1, -1))
    assert result.copied
    assert result.verdict != "pass"


def test_check_does_not_report_clipped_scores_as_copies(rng):
    result = check_scores(400 * rng.standard_normal((4, 1000)))
    assert not result.copied
    assert "too wide" in result.findings[0]


def test_check_does_not_report_gross_shift_as_wrong_shape(rng):
    findings = check_scores(rng.standard_normal((4, 1000)) - 8).findings
    assert "too low (location)" in findings[0]
    assert not any("(tails)" in finding or "(shape)" in finding for finding in findings)
