"""Constructors accept every supported container, match labels, and locate invalid values."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
import xarray as xr

import bayesrule as br
from tests.support import RIDGE_MODEL, X, Y

CONTAINERS = [
    list,
    tuple,
    *(lambda v, dtype=dtype: np.array(v, dtype=dtype) for dtype in ("uint8", "int8", "float32", "float16", object)),
    lambda v: np.array(v)[:, None],
    lambda v: np.ma.array(v),
    lambda v: [Decimal(value) for value in v],
    *(lambda v, dtype=dtype: pd.Series(v, dtype=dtype) for dtype in ("Int8", "Float64", "int64[pyarrow]", "category")),
    lambda v: pd.DataFrame({"só one": v}),
    lambda v: pl.Series(v, dtype=pl.Int8),
    lambda v: pl.DataFrame({"a": v}),
    lambda v: xr.DataArray(v, dims="row"),
]
FRAME = pd.DataFrame(
    {
        "sales": [3.0, 5, 4, 9, 7, 12, 8, 15, 11],
        "prix été": [100, 120, 90, 110, 127, 105, 95, 125, 99],
        "shop": list("bacbacbac"),
        "open": [True, False, True, True, False, False, True, False, True],
        "unused": np.nan,
    }
)
FORMULA = "np.log(sales) ~ center(`prix été`) * open + I(`prix été` ** 2) + shop"


@pytest.mark.parametrize("container", CONTAINERS)
def test_models_give_same_result_for_every_container(container):
    counts = br.BetaBinomialModel(container([100, 3, 0]), container([127, 120, 5]), br.Beta(200, 200)).update(
        container([100, 3, 0]), 127
    )
    np.testing.assert_array_equal(counts.posterior.alpha, [400, 206, 200])
    np.testing.assert_array_equal(counts.posterior.beta, [254, 441, 332])
    assert br.NormalMeanModel(container([100, 110, 120]), 1).posterior.mu == pytest.approx(110)
    assert br.LinearModel(container([100, 120, 1]), container([50, 60, 3]), 1).posterior.mu.item() == pytest.approx(
        12203 / 24401
    )
    grouped = br.NormalMeanModel([1, 2, 4], 1, groups=container([7, 5, 7])).posterior.mean()
    assert grouped.to_series().to_dict() == pytest.approx({5: 2, 7: 2.5})


def test_booleans_are_read_as_counts():
    np.testing.assert_array_equal(br.BetaBinomialModel([True, False], 1).posterior.alpha, [2, 1])


def test_labelled_inputs_are_matched_by_label():
    model = br.BetaBinomialModel(
        pd.Series({"a": 1, "b": 8}), pd.Series({"b": 10, "a": 2}), br.Beta({"b": 5, "a": 1}, 1)
    )
    assert model.posterior.alpha.to_series().to_dict() == {"a": 2, "b": 13}
    assert model.update({"b": 1, "a": 0}, 1).posterior.beta.to_series().to_dict() == {"a": 3, "b": 3}
    design = pd.DataFrame(X, columns=["one", "x"])
    fit = br.LinearModel(design, pd.Series(Y)[::-1], 1, {"x": br.Normal(0, 1), "one": br.Normal(0, 1)})
    np.testing.assert_allclose(fit.posterior.mu, RIDGE_MODEL.posterior.mu)
    np.testing.assert_allclose(fit.predictive(design[["x", "one"]]).mean(), X @ RIDGE_MODEL.posterior.mu.values)
    narrow_prior = br.MvNormal({"x": 7, "one": 0}, np.diag([1e-12, 1]))
    assert br.LinearModel(design, Y, 1, narrow_prior).posterior.mu.sel(coef="x") == pytest.approx(7)


def test_sigma_by_group_is_matched_by_label():
    model = br.NormalMeanModel([1, 2], sigma=pd.Series({"b": 3, "a": 5}), groups=["a", "b"])
    assert model.posterior.sigma.to_series().to_dict() == pytest.approx({"a": 5, "b": 3})


def test_labels_propagate_to_results():
    model = br.NormalMeanModel([1, 2, 4], 1, groups=["<b>", "$a$", "<b>"])
    assert list(model.summary().index) == ["mu[$a$]", "mu[<b>]"]
    assert model.to_pymc().coords["group"] == ("$a$", "<b>")
    estimate = br.bayes_estimate(model, br.losses.Squared())
    assert estimate.action.sel(group="<b>") == pytest.approx(2.5)
    for result in (model, estimate, br.check(model.exact_draws(random_seed=0), model)):
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


def test_model_is_unaffected_by_mutating_inputs_or_results():
    design, y, successes, mu = X.copy(), Y.copy(), np.array([1.0, 2]), np.zeros(2)
    fit, counts = br.LinearModel(design, y, 1, br.Normal(mu, 1)), br.BetaBinomialModel(successes, 5)
    design[:], y[:], successes[:], mu[:] = 9, 9, 0, 9
    fit.posterior.mu[:] = counts.posterior.alpha[:] = 0
    np.testing.assert_allclose(br.from_pymc(fit.to_pymc()).marginal("beta").mu, RIDGE_MODEL.posterior.mu)
    np.testing.assert_allclose(fit.posterior.mu, RIDGE_MODEL.posterior.mu)
    np.testing.assert_array_equal(counts.posterior.alpha, [2, 3])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: br.BetaBinomialModel(9, 5), "successes must be at most trials"),
        (lambda: br.BetaBinomialModel({"a": 1, "b": -1}, 5), "successes.*negative.*'b'"),
        (lambda: br.BetaBinomialModel([1, 2], [5, 5.5]), "trials must be an integer.*row 1"),
        (lambda: br.BetaBinomialModel([1, 2], [5, 5, 5]), "lengths disagree"),
        (lambda: br.BetaBinomialModel({"a": 1}, {"b": 5}), "labels.*disagree.*'a'.*'b'"),
        (lambda: br.BetaBinomialModel(pd.Series([1, None], dtype="Int64"), 5), "successes.*missing.*row 1"),
        (lambda: br.BetaBinomialModel(1, 5, br.Normal(0, 1)), "must be a Beta"),
        (lambda: br.NormalMeanModel([1, np.inf], missing="drop"), "y must be finite.*row 1"),
        (lambda: br.NormalMeanModel(np.ma.array([1, 2], mask=[0, 1])), "y.*masked.*row 1"),
        (lambda: br.NormalMeanModel(pl.Series([1, None])), "y.*row 1"),
        (lambda: br.NormalMeanModel([1, "2"]), "y must hold numbers.*'2'.*row 1"),
        (lambda: br.NormalMeanModel([1, 2], sigma=0), "sigma must be positive"),
        (lambda: br.NormalMeanModel([1, 2], groups=["a", None]), "groups.*row 1"),
        (lambda: br.NormalMeanModel([1, 2], groups=["a", "a "]), "differ only in spaces"),
        (lambda: br.NormalMeanModel([1, 2], prior=br.Beta(1, 1)), "Normal, NormalInverseGamma or Flat, not.*Beta"),
        (lambda: br.LinearModel(X, Y, 1, br.NormalInverseGamma(0, 1, 1, 1)), "Normal, MvNormal or Flat"),
        (lambda: br.LinearModel(pd.DataFrame({"p": [1, np.nan]}, index=["u", "v"]), [1, 2]), "X.*row 'v', column 'p'"),
        (lambda: br.LinearModel(X, Y[:3]), "lengths disagree"),
        (lambda: br.LinearModel(np.zeros((1, 5001)), [1]), "limit of 5,000"),
        (lambda: br.LinearModel.from_formula("y ~ C(y):C(k)", {"y": range(9000), "k": range(9000)}), "limit of 5,000"),
        (lambda: br.NormalMeanModel([1, 2], groups=["a", " "]), "groups.*row 1"),
        (lambda: br.LinearModel.from_formula("y ~ k", {"y": Y, "k": ["a", "b", "", "b"]}), "'k'.*row 2"),
        (lambda: br.NormalMeanModel([1, 2], 1, br.Normal([0, 9], 1), groups=["b", "a"]), "ambiguous"),
        (lambda: br.NormalMeanModel(1e-200 * Y).posterior, "Change the units"),
        (lambda: RIDGE_MODEL.predictive([[1, np.nan]]), "X must be finite"),
        (lambda: br.LinearModel.from_formula("sales ~ open", FRAME, 1, {"open": br.Normal(0, 1)}), "Intercept"),
        (lambda: br.LinearModel.from_formula("sales ~ nothing", FRAME), "nothing"),
        (lambda: br.LinearModel.from_formula("shop ~ sales", FRAME), "one numeric column"),
        (lambda: br.LinearModel.from_formula("np.log(sales - 3) ~ open", FRAME), "finite.*row 0"),
        (lambda: br.LinearModel.from_formula("sales ~ center(unused)", FRAME), "'unused'.*row 0"),
    ],
)
def test_invalid_input_error_names_argument_and_row(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_missing_drop_warns_and_counts_rows():
    with pytest.warns(UserWarning, match="Dropped 2 of 6"):
        model = br.LinearModel([*X, [1, np.nan], [1, 1]], [*Y, 1, None], 1, RIDGE_MODEL.prior, missing="drop")
    assert model.dropped == 2
    np.testing.assert_allclose(model.posterior.mu, RIDGE_MODEL.posterior.mu)
    incomplete = FRAME.assign(shop=FRAME["shop"].where(FRAME.index != 4))
    with pytest.warns(UserWarning, match="Dropped 1 of 9"):
        actual = br.LinearModel.from_formula(FORMULA, incomplete, sigma=np.arange(1, 10), missing="drop")
    np.testing.assert_allclose(
        actual.summary(), br.LinearModel.from_formula(FORMULA, FRAME.drop(4), np.delete(np.arange(1, 10), 4)).summary()
    )
    with pytest.warns(UserWarning, match="Dropped 1 of 2"):
        assert list(br.BetaBinomialModel([None, 1], 2, missing="drop").summary().index) == ["theta[1]"]


@pytest.mark.parametrize(
    "container",
    [
        pd.DataFrame.copy,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"prix été": "int8", "shop": "category"}),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("shop").cast(pl.Categorical)).lazy(),
        pd.DataFrame.to_xarray,
        lambda frame: frame.to_dict("list"),
    ],
)
def test_formula_matches_statsmodels_on_fit_and_new_rows(container):
    tidy = FRAME.rename(columns={"prix été": "p"}).astype({"open": float})
    reference = smf.ols("np.log(sales) ~ center(p) * open + I(p ** 2) + shop", tidy).fit()
    model = pickle.loads(pickle.dumps(br.LinearModel.from_formula(FORMULA, container(FRAME))))
    np.testing.assert_allclose(np.sort(model.posterior.mu), np.sort(reference.params), rtol=1e-6)
    new = container(FRAME.iloc[[5, 2]].drop(columns="sales"))
    np.testing.assert_allclose(model.predictive(new).mean(), reference.fittedvalues[[5, 2]], rtol=1e-8)


def test_first_chunk_fixes_levels_and_transforms():
    first = br.LinearModel.from_formula(FORMULA, FRAME[:3])
    streamed, full_fit = first.update(FRAME[3:4]).update(data=FRAME[4:]), br.LinearModel.from_formula(FORMULA, FRAME)
    np.testing.assert_allclose(streamed.predictive(FRAME).ppf(0.9), full_fit.predictive(FRAME).ppf(0.9), rtol=1e-9)
    for method in (first.update, full_fit.predictive):
        with pytest.raises(ValueError, match="level 'z'"):
            method(FRAME.assign(shop="z"))
        with pytest.raises(ValueError, match="'shop'.*row 0"):
            method(FRAME.assign(shop=[None, *"abcabcab"]))
        with pytest.raises(ValueError, match="prix été"):
            method(FRAME.assign(**{"prix été": "high"}))
    with pytest.raises(ValueError, match="level 7"):
        br.LinearModel.from_formula("y ~ C(k)", {"y": Y, "k": [1, 2, 1, 2]}).predictive({"k": [7]})


@pytest.mark.parametrize(
    "text",
    [["1,5", "2,5", "1,5", "3"], ["12 ", "13 ", "12 ", "1"], ["1", "2", "n/a", "3"], ["$1,200", "$5", "$5", "$7"]],
)
def test_numeric_text_raises_unless_wrapped_in_c(text):
    with pytest.raises(ValueError, match="'x' is text that looks numeric"):
        br.LinearModel.from_formula("y ~ x", {"y": Y, "x": text})
    assert br.LinearModel.from_formula("y ~ C(x)", {"y": Y, "x": text}, sigma=1).posterior.mu.size == len(set(text))


def test_update_adds_groups_and_stores_no_rows():
    model = br.NormalMeanModel([1.0], 2, groups=["m"]).update(np.full(50_000, 3.0), groups=["a"] * 50_000)
    assert model.posterior.mu.to_series().to_dict() == pytest.approx({"a": 3, "m": 1})
    assert len(pickle.dumps(model)) < 10_000
