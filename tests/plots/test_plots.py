import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesrule as br
from bayesrule.experiments import Binomial, Linear, NormalMean
from reference_models.chains import simulate_autoregressive
from reference_models.losses import compute_squared_loss
from tests.support import BINOMIAL_MODEL, NORMAL_MODEL

SQUARED = br.losses.Squared()
ARMS = br.BetaBinomialModel({"A": 120, "B": 145, "C": 139}, 2400)


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    assert axes.get_xlabel()
    assert axes.get_ylabel()
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def get_curve(ax, label):
    return next(line.get_data() for line in ax.lines if line.get_label() == label)


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def has_zero_line(ax):
    return any(list(line.get_xdata()) == [0, 0] for line in ax.lines) and ax.get_xlim()[0] <= 0 <= ax.get_xlim()[1]


def test_plot_model_draws_scalar_posterior_and_prior(ax):
    assert br.plot_model(BINOMIAL_MODEL, BINOMIAL_MODEL.exact_draws(random_seed=0), ax=ax) is ax
    x, density = get_curve(ax, "exact posterior")
    np.testing.assert_allclose(density, stats.beta(3, 9).pdf(x))
    np.testing.assert_allclose(get_curve(ax, "prior")[1], 1)


def test_plots_escape_labels(ax):
    model = br.BetaBinomialModel({r"$\oops$": 1, "<b>": 2}, 5)
    br.plot_model(model, ax=ax)
    assert get_legend_texts(ax) == ["prior", r"theta[\$\oops\$]", "theta[<b>]"]
    br.plot_groups(br.compare_groups(model, r"$\oops$"), ax=ax)
    assert get_row_labels(ax) == [r"\$\oops\$ (baseline)", "<b>"]
    br.plot_decision(br.decide(BINOMIAL_MODEL, lambda theta, action: theta * len(action), [r"$\oops$", "b"]), ax=ax)
    br.plot_check(model.exact_draws(random_seed=0), model, ax=ax)
    br.plot_expected_loss(model, SQUARED, ax=ax)
    br.plot_risk({r"_$\oops$": lambda x: x}, NormalMean(1), SQUARED, ax=ax)
    assert any("_" in text.get_text() for text in ax.get_legend().get_texts())


def test_plot_check_lists_worst_of_many_groups_first(ax):
    model = br.NormalMeanModel(np.zeros(1000), 1, br.Normal(0, 9), groups=range(1000))
    draws = model.exact_draws(250, random_seed=0)
    draws["mu"][..., 617] += 0.5
    br.plot_check(br.check(draws, model), ax=ax)
    assert ax.get_legend().get_texts()[0].get_text() == "mu[617]"
    assert get_curve(ax, "mu[617]")[1].min() == pytest.approx(1 - 2 * stats.norm.cdf(0.25), abs=0.07)
    assert len(br.plot_model(model, draws, ax=ax).get_yticks()) < 20


def test_check_band_widens_with_autocorrelation():
    rng = np.random.default_rng(0)
    fast, slow = (
        br.check({"mu": 2.4 + 0.8**0.5 * simulate_autoregressive(rng, r, (4, 1000))}, NORMAL_MODEL).departures["mu"]
        for r in (0, 0.9)
    )
    assert 3 < slow[2].max() / fast[2].max() < 6  # the square root of (1 + 0.9) / (1 - 0.9) is 4.4
    assert (np.abs(slow[1]) < slow[2]).all()


def test_plot_expected_loss_matches_closed_form(ax):
    action, value = get_curve(br.plot_expected_loss(NORMAL_MODEL, compute_squared_loss, ax=ax), "expected loss")
    np.testing.assert_allclose(value, 0.8 + (action - 2.4) ** 2)
    assert (
        "2 mcse"
        in br.plot_expected_loss(NORMAL_MODEL.exact_draws(random_seed=0), compute_squared_loss, ax=ax)
        .get_legend()
        .get_texts()[-1]
        .get_text()
    )


def test_plot_risk_matches_closed_form(ax):
    theta, value = get_curve(br.plot_risk([br.rules.mle(Binomial(10))], Binomial(10), SQUARED, ax=ax), "x / n")
    np.testing.assert_allclose(value, theta * (1 - theta) / 10)
    experiment = Linear(np.eye(3), 1)
    assert (
        br.plot_risk(br.rules.mle(experiment), experiment, SQUARED, random_seed=0, ax=ax).get_xlabel()
        == "norm of theta"
    )


@pytest.mark.parametrize(
    ("experiment", "bounds"), [(NormalMean(1), (-2, 2)), (NormalMean(1), None), (Binomial(9), None)]
)
def test_plot_minimax_curve_reaches_minimax_risk(experiment, bounds, ax):
    result = br.minimax(experiment, SQUARED, bounds)
    assert get_curve(br.plot_minimax(result, ax=ax), "risk of the minimax rule")[1].max() == pytest.approx(
        result.upper, rel=1e-4
    )


def test_plot_model_overlays_few_groups_without_wide_prior(ax):
    br.plot_model(ARMS, ax=ax)
    assert get_legend_texts(ax) == ["theta[A]", "theta[B]", "theta[C]"]
    assert "too wide" in ax.get_title()
    x, density = get_curve(ax, "theta[B]")
    np.testing.assert_allclose(density, stats.beta.pdf(x, 146, 2256))


@pytest.mark.parametrize("count", [10, 100])
@pytest.mark.parametrize(("prior_sd", "is_drawn"), [(1.5, True), (50, False)])
def test_plot_model_intervals_omit_wide_prior(count, prior_sd, is_drawn, ax):
    y = np.linspace(-3, 3, count)
    br.plot_model(br.NormalMeanModel(y, 1, br.Normal(0, prior_sd), groups=range(count)), ax=ax)
    np.testing.assert_allclose(get_curve(ax, "exact posterior")[0], y / (1 + prior_sd**-2), atol=1e-12)
    assert ("prior" in get_legend_texts(ax)) == is_drawn
    assert has_zero_line(ax)


def test_plot_model_scales_each_row_for_unequal_coefficients(ax):
    model = br.LinearModel(pd.DataFrame({"large": [1e-4, 0], "small": [0, 1e3]}), [3, -1], sigma=1)
    br.plot_model(model, ax=ax)
    z = stats.norm.ppf(0.975)
    np.testing.assert_allclose(get_curve(ax, "exact posterior")[0], [3 / (3 + z), -1 / (1 + z)])
    assert ax.child_axes[0].get_yticklabels()[1].get_text() == "-0.001  (-0.00296 to 0.00096)"
    assert "own scale" in ax.get_xlabel()
    assert has_zero_line(ax)


@pytest.mark.parametrize("selection", [{"coords": {"group": "B"}}, {"var_name": "theta[B]"}])
def test_plot_model_selects_draws_of_one_element(selection, ax):
    br.plot_model(ARMS, ARMS.exact_draws(random_seed=0)["theta"].values, ax=ax, **selection)
    heights, edges, _ = ax.patches[0].get_data()
    assert ax.get_xlabel() == "theta[B]"
    assert np.average(edges[1:] + edges[:-1], weights=heights) / 2 == pytest.approx(
        146 / 2402, abs=4e-4
    )  # 5 standard errors


def test_coords_select_curves_labelled_by_variable(ax):
    coords, draws = {"group": ["C", "A"]}, ARMS.exact_draws(random_seed=0)
    br.plot_expected_loss(draws.rename(theta="rate"), SQUARED, ax=ax, coords=coords)
    assert get_legend_texts(ax)[:-1] == ["rate[C]", "rate[A]"]
    ax.clear()
    assert get_legend_texts(br.plot_expected_loss(ARMS, SQUARED, ax=ax))[0] == "theta[A]"
    ax.clear()
    assert sorted(get_legend_texts(br.plot_check(draws, ARMS, ax, coords))[:-1]) == ["theta[A]", "theta[C]"]
    with pytest.raises(TypeError, match="plot_check\\(draws, model, coords"):
        br.plot_check(br.check(draws, ARMS), coords=coords)
    with pytest.raises(ValueError, match="no label 'D'"):
        br.plot_model(ARMS, coords={"group": "D"})


def test_legend_is_inside_axes_and_above_curves():
    figure, panels = plt.subplots(1, 2, figsize=(9, 4))
    model = br.BetaBinomialModel({f"a long name {count}": count for count in range(10, 18)}, 50)
    for ax in br.plot_expected_loss(model, SQUARED, ax=panels[0]), br.plot_model(ARMS, ax=panels[1]):
        figure.canvas.draw()
        legend, panel = ax.get_legend().get_window_extent(), ax.get_window_extent()
        highest = max(ax.transData.transform(line.get_xydata())[:, 1].max() for line in ax.lines)
        assert panel.x0 <= legend.x0 < legend.x1 <= panel.x1
        assert highest < legend.y0 < legend.y1 <= panel.y1
    plt.close(figure)


def test_plot_groups_shows_lift_and_prob_best(ax):
    result = br.compare_groups(ARMS, "A")
    br.plot_groups(result, "lift", ax, coords={"group": ["C", "B"]})
    assert get_row_labels(ax) == ["C", "B"]
    np.testing.assert_allclose(ax.collections[0].get_segments()[1][:, 0], result.table.loc["B", "lift_lower":])
    assert ax.child_axes[0].get_yticklabels()[1].get_text() == "P(best) = 63%"
    ax.clear()
    many_groups = br.compare_groups(br.Normal(np.arange(100) / 10, 1), best="lowest")
    assert get_row_labels(br.plot_groups(many_groups, ax=ax)) == list(map(str, range(30)))
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], many_groups.table["prob_best"][:30])
    with pytest.raises(ValueError, match="need a baseline"):
        br.plot_groups(many_groups, "lift")


def test_plot_decision_shows_regret(ax):
    br.plot_decision(br.decide(br.Normal(3, 1), lambda theta, a: (theta - a) ** 2 - 1e6, [1, 3, 4]), ax)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [4, 0, 1], atol=1e-8)
    assert list(get_curve(ax, "chosen")[1]) == [1]


def test_plot_scoreboard_marks_verdicts(ax):
    def build_scaled_sampler(factor):
        return lambda target, draws, seed: factor * target.model.exact_draws(draws, random_seed=seed)

    options = {"targets": {"one": NORMAL_MODEL}, "random_seed": 0, "progressbar": False}
    results = {
        name: br.validate_sampler(build_scaled_sampler(factor), **options)
        for name, factor in (("right", 1), ("wrong", 2))
    }
    br.plot_scoreboard(results | {"other": pd.DataFrame({"verdict": {"two": "pass"}})}, ax)
    assert get_row_labels(ax) == ["right", "wrong", "other"]
    assert np.transpose(get_curve(ax, "pass")).tolist() == [[0, 0], [1, 2]]
    assert np.transpose(get_curve(ax, "fail")).tolist() == [[0, 1]]


@pytest.mark.parametrize("groups", [1, 7])
def test_plot_model_reports_prior_data_conflict(groups, ax):
    br.plot_model(br.BetaBinomialModel([900] * groups, 1000, br.Beta(200, 1800)), ax=ax)
    assert ax.get_title() == "The prior of theta[0] is far from its posterior, near 0.0999"


def test_plot_model_kind_intervals_keeps_units(ax):
    model = br.LinearModel(np.diag([1e-4, 1e3]), [3, -1], sigma=1)
    np.testing.assert_allclose(
        get_curve(br.plot_model(model, ax=ax, kind="intervals"), "exact posterior")[0], [3e4, -1e-3]
    )


def test_plot_model_does_not_clip_shared_y_axis():
    figure, panels = plt.subplots(1, 2, sharey=True)
    for ax, trials in zip(panels, (1000, 10), strict=True):
        br.plot_model(br.BetaBinomialModel(trials // 2, trials), ax=ax)
    assert panels[0].get_ylim()[1] > stats.beta.pdf(0.5, 501, 501)
    plt.close(figure)


def test_plot_expected_loss_label_has_enough_digits(ax):
    assert (
        get_legend_texts(br.plot_expected_loss(br.Normal(123456.7, 2), SQUARED, ax=ax))[-1] == "Bayes action 123456.7"
    )


def test_plots_report_omitted_data(ax):
    draws = NORMAL_MODEL.posterior.rvs((4, 1000), random_seed=0).values
    draws[0, :35] = 50
    assert (
        br.plot_model(NORMAL_MODEL, draws, ax=ax).get_title().endswith("% of the draws are outside the plotted range")
    )
    many_groups = br.BetaBinomialModel(range(10), 10)
    assert "worst 6 of 10" in br.plot_check(many_groups.exact_draws(random_seed=0), many_groups, ax=ax).get_title()
    br.plot_risk({"mle": lambda x: x / 10}, Binomial(10), br.losses.Stein(), [0.3, 0.5], ax=ax)
    assert get_legend_texts(ax)[-1] == "mle (infinite where not drawn)"
    with pytest.raises(ValueError, match="not finite"):
        br.plot_model(NORMAL_MODEL, draws * np.nan)


def test_plot_risk_default_grid_covers_shrinkage_target(ax):
    experiment = NormalMean(15, 10)
    br.plot_risk({"Bayes": br.bayes_rule(experiment, br.Normal(100, 5), SQUARED)}, experiment, SQUARED, ax=ax)
    theta, value = get_curve(ax, "Bayes")
    assert theta[value.argmin()] == pytest.approx(100)
