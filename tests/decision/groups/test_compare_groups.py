"""compare_groups against SciPy's quadrature, closed forms and plain simulation."""

import logging

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, signal, special, stats

import bayesrule as br

# The documented accuracy for independent groups.
EXACT = {"rtol": 1e-8, "atol": 1e-8}
ARMS = br.BetaBinomialModel({"A": 120, "B": 145, "C": 139}, 2400)


def integrate_expectation(distribution, function):
    """Return the mean of a function, by QUADPACK in the normal score, in which these distributions are smooth."""

    def compute_integrand(z):
        return stats.norm.pdf(z) * function(
            distribution.ppf(special.ndtr(z)) if z < 0 else distribution.isf(special.ndtr(-z))
        )

    return integrate.quad(compute_integrand, -9, 9, points=[-3, -1, 0, 1, 3], epsabs=1e-11, epsrel=1e-11, limit=200)[0]


def compute_probabilities_and_regrets(distributions, best):
    def build_win_probability(distribution):
        tails = [other.cdf if best == "highest" else other.sf for other in distributions if other is not distribution]
        return lambda x: np.prod([tail(x) for tail in tails])

    def compute_partial_mean(distribution):
        win_probability = build_win_probability(distribution)
        return integrate_expectation(distribution, lambda x: x * win_probability(x))

    probabilities = [
        integrate_expectation(distribution, build_win_probability(distribution)) for distribution in distributions
    ]
    best_mean = sum(map(compute_partial_mean, distributions))
    return probabilities, [abs(best_mean - distribution.mean()) for distribution in distributions]


def test_compare_groups_matches_reference_for_three_arms():
    """`three_arms` in benchmarks/reference_values.py finds these values without bayesrule."""
    result = br.compare_groups(ARMS, baseline="A")
    table = result.table
    np.testing.assert_allclose(table["prob_best"], [0.0238734871, 0.6289640558, 0.3471624570], rtol=0, atol=1e-9)
    np.testing.assert_allclose(table["expected_regret"], [0.0121160315, 0.0017080382, 0.0042059566], rtol=0, atol=1e-9)
    expected_b = {
        "mean": 146 / 2402,
        "prob_beats_baseline": 0.9426952039,
        "difference": 25 / 2402,
        "difference_lower": -0.0025243414,
        "difference_upper": 0.0233940215,
        "lift": 0.2071651134,
        "lift_lower": -0.0445045741,
        "lift_upper": 0.5280636560,
    }
    assert table.loc["B", list(expected_b)].to_dict() == pytest.approx(expected_b, abs=1e-9)
    assert table.loc["A", "difference":].eq(0).all()
    assert np.isnan(table.loc["A", "prob_beats_baseline"])
    assert result.method == "quadrature"
    pd.testing.assert_frame_equal(result.mcse, table.fillna(0) * 0.0)
    assert list(br.compare_groups(ARMS).table) == ["mean", "prob_best", "expected_regret"]


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(["highest", "lowest"]), st.sampled_from([0.5, 1.0]))
def test_compare_groups_matches_quadpack_for_random_arms(seed, best, shape):
    rng = np.random.default_rng(seed)
    trials = rng.integers(1, 10 ** rng.integers(1, 4), 3)
    successes = rng.binomial(trials, rng.uniform(0, 0.5))
    distributions = [stats.beta(shape + s, shape + n - s) for s, n in zip(successes, trials, strict=True)]
    model = br.BetaBinomialModel(successes, trials, br.Beta(shape, shape))
    table = br.compare_groups(model, baseline=1, prob=0.9, best=best).table
    probabilities, regrets = compute_probabilities_and_regrets(distributions, best)
    np.testing.assert_allclose(table["prob_best"], probabilities, **EXACT)
    np.testing.assert_allclose(table["expected_regret"], regrets, **EXACT)

    row = table.loc[0]
    other, baseline, _ = distributions
    probability_below = integrate_expectation(baseline, other.cdf)
    assert row["prob_beats_baseline"] == pytest.approx(
        1 - probability_below if best == "highest" else probability_below, abs=1e-8
    )
    cdf_values = [
        integrate_expectation(baseline, lambda x: other.cdf(x + row["difference_upper"])),
        integrate_expectation(baseline, lambda x: other.cdf(x * (1 + row["lift_lower"]))),
    ]
    np.testing.assert_allclose(cdf_values, [0.95, 0.05], **EXACT)


@pytest.mark.parametrize("shapes", [(40, 55), (0.5, 3), (0.001, 0.002), (1e7, 1.001e7)])
@pytest.mark.parametrize("prob", [0.5, 0.9999])
def test_lift_of_gamma_rates_matches_beta_prime(shapes, prob):
    (a, b), rates = shapes, (2.0, 3.0)
    table = br.compare_groups(br.Gamma(shapes, rates), baseline=0, prob=prob).table
    assert table.loc[1, "prob_best"] == pytest.approx(stats.beta.sf(0.6, b, a), abs=1e-8)
    assert table.loc[1, "prob_beats_baseline"] == pytest.approx(stats.beta.sf(0.6, b, a), abs=1e-8)
    ratios = 1 + table.loc[1, ["lift_lower", "lift", "lift_upper"]].to_numpy()
    levels = np.array([(1 - prob) / 2, 0.5, (1 + prob) / 2])
    is_representable = (ratios > 1e-6) & np.isfinite(ratios)  # a lift near -1 has rounded the ratio
    cdf_values = stats.betaprime.cdf(ratios * 1.5, b, a)
    np.testing.assert_allclose(cdf_values[is_representable], levels[is_representable], rtol=1e-7)


def test_prob_best_is_accurate_for_rates_that_underflow():
    """Half of each distribution lies under 1e-300."""
    model = br.GammaPoissonModel({"A": 0, "B": 0}, {"A": 1, "B": 5000}, br.Gamma(0.001, 0.001))
    table = br.compare_groups(model, best="lowest").table
    assert table.loc["B", "prob_best"] == pytest.approx(stats.beta.cdf(5000.001 / 5001.002, 0.001, 0.001), abs=1e-8)


@pytest.mark.parametrize("are_successes", [False, True])
def test_prob_best_is_accurate_for_rates_that_round_to_bound(are_successes):
    """So near the bound, a Beta(a, n) is a Gamma(a) / n. The error of that is of the order of a / n."""
    shapes, sizes = np.array([0.03, 0.05]), np.array([1e9, 3e9])
    distribution = br.Beta(sizes, shapes) if are_successes else br.Beta(shapes, sizes)
    table = br.compare_groups(distribution, best="lowest" if are_successes else "highest").table
    assert table.loc[1, "prob_best"] == pytest.approx(stats.beta.sf(0.75, 0.05, 0.03), abs=1e-8)


def test_compare_groups_raises_if_groups_differ_within_rounding():
    with pytest.raises(ValueError, match="subtract a constant"):
        br.compare_groups(br.Normal([1e15, 1e15 + 1], 1))


@pytest.mark.parametrize(("shift", "sds"), [(0, [1, 1]), (1e6, [1, 3]), (0, [1e-7, 1]), (0, [1e20, 1e21])])
def test_compare_groups_matches_closed_form_for_two_normals(shift, sds):
    difference_sd = np.hypot(*sds)
    result = br.compare_groups(br.Normal([shift, shift + 0.75 * difference_sd], sds), baseline=0)
    row, z = result.table.loc[1], 0.75
    np.testing.assert_allclose(row[["prob_best", "prob_beats_baseline"]], stats.norm.cdf(z), **EXACT)
    np.testing.assert_allclose(
        row["expected_regret"] / difference_sd, stats.norm.pdf(z) - z * stats.norm.sf(z), **EXACT
    )
    np.testing.assert_allclose(row["difference_lower":] / difference_sd, stats.norm.interval(0.95, z), **EXACT)
    assert "lift" not in result.table
    assert "can be negative" in repr(result)


def test_compare_groups_handles_heavy_tails():
    cauchy = br.compare_groups(br.NormalMeanModel([1, 2, 4, 7], groups=["a", "a", "b", "b"]), baseline="a").table
    difference = stats.cauchy(4, 0.5 + 1.5)
    np.testing.assert_allclose(cauchy.loc["b", "difference_lower":], difference.interval(0.95), **EXACT)
    assert cauchy.loc["b", "prob_best"] == pytest.approx(difference.sf(0), abs=1e-8)
    assert np.isinf(cauchy["expected_regret"]).all()

    # Beside a group with negligible variance, the regret is a partial mean of the t.
    table = br.compare_groups(br.StudentT([1.2, 50], [0, 1], [1, 1e-9])).table
    assert table.loc[1, "expected_regret"] == pytest.approx(2.2 / 0.2 * stats.t.pdf(1, 1.2) - stats.t.sf(1, 1.2), 1e-8)
    too_heavy = br.compare_groups(br.StudentT([1.01, 50], 0, 1))
    assert too_heavy.table["expected_regret"].isna().all()
    assert "too heavy" in repr(too_heavy)


def test_compare_groups_includes_narrow_distant_component():
    weights, means, sds = np.array([0.999, 0.001]), np.array([0.0, 40]), np.array([1, 1e-4])
    first = br.Mixture([br.Normal(mean, sd) for mean, sd in zip(means, sds, strict=True)], weights)
    model = br.NormalMeanModel([], 1, {"odd": first, "plain": br.Normal(1, 2)}, groups=[])
    row = br.compare_groups(model, baseline="plain", prob=0.999).table.loc["odd"]

    def sf(difference):
        return weights @ stats.norm.sf(difference, means - 1, np.hypot(sds, 2))

    assert row["prob_best"] == pytest.approx(sf(0), abs=1e-8)
    assert row["difference_upper"] == pytest.approx(optimize.brentq(lambda x: sf(x) - 0.0005, 0, 60), rel=1e-8)


def test_compare_groups_matches_closed_form_for_many_equal_groups():
    """The largest of n exponentials has the nth harmonic number for its mean."""
    table = br.compare_groups(br.Gamma(np.ones(1000), 1), baseline=0).table
    np.testing.assert_allclose(table["prob_best"], 1e-3, rtol=1e-8)
    np.testing.assert_allclose(table["expected_regret"], np.sum(1 / np.arange(2, 1001)), **EXACT)
    np.testing.assert_allclose(table["difference_upper"][1:], stats.laplace.isf(0.025), **EXACT)
    np.testing.assert_allclose(table["lift_upper"][1:], 38, **EXACT)


def test_compare_groups_accepts_list_of_variables():
    with pm.Model() as model:
        pm.Binomial("a", 2400, pm.Beta("p_A", 1, 1), observed=120)
        pm.Binomial("b", 2400, pm.Beta("p_B", 1, 1), observed=145)
    result = br.compare_groups(model, baseline="p_A", var_name=["p_A", "p_B"])
    assert result.method == "quadrature"
    assert result.table.loc["p_B", ["prob_best", "lift"]].tolist() == pytest.approx([0.9426952039, 0.2071651134])
    subset = br.compare_groups(ARMS, var_name=["theta[B]", "theta[A]"]).table
    assert subset.loc["theta[B]", "prob_best"] == pytest.approx(0.9426952039, abs=1e-9)


def test_compare_groups_uses_quadrature_for_separate_integrated_sigmas():
    """Under the density 1 / sigma and a prior this wide, each mean is a t to within 1e-9."""
    y, groups = np.array([1.0, 2, 4, 3, 1, 5, 3, 6, 4, 8]), np.repeat(["a", "b"], 5)
    result = br.compare_groups(br.NormalMeanModel(y, prior=br.Normal(0, 1e6), groups=groups))
    first, second = (stats.t(4, values.mean(), stats.sem(values)) for values in y.reshape(2, 5))
    assert result.method == "quadrature"
    assert result.table.loc["b", "prob_best"] == pytest.approx(integrate_expectation(second, first.cdf), abs=1e-6)


def compute_normal_pair_columns(mean, sd):
    """Return the columns for the second of two normal groups, from the mean and sd of their difference."""
    z = mean / sd
    lower, upper = stats.norm.interval(0.95, mean, sd)
    regret = sd * (stats.norm.pdf(z) - z * stats.norm.sf(z))
    probabilities = dict.fromkeys(["prob_best", "prob_beats_baseline"], stats.norm.cdf(z))
    return pd.Series(probabilities | {"expected_regret": regret, "difference_lower": lower, "difference_upper": upper})


def test_compare_groups_uses_joint_draws_for_correlated_groups():
    distribution = br.MvNormal({"a": 0, "b": 0.2}, [[1, 0.9], [0.9, 1]])
    result, expected = br.compare_groups(distribution, "a", random_seed=0), compute_normal_pair_columns(0.2, 0.2**0.5)
    errors = result.mcse.loc["b", expected.index]
    assert result.method == "draws"
    assert ((result.table.loc["b", expected.index] - expected).abs() < 4 * errors).all()
    assert errors.between(1e-8, 3e-3).all()
    assert result.table.loc["b", "difference"] == 0.2
    assert result.mcse.loc["b", ["mean", "difference"]].eq(0).all()


def test_compare_groups_treats_simplex_components_as_dependent():
    """The ratio of one Dirichlet component to its sum with another has a Beta distribution."""
    result = br.compare_groups(br.DirichletMultinomialModel({"x": 9, "y": 11, "z": 80}), "x", random_seed=0)
    names = ["prob_beats_baseline", "lift", "lift_upper"]
    expected = [stats.beta.sf(0.5, 12, 10), *(stats.betaprime.ppf([0.5, 0.975], 12, 10) - 1)]
    assert ((result.table.loc["y", names] - expected).abs() < 4 * result.mcse.loc["y", names]).all()


@pytest.mark.parametrize("kind", ["autocorrelated", "weighted"])
def test_mcse_is_calibrated(kind):
    """Over 80 runs, the root mean square of a calibrated z-score is within 0.75 and 1.3 nearly always."""
    expected, scores = compute_normal_pair_columns(0.5, 2**0.5), []
    expected["difference"] = 0.5
    for seed in range(80):
        z = np.random.default_rng(seed).standard_normal((4, 1100, 2))
        if kind == "autocorrelated":
            draws = signal.lfilter([0.6], [1, -0.8], z, axis=1)[:, 100:] + np.array([0, 0.5])
        else:
            draws = br.weighted(z, 0.5 * z[..., 1])
        result = br.compare_groups(draws, baseline=0)
        scores.append((result.table.loc[1, expected.index] - expected) / result.mcse.loc[1, expected.index])
    assert np.sqrt(pd.DataFrame(scores).pow(2).mean()).between(0.75, 1.3).all()


def test_compare_groups_splits_ties_and_omits_lift_for_counts():
    result = br.compare_groups(br.BetaBinomial(1, [1, 3], [3, 1]), baseline=0, random_seed=0)
    row, errors = result.table.loc[1], result.mcse.loc[1]
    assert abs(row["prob_beats_baseline"] - 9 / 16) < 4 * errors["prob_beats_baseline"]
    assert abs(row["prob_best"] - (9 / 16 + 3 / 16)) < 4 * errors["prob_best"]
    assert "lift" not in row


def test_lift_from_draws_requires_positive_baseline():
    values = np.random.default_rng(0).lognormal(size=(2, 500, 2))
    draws = xr.DataArray(values, dims=["chain", "draw", "arm"], coords={"arm": ["old", "new"]})
    result = br.compare_groups(draws, "old", best="lowest")
    lifts = np.sort(values[..., 1] / values[..., 0] - 1, axis=None)
    assert result.table.loc["new", "lift"] == pytest.approx(lifts[499])
    assert result.table.loc["new", "prob_beats_baseline"] == np.mean(lifts < 0)
    assert result.table.index.name == "arm"
    assert "can be negative" in br.compare_groups(draws - 1, "old").notes[0]


def test_mcse_is_positive_if_one_group_wins_every_draw():
    result = br.compare_groups(np.random.default_rng(0).normal([0, 50], 1, (2, 500, 2)))
    assert result.table["prob_best"].tolist() == [0, 1]
    assert (result.mcse > 0).all(axis=None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": "a"}, "no label 'a'. It has 'A', 'B', 'C'"),
        ({"baseline": 0}, "no label 0"),
        ({"best": "max"}, '"highest" or "lowest"'),
        ({"prob": 95}, "between 0 and 1"),
        ({"var_name": "theta[A]"}, "two or more groups"),
        ({"var_name": ["theta[A]", "theta[A]"]}, "repeats"),
        ({"var_name": ["theta", "theta[A]"]}, "must be one number"),
        ({"source": br.Dirichlet(np.ones((2, 3)))}, "one dimension"),
    ],
)
def test_compare_groups_raises_on_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        br.compare_groups(**{"source": ARMS} | arguments)


@pytest.mark.parametrize("column", ["theta[{}]", "theta.{}"])
def test_compare_groups_keeps_stan_indices_as_labels(column):
    values = np.random.default_rng(0).normal([1, 2, 3], 0.1, (4000, 3))
    frame = pd.DataFrame(values, columns=[column.format(number) for number in (1, 2, 3)])
    assert br.compare_groups(frame, baseline=1).table["difference"].round(1).to_dict() == {1: 0, 2: 1, 3: 2}


def test_mcse_is_infinite_for_quantile_beyond_draws():
    with pytest.warns(br.ThinTailWarning, match="Too few draws"):
        result = br.compare_groups(np.random.default_rng(0).normal(size=(4, 1000, 2)), 0, prob=0.999)
    assert np.isinf(result.mcse.loc[1, ["difference_lower", "difference_upper"]]).all()


def test_regret_mcse_is_calibrated_for_dominant_group():
    """Of 100 runs, 95 should be within two errors. A count under 88 has a probability of 0.15%."""
    expected = compute_normal_pair_columns(4.5, 2**0.5)["expected_regret"]
    runs = np.random.default_rng(0).normal([0, 4.5], 1, (100, 4, 1000, 2))
    results = map(br.compare_groups, runs)
    assert (
        sum(
            abs(result.table["expected_regret"][1] - expected) < 2 * result.mcse["expected_regret"][1]
            for result in results
        )
        >= 88
    )


def test_compare_groups_raises_on_ties_from_underflow():
    model = br.DirichletMultinomialModel({"a": 0, "b": 0, "c": 10}, br.Dirichlet(0.001))
    with pytest.raises(ValueError, match="milder"):
        br.compare_groups(model, "a", random_seed=0)


@pytest.mark.parametrize(("source", "method"), [(ARMS, "quadrature"), (br.Dirichlet([3, 4]), "draws")])
def test_compare_groups_logs_method(source, method, caplog):
    with caplog.at_level(logging.DEBUG, logger="bayesrule"):
        br.compare_groups(source, random_seed=0)
    assert f"compare_groups: using {method}, since" in caplog.text
