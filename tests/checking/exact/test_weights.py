"""Weighted draws, in checks and in decisions. The posterior is standard normal unless another is named."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import bayesrule as br
from reference_models.chains import simulate_autoregressive
from reference_models.losses import compute_pinball_loss, compute_squared_loss
from tests.checking.exact.test_power import build_standard_model
from tests.support import get_plotted_medians


def draw_importance_sample(rng, shape=4000, centre=0.7, scale=1.5):
    x = rng.normal(centre, scale, shape)
    return x, stats.norm.logpdf(x) - stats.norm.logpdf(x, centre, scale)


def simulate_nested_run(rng, dim, live=500):
    """A perfect nested run, under a flat prior on a ball of radius 30. Its weights use the expected volumes."""
    count = int(live * (dim * np.log(30 / np.sqrt(dim)) + 6 * np.sqrt(dim) + 3))
    radius = 30 * np.exp(-rng.exponential(1 / live, count).cumsum() / dim)
    directions = rng.normal(size=(count, dim))
    x = directions * (radius / np.linalg.norm(directions, axis=1))[:, None]
    return br.weighted({"mu": x}, -(radius**2) / 2 - np.arange(count) / live)


def test_check_passes_only_with_correct_weights():
    x, log_weights = draw_importance_sample(np.random.default_rng(0))
    assert br.check(x, build_standard_model()).verdict == "fail"
    result = br.check(br.weighted(x, log_weights + 1e4), build_standard_model())
    assert result.verdict == "pass"
    assert result.table["mean"].item() == pytest.approx(np.average(x, weights=np.exp(log_weights)))
    assert br.check(br.weighted(x, 0.7 * log_weights), build_standard_model()).verdict == "fail"


@pytest.mark.parametrize(
    "draw", [lambda rng: br.weighted(*draw_importance_sample(rng)), lambda rng: simulate_nested_run(rng, 5, live=200)]
)
def test_p_values_and_mcse_account_for_weights(draw):
    rng = np.random.default_rng(1)
    runs = [draw(rng) for _ in range(100)]
    model = build_standard_model(5 if isinstance(runs[0].draws, dict) else 1)
    assert sum(br.check(run, model).p_value < 0.05 for run in runs) <= 11  # the 99.5% point of a binomial count
    cases = (
        (br.bayes_estimate, compute_pinball_loss, stats.norm.ppf(0.9)),
        (lambda *arguments: br.expected_loss(*arguments, 0), compute_squared_loss, 1),
    )
    for call, loss, expected in cases:
        results = [call(run, loss) for run in runs]
        errors = np.array(
            [
                np.ravel((getattr(result, "action", None) if call is br.bayes_estimate else result.value) - expected)[0]
                / np.ravel(result.mcse)[0]
                for result in results
            ]
        )
        assert 0.35 < np.sqrt(np.mean(errors**2)) < 1.25  # a nested run's error is an upper bound


@pytest.mark.parametrize(("centre", "scale"), [(0, 0.7), (1.5, 1)])
def test_check_has_no_false_alarm_on_heavy_weights(centre, scale):
    rng = np.random.default_rng(9)
    results = [
        br.check(br.weighted(*draw_importance_sample(rng, 4000, centre, scale)), build_standard_model())
        for _ in range(150)
    ]
    assert sum(result.p_value < 0.01 for result in results) <= 5  # the 99.5% point of a binomial count


def test_check_passes_correct_nested_run_and_fails_wrong_one():
    run = simulate_nested_run(np.random.default_rng(2), 5, live=1000)  # 500 resolve an error of only about 0.25
    assert br.check(run, build_standard_model(5)).verdict == "pass"
    assert (
        br.check(br.weighted({"mu": 0.8 * run.draws["mu"]}, run.log_weights), build_standard_model(5)).verdict == "fail"
    )


def test_decide_and_joint_loss_use_weights():
    draws = br.weighted(*draw_importance_sample(np.random.default_rng(3), (4, 2000)))
    choice = br.decide(draws, compute_squared_loss, [0, 0.7])
    assert choice.action == 0
    assert (np.abs(choice.table["expected_loss"] - [1, 1.49]) < 4 * choice.table["mcse"]).all()
    assert choice.table["prob_best"].iloc[0] == pytest.approx(stats.norm.cdf(0.35), abs=0.025)  # four standard errors
    result = br.bayes_estimate(draws, br.losses.Joint(lambda x, action: (x - action[0]) ** 2, 1))
    assert abs(result.action.item()) < 4 * result.mcse.item() < 0.1


@pytest.mark.parametrize(("centre", "scale"), [(4, 1), (0, 0.45)])
def test_check_is_inconclusive_on_dominant_weights(centre, scale):
    result = br.check(
        br.weighted(*draw_importance_sample(np.random.default_rng(4), centre=centre, scale=scale)),
        build_standard_model(),
    )
    assert (result.verdict, result.draws_needed) == ("inconclusive", None)
    assert result.findings[0].startswith("A few weights dominate")


def test_bayes_estimate_warns_of_dominant_weights():
    with pytest.warns(br.ThinTailWarning) as caught:
        br.bayes_estimate(
            br.weighted(*draw_importance_sample(np.random.default_rng(4), centre=5, scale=1)), br.losses.Squared()
        )
    assert "A few weights dominate" in str(caught[0].message)


def test_draw_with_zero_weight_may_be_invalid():
    x = np.random.default_rng(5).uniform(-0.2, 1.2, 6000)
    draws = br.weighted(np.where(x > 1.1, np.nan, x), stats.beta.logpdf(x, 3, 9))
    assert br.check(draws, br.BetaBinomialModel(2, 10)).verdict == "pass"
    result = br.bayes_estimate(draws, br.losses.Stein())
    assert result.action == pytest.approx(2 / 11, abs=4 * result.mcse)


def test_weighted_containers_give_equal_estimates():
    x, log_weights = draw_importance_sample(np.random.default_rng(6), (2, 500))
    labelled = xr.Dataset(
        {"mu": (("chain", "draw"), x), "logs": (("chain", "draw"), log_weights)}, {"chain": [0, 1], "draw": range(500)}
    )
    frame = labelled.to_dataframe().reset_index().sample(frac=1, random_state=0)
    forms = [
        br.weighted(labelled[["mu"]], labelled["logs"].T),
        br.weighted(xr.DataTree.from_dict({"posterior": labelled[["mu"]]}), log_weights),
        br.weighted(frame.drop(columns="logs"), frame["logs"].sort_index()),
        br.weighted(frame.drop(columns="logs"), frame["logs"].to_numpy()),
        frame.rename(columns={"logs": ".log_weight"}),
    ]
    expected = br.bayes_estimate(br.weighted(x, log_weights), br.losses.Squared())
    assert expected.action == pytest.approx(np.average(x, weights=np.exp(log_weights)), abs=1e-5)
    for form in forms:
        result = br.bayes_estimate(form, br.losses.Squared(), var_name="mu")
        assert (result.action, result.mcse) == (expected.action, expected.mcse)


@pytest.mark.parametrize("column", ["weight", "weights", "log_weight", "logwt", "lw"])
def test_weight_like_column_raises_with_working_remedy(column):
    x, log_weights = draw_importance_sample(np.random.default_rng(7))
    frame = pd.DataFrame({"mu": x, column: np.exp(log_weights) if column.startswith("w") else log_weights})
    with pytest.raises(ValueError, match="looks like weights") as error:
        br.check(frame, build_standard_model())
    remedy = str(error.value).partition("pass ")[2].partition(". If it is a parameter")[0]
    assert br.check(eval(remedy, {"br": br, "np": np, "frame": frame}), build_standard_model()).verdict == "pass"


def test_parameter_may_be_named_weight():
    frame = pd.DataFrame({"weight": np.arange(100.0) % 10})
    assert br.bayes_estimate(frame, br.losses.Squared(), var_name="weight").action == 4.5


@pytest.mark.parametrize(
    ("log_weights", "message"),
    [
        (np.zeros(99), "disagree on"),
        (np.full(100, np.nan), "must be a number or -inf"),
        (np.full(100, -np.inf), "at least one"),
    ],
)
def test_invalid_log_weights_raise(log_weights, message):
    with pytest.raises(ValueError, match=message):
        br.check(br.weighted(np.linspace(-1, 1, 100), log_weights), build_standard_model())


def test_plot_model_shows_weighted_draws():
    ax = br.plot_model(
        build_standard_model(3),
        br.weighted(
            *(lambda x, log_weights: (x, log_weights.sum(axis=1)))(
                *draw_importance_sample(np.random.default_rng(8), (40_000, 3))
            )
        ),
        kind="intervals",
    )
    np.testing.assert_allclose(get_plotted_medians(ax), 0, atol=0.05)  # four standard errors


def compute_rms_z_score(runs, expected=0.0):
    """Return the RMS z score of the mean. Over 100 runs, 0.75 to 1.25 is within 3.5 standard errors of 1."""
    results = [br.bayes_estimate(run, br.losses.Squared()) for run in runs]
    return np.sqrt(np.mean([((result.action - expected) / result.mcse) ** 2 for result in results]))


def test_bayes_estimate_counts_resampled_copies_once():
    rng = np.random.default_rng(10)

    def resample_particles():
        x, log_weights = draw_importance_sample(rng, 500)
        indices = rng.choice(500, 4000, p=special.softmax(log_weights / 2))
        return br.weighted(x[indices], log_weights[indices] / 2)

    assert 0.75 < compute_rms_z_score(resample_particles() for _ in range(100)) < 1.25


@pytest.mark.parametrize("store", [np.round, lambda x: np.round(x, 2), lambda x: np.maximum(x, 0)])
def test_bayes_estimate_does_not_treat_chance_ties_as_copies(store):
    x = store(np.random.default_rng(11).normal(0, 10, 4000))
    result = br.bayes_estimate(br.weighted(x, np.zeros(4000)), br.losses.Squared())
    plain = br.bayes_estimate(x, br.losses.Squared())
    assert result.mcse == pytest.approx(plain.mcse, rel=1e-3)  # they differ by the factor n / (n - 1)


@pytest.mark.parametrize("log_weights", [np.repeat([-np.inf, 0], [1000, 9000]), np.log(np.arange(1, 10_001))])
def test_warm_up_weights_preserve_autocorrelation(log_weights):
    rng = np.random.default_rng(12)
    runs = [br.weighted(chain, log_weights) for chain in simulate_autoregressive(rng, 0.9, (100, 10_000))]
    assert 0.75 < compute_rms_z_score(runs) < 1.25
    assert not any(br.check(run, build_standard_model()).verdict == "fail" for run in runs[:10])


def test_check_passes_nested_run_on_weak_data():
    """After one success, the likelihood is theta, and the prior volume above it is 1 - theta."""
    steps = np.arange(8000)
    theta = -np.expm1(-np.random.default_rng(13).exponential(1 / 1000, 8000).cumsum())
    assert br.check(br.weighted(theta, np.log(theta) - steps / 1000), br.BetaBinomialModel(1, 1)).verdict == "pass"


def test_check_passes_nested_run_with_appended_live_points():
    rng, live, dead = np.random.default_rng(14), 1000, 3200
    volume = np.exp(-rng.exponential(1 / live, dead).cumsum())
    volume = np.append(volume, volume[-1] * np.sort(rng.random(live))[::-1])
    x = 30 * volume * rng.choice([-1, 1], dead + live)
    log_weights = -(x**2) / 2 - np.minimum(np.arange(dead + live), dead) / live
    assert br.check(br.weighted(x, log_weights), build_standard_model()).verdict == "pass"


def test_check_passes_binary_weights():
    rng = np.random.default_rng(15)
    x = rng.uniform(-8, 8, 20_000)
    log_weights = np.where(rng.random(20_000) < np.exp(-(x**2) / 2), 0, -np.inf)
    assert br.check(br.weighted(x, log_weights), build_standard_model()).verdict == "pass"


def test_check_fails_on_outlier_unless_weight_is_small():
    x, log_weights = draw_importance_sample(np.random.default_rng(16), centre=0, scale=4)
    x[0], log_weights[0] = 12, 0
    result = br.check(br.weighted(x, log_weights), build_standard_model())
    assert result.verdict == "fail"
    assert "an outlier, at 12.0 sd" in result.findings[0]
    log_weights[0] = stats.norm.logpdf(12) - stats.norm.logpdf(12, 0, 4)
    assert br.check(br.weighted(x, log_weights), build_standard_model()).verdict == "pass"


def test_log_weights_in_dict_raise_with_working_remedy():
    x, log_weights = draw_importance_sample(np.random.default_rng(17))
    draws = {"mu": x, "log_weights": log_weights}
    with pytest.raises(ValueError, match="looks like weights") as error:
        br.bayes_estimate(draws, br.losses.Squared(), var_name="mu")
    remedy = str(error.value).partition("pass ")[2].partition(". If it is a parameter")[0]
    assert br.check(eval(remedy, {"br": br, "draws": draws}), build_standard_model()).verdict == "pass"


def test_check_detects_correlation_induced_by_weights():
    x = np.random.default_rng(11).normal(size=(1, 8000, 12))
    pair = x[0][:, [3, 7]]
    log_weights = stats.multivariate_normal(cov=[[1, 0.15], [0.15, 1]]).logpdf(pair) - stats.norm.logpdf(pair).sum(
        axis=1
    )
    result = br.check(br.weighted({"mu": x}, log_weights[None]), build_standard_model(12))
    assert result.verdict == "fail"  # the correlation is over 10 standard errors
    assert "mu[3]" in result.findings[0]
    assert "mu[7]" in result.findings[0]


def test_check_passes_weighted_chains_from_different_proposals():
    x, log_weights = draw_importance_sample(np.random.default_rng(12), (4, 2000), centre=np.array([[0], [0], [0], [1]]))
    assert br.check(br.weighted(x, log_weights), build_standard_model()).verdict == "pass"


def test_decide_regret_counts_resampled_copies_once():
    rng = np.random.default_rng(13)
    x, log_weights = draw_importance_sample(rng, 500)
    copies = rng.permutation(np.arange(500).repeat(8))
    result = br.decide(br.weighted(x[copies], log_weights[copies]), lambda theta, action: action * (1 + theta), [0, 1])
    weights = special.softmax(log_weights)
    particle_mcse = np.linalg.norm(weights * (x - weights @ x))
    # An error that is estimated from about 128 blocks has itself a relative error of about 0.1.
    assert result.table["regret_mcse"][1] == pytest.approx(particle_mcse, rel=0.3)
