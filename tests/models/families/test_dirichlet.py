"""DirichletMultinomialModel, against SciPy's distributions."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesrule as br

MODEL = br.DirichletMultinomialModel({"yes": 7, "no": 2, "unsure": 1})
TABLE = pd.DataFrame([[7, 2, 1], [0, 5, 9]], index=["north", "south"], columns=["yes", "no", "unsure"])


def test_posterior_and_evidence_match_known_case():
    assert MODEL.posterior == br.Dirichlet({"yes": 8, "no": 3, "unsure": 2})
    assert MODEL.log_evidence == pytest.approx(-np.log(66), abs=1e-10)  # 66 equally likely splits of 10 in three
    assert list(MODEL.summary().index) == ["theta[yes]", "theta[no]", "theta[unsure]"]


@given(st.lists(st.tuples(st.floats(0.1, 50), st.integers(0, 30), st.integers(0, 30)), min_size=2, max_size=6))
def test_distributions_and_evidence_match_scipy(columns):
    a, first, second = map(np.array, zip(*columns, strict=True))
    model = br.DirichletMultinomialModel(first, br.Dirichlet(a))
    posterior, trials = stats.dirichlet(a + first), int(second.sum())
    assert model.posterior.logpdf(a / a.sum()) == pytest.approx(posterior.logpdf(a / a.sum()), abs=1e-9)
    np.testing.assert_allclose(model.posterior.cov(), posterior.cov(), rtol=1e-12)
    predictive = stats.dirichlet_multinomial(a + first, trials)
    np.testing.assert_allclose(model.predictive(trials).cov(), predictive.cov(), rtol=1e-12)
    assert model.predictive(trials).logpmf(second) == pytest.approx(predictive.logpmf(second), abs=1e-10)
    expected = stats.dirichlet_multinomial.logpmf(first, a, first.sum()) + predictive.logpmf(second)
    assert model.update(second).log_evidence == pytest.approx(expected, abs=1e-10)


def test_predictive_draws_follow_joint_distribution():
    draws = MODEL.predictive(3).rvs(20_000, random_seed=0).values
    outcomes = [outcome for outcome in itertools.product(range(4), repeat=3) if sum(outcome) == 3]
    frequencies = [(draws == outcome).all(axis=1).sum() for outcome in outcomes]
    assert stats.chisquare(frequencies, 20_000 * stats.dirichlet_multinomial.pmf(outcomes, [8, 3, 2], 3)).pvalue > 1e-4


def test_tables_are_matched_by_label():
    model = br.DirichletMultinomialModel(TABLE, br.Dirichlet({"no": 2, "unsure": 3, "yes": 1}))
    assert model.posterior.a.sel(group="south").values.tolist() == [1, 7, 12]
    transposed = xr.DataArray(TABLE.T, dims=("category", "region"))
    assert br.DirichletMultinomialModel(transposed, model.prior).posterior == model.posterior
    assert br.DirichletMultinomialModel(0 * TABLE, model.posterior).posterior == model.posterior
    by_group = br.DirichletMultinomialModel(TABLE, {"south": model.prior, "north": br.Dirichlet(1)})
    assert by_group.posterior.a.values.tolist() == [[8, 3, 2], [1, 7, 12]]
    assert model.predictive({"south": 2, "north": 1}).mean().sum("category").values == pytest.approx([1, 2])


def test_omitted_labels_have_zero_counts():
    later = MODEL.update(pd.Series(["no", "no"]).value_counts())
    assert later.posterior.a.values.tolist() == [8, 5, 2]
    assert br.DirichletMultinomialModel({"no": 2, "yes": 1}, MODEL.posterior).posterior.a.values.tolist() == [5, 9, 2]
    with pytest.raises(ValueError, match="Only in counts: 'maybe'"):
        MODEL.update({"maybe": 1})


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([3, -1], "not negative, but is -1 at row 1"),
        (TABLE / 2, "an integer, but is 3.5 at row 'north', column 'yes'"),
        ([3, np.nan], "missing.*at row 1"),
        (5, "two or more categories"),
        ({"north": [7, 2], "south": [0, 5]}, "could name groups or categories"),
        ({"yes": 1, "Yes ": 2}, "differ only in spaces"),
    ],
)
def test_invalid_counts_raise(counts, message):
    with pytest.raises(ValueError, match=message):
        br.DirichletMultinomialModel(counts)


def test_dirichlet_with_scalar_shape_has_no_mean():
    with pytest.raises(ValueError, match="how many categories"):
        br.Dirichlet(1).mean()


def test_check_fails_on_wrong_joint_with_correct_marginals():
    rng = np.random.default_rng(0)
    correct = rng.dirichlet([8, 3, 2], (4, 1000))
    assert br.check({"theta": correct}, MODEL)
    assert br.check({"theta": correct.astype(np.float32).round(4)}, MODEL)
    independent = br.check({"theta": rng.beta([8, 3, 2], [5, 10, 11], (4, 1000, 3))}, MODEL)
    assert independent.verdict == "fail"
    assert "the other elements leave" in independent.findings[0]
    assert br.check({"theta": rng.dirichlet(1.3 * np.array([8, 3, 2]), (4, 1000))}, MODEL).verdict == "fail"


def test_check_passes_unobserved_categories_under_sparse_prior():
    model = br.DirichletMultinomialModel([40, 0, 0, 3, 0], br.Dirichlet(0.05))
    gammas = np.random.default_rng(0).gamma(model.posterior.a.values, size=(4, 1000, 5))
    assert br.check({"theta": gammas / gammas.sum(axis=-1, keepdims=True)}, model)


def test_difference_of_components_keeps_dependence():
    actual = br.expected_loss(MODEL, lambda d, _: d > 0, 0, transform=lambda x: x[:, 0] - x[:, 1], random_seed=0)
    assert actual.value == pytest.approx(stats.beta(8, 3).sf(0.5), abs=4 * actual.mcse)


def test_evsi_matches_sum_over_counts():
    shapes = np.array([3, 4, 2])
    outcomes = np.array([outcome for outcome in itertools.product(range(7), repeat=3) if sum(outcome) == 6])
    later_best = ((shapes + outcomes) / 15).max(axis=1)
    expected = stats.dirichlet_multinomial.pmf(outcomes, shapes, 6) @ later_best - 4 / 9
    model = br.DirichletMultinomialModel(shapes - 1)
    actual = br.evsi(model, lambda theta, action: -theta[:, action], [0, 1, 2], 6, random_seed=0)
    assert actual.value == pytest.approx(expected, abs=4 * actual.mcse)


ANSWERS = pd.DataFrame({"town": list("xxyyyy"), "answer": list("abbccc")})


@pytest.mark.parametrize("counts", [ANSWERS.answer.value_counts(), Counter("cabbcc")], ids=["pandas", "Counter"])
def test_data_dependent_category_order_requires_labels(counts):
    for by_position in (
        lambda: br.DirichletMultinomialModel(counts, br.Dirichlet([10, 20, 30])),
        lambda: br.DirichletMultinomialModel(counts).update([10, 20, 30]),
    ):
        with pytest.raises(ValueError, match="out of sorted order.*by label"):
            by_position()
    model = br.DirichletMultinomialModel(counts, br.Dirichlet({"a": 10, "b": 20, "c": 30})).update({"a": 1})
    assert model.posterior.a.to_series().to_dict() == {"a": 12, "b": 22, "c": 33}
    assert br.DirichletMultinomialModel(counts, br.Dirichlet([2, 2, 2])).posterior.a.sel(category="c") == 5


def test_explicit_or_sorted_order_accepts_positional_prior():
    prior = br.Dirichlet([10, 20, 30])
    assert list(br.DirichletMultinomialModel({"c": 3, "a": 1, "b": 2}, prior).posterior.a) == [13, 21, 32]
    in_order = ANSWERS.answer.value_counts().sort_index()
    assert list(br.DirichletMultinomialModel(in_order, prior).posterior.a) == [11, 22, 33]


def test_margins_raise():
    table = pd.crosstab(ANSWERS.town, ANSWERS.answer, margins=True)
    for with_totals in (table, table.iloc[:-1], table.iloc[:, :-1], table.loc["x"]):
        with pytest.raises(ValueError, match="'All' of counts is the sum of the others"):
            br.DirichletMultinomialModel(with_totals)
    assert list(br.DirichletMultinomialModel({"none": 4, "some": 2, "all": 1}).posterior.a) == [5, 3, 2]


def test_remedies_for_multiindex_counts_work():
    counts = ANSWERS.groupby("town").answer.value_counts()
    with pytest.raises(ValueError, match=r"MultiIndex.*unstack\(fill_value=0\).*to_flat_index"):
        br.DirichletMultinomialModel(counts)
    with pytest.raises(ValueError, match=r"fillna\(0\).*row 'x', column 'c'"):
        br.DirichletMultinomialModel(counts.unstack())
    for table in (counts.unstack(fill_value=0), counts.unstack().fillna(0)):
        assert br.DirichletMultinomialModel(table).posterior.a.values.tolist() == [[2, 2, 1], [1, 2, 4]]
    cells = br.DirichletMultinomialModel(counts.set_axis(counts.index.to_flat_index()))
    assert sorted(cells.posterior.a.values) == [2, 2, 2, 4]


def test_remedy_for_polars_value_counts_works():
    frame = pl.Series("answer", list("abbccc")).value_counts()
    with pytest.raises(TypeError, match=r"dict\(zip\(labels, counts\)\)"):
        br.DirichletMultinomialModel(frame)
    model = br.DirichletMultinomialModel(dict(zip(frame["answer"], frame["count"], strict=True)))
    assert model.posterior.a.to_series().to_dict() == {"a": 2, "b": 3, "c": 4}


@pytest.mark.parametrize("shape", [0.01, 0.001])
def test_check_passes_if_components_underflow(shape):
    model = br.DirichletMultinomialModel([5, 0, 0, 0], br.Dirichlet(shape))
    rng = np.random.default_rng(0)
    # Half of the smallest components are zero, so the check asks for about 8,000 draws.
    results = [br.check(rng.dirichlet(model.posterior.a, (4, 3000)), model) for _ in range(20)]
    assert {result.verdict for result in results} == {"pass"}
    assert sum(result.p_value < 0.05 for result in results) <= stats.binom.isf(1e-3, 20, 0.05)


def test_check_fails_on_excess_zero_components():
    model = br.DirichletMultinomialModel([5, 0, 0, 0], br.Dirichlet(0.01))
    draws = np.random.default_rng(0).dirichlet(model.posterior.a, (4, 1000))
    assert br.check(np.where(draws < 1e-60, 0, draws), model).verdict == "fail"
