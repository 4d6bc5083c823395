"""A formula has the same meaning at the fit and for all later rows."""

import io
import pickle
import unicodedata
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import bayesrule as br

fit_formula = br.LinearModel.from_formula
STORES = pd.DataFrame({"store": pd.Categorical([1, 1, 2, 2, 3, 3]), "y": [9, 11, 19, 21, 29, 31]})
LINE = pd.DataFrame({"x": [1.0, 2, 3, 4], "y": [2.1, 3.9, 5.9, 8.1]})
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": np.arange(1.0, 25),
        "z": RNG.normal(size=24),
        "g": list("abc") * 8,
        "flag": RNG.random(24) < 0.5,
        "other": RNG.random(24) < 0.5,
        "day": pd.date_range("2024-01-01", periods=24, freq="31h"),
        "y": RNG.normal(size=24),
    }
)


def solve_least_squares(*columns, y=DATA.y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]).astype(float), y)[0]


def assert_same_fit(first, second):
    # Two orders of the same double-precision sums.
    pd.testing.assert_frame_equal(first.summary(), second.summary(), check_like=True, rtol=1e-9)


@pytest.mark.parametrize("two", [2, 2.0, np.int8(2), np.array(2), xr.DataArray(2)])
def test_predictive_casts_number_to_category(two):
    assert fit_formula("y ~ store", STORES).predictive({"store": two}).mean() == pytest.approx(20)


def test_update_casts_rows_to_fitted_categories():
    model = fit_formula("y ~ store", STORES)
    for later in (STORES.astype({"store": int}), STORES.assign(store=STORES.store.cat.reorder_categories([3, 1, 2]))):
        assert_same_fit(model.update(later), fit_formula("y ~ store", pd.concat([STORES, STORES])))
    with pytest.raises(ValueError, match="'store' has the level 99"):
        model.predictive({"store": 99})


def test_predictive_casts_category_to_number():
    actual = fit_formula("y ~ x", LINE).predictive({"x": pd.Categorical([10, 20])}).mean()
    np.testing.assert_allclose(actual, [20, 40])


@pytest.mark.parametrize(
    ("term", "later", "message"),
    [
        ("x", {"x": "3"}, "'x' held numbers.*'3'"),
        ("g", {"g": 1}, "'g' held text.*1"),
        ("flag", {"flag": 2}, "'flag' must be True or False"),
        ("flag", {"flag": "False"}, "'flag' held True and False"),
        ("I(g == 'a')", {"g": "A"}, "differ only"),
        ("I(day.dt.month)", {"day": "01/02/2024"}, "'day' held dates"),
        ("I(day.dt.month)", {"day": pd.Timestamp("2024-01-01", tz="UTC")}, "no time zone"),
        ("I(day.dt.month)", {"day": 20240101}, "'day' held dates"),
        ("C(pd.cut(x, [0, 10, 30]))", {"x": 31}, "gives no category"),
        ("C(x // 10)", {"x": 31}, "level 3"),
        ("x + z", {"x": 1}, "names 'z'"),
    ],
)
def test_predictive_raises_on_value_of_another_type(term, later, message):
    with pytest.raises(ValueError, match=message):
        fit_formula(f"y ~ {term}", DATA, context={"pd": pd}).predictive(later)


def test_dates_keep_unit_and_time_zone():
    data = DATA.assign(day=DATA.day.dt.as_unit("s").dt.tz_localize("Asia/Tokyo"))
    model = fit_formula("y ~ I(day.dt.hour) + center(day.astype('int64'))", data)
    later = data.assign(day=data.day.dt.as_unit("ns").dt.tz_convert("UTC"))
    for rows in (later, later.astype({"day": str})):
        np.testing.assert_allclose(model.predictive(rows).mean(), model.predictive(data).mean())
    with pytest.raises(TypeError, match="timedelta64.*Convert it to numbers"):
        fit_formula("y ~ I(day - day.iloc[0])", DATA)


def test_large_identifiers_are_not_merged():
    ids = 2**60 + np.array([0, 0, 1, 1])
    assert fit_formula("y ~ C(k)", {"y": LINE.y, "k": ids}).predictive({"k": 2**60 + 1}).mean() == pytest.approx(7)


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / np.max(x))",
        "I(x > x.median())",
        "I(x.rank())",
        "np.cumsum(x)",
        "I(lag(x).fillna(0))",
        "I(z.groupby(g).transform('mean'))",
        "I(z.clip(upper=z.mean() + 4 * z.std()))",  # clips none of these rows
        "I(g.astype('category').cat.codes)",
        "pd.qcut(x, 3)",
        "np.arange(len(x))",
        "standard(x)",
        "center(x - x.min())",
    ],
)
def test_row_dependent_term_fits_but_raises_on_new_rows(term):
    context = {"pd": pd, "standard": lambda x: (x - x.mean()) / x.std()}
    model = fit_formula(f"y ~ {term}", DATA, context=context)
    assert np.isfinite(model.summary().to_numpy()).all()
    for method in (
        model.predictive,
        model.update,
        lambda rows: fit_formula(f"y ~ {term}", rows, prior=model.posterior, context=context),
    ):
        for rows in (DATA[:1], DATA):
            with pytest.raises(ValueError, match=r"depends on the other rows.*center\(x\)"):
                method(rows)


def test_center_replaces_row_dependent_term():
    assert fit_formula("y ~ center(x)", LINE).predictive({"x": 10}).mean() == pytest.approx(20)


def test_row_dependence_is_detected_after_single_row_fit():
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit_formula("y ~ I(x - x.mean())", LINE[:1]).update(LINE[1:2])


def test_row_dependent_response_blocks_only_update():
    model = fit_formula("I(y - y.mean()) ~ x", LINE)
    assert model.predictive({"x": 10}).mean() == pytest.approx(15)
    with pytest.raises(ValueError, match="depends on the other rows"):
        model.update(LINE)


@pytest.mark.parametrize(
    "term",
    [
        "I(center(x) * center(x))",
        "scale(x) + standardize(z) + poly(z * x, 2)",
        "bs(x, df=4) + cr(z, df=3, constraints='center')",
        "cc(x, df=3) - 1",
        "I(x.clip(5, 20)) + I(g.map(sizes)) + half(z)",
        "np.where(z > 0, 'up', 'down') + np.digitize(x, edges)",
        "C(pd.cut(x, [0, 10, 30, 50]), contr.sum) + C(g.str.upper())",
        "np.mean([x, z], axis=0) + I(x.apply(lambda v: v % 3))",
        "hashed(g, levels=2) - 1",
    ],
)
def test_single_row_prediction_matches_fitted_value(term):
    context = {"pd": pd, "sizes": {"a": 1, "b": 5, "c": 2}, "half": lambda z: z / 2, "edges": np.array([6, 12])}
    model = pickle.loads(pickle.dumps(fit_formula(f"y ~ {term}", DATA, 1, br.Normal(0, 3), context=context)))
    fitted = model.to_pymc()["X"].get_value() @ model.posterior.mu.values
    np.testing.assert_allclose([model.predictive(DATA.iloc[row]).mean() for row in (0, 7, 23)], fitted[[0, 7, 23]])


def test_context_is_copied_at_fit():
    edges, shift = [2.5], [0.0]
    model = fit_formula("y ~ np.digitize(x, edges) + I(x - c)", LINE, 1, context={"edges": edges, "c": 1})
    before = model.predictive({"x": 3}).mean()
    edges[0] = 100
    assert model.predictive({"x": 3, "c": 50}).mean() == before
    model = fit_formula("y ~ moved(x)", LINE, context={"moved": lambda x: x - shift[0]})
    shift[0] = 5
    with pytest.raises(ValueError, match="has changed since the fit"):
        model.predictive({"x": 3})


@pytest.mark.parametrize("sigma", [None, 1])
@pytest.mark.parametrize("formula", ["y ~ scale(x)", "center(y) ~ poly(x, 2) + g", "y ~ half(x) + C(g, contr.sum)"])
def test_posterior_as_prior_keeps_basis(formula, sigma):
    first, rest = DATA[:12], DATA[12:].query("g != 'a'")
    model = fit_formula(formula, first, sigma, context={"half": lambda x: x / 2})
    prior = pickle.loads(pickle.dumps(model.posterior))
    assert_same_fit(fit_formula(formula, rest, sigma, prior, context={"half": lambda x: x * 0.5}), model.update(rest))


def test_posterior_as_prior_raises_on_different_basis():
    prior = fit_formula("y ~ I(x - c) + scale(z)", DATA, context={"c": 1}).posterior
    design = pd.DataFrame(np.c_[np.ones(24), DATA.x, DATA.z], columns=prior.mu.coef.values)
    for build in (
        lambda: fit_formula("y ~ I(x - c) + scale(z)", DATA, prior=prior, context={"c": 2}),
        lambda: fit_formula("np.exp(y) ~ I(x - c) + scale(z)", DATA, prior=prior, context={"c": 1}),
        lambda: br.LinearModel(design, DATA.y, prior=prior),
    ):
        with pytest.raises(ValueError, match="The prior is the posterior of"):
            build()
    rebuilt_prior = br.NormalInverseGamma(prior.mu, prior.relative_cov, prior.alpha, prior.beta)
    np.testing.assert_allclose(br.LinearModel(design[:0], [], prior=rebuilt_prior).posterior.std(), prior.std())


def test_posterior_of_untransformed_columns_is_prior_for_other_response_or_matrix():
    model = fit_formula("y ~ x + z", DATA)
    twice = model.update(DATA)
    assert_same_fit(fit_formula("later ~ z + x", DATA.assign(later=DATA.y), prior=model.posterior), twice)
    assert_same_fit(br.LinearModel(DATA[["z", "x"]].assign(Intercept=1), DATA.y, prior=model.posterior), twice)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ x + x^3", r"I\(x\*\*3\)"),
        ("y ~ x * x", r"I\(x\*\*2\)"),
        ("y ~ x + z + x:x", r"I\(x\*\*2\)"),
        ("y ~ z * np.log(x)**2", r"I\(np.log\(x\)\*\*2\)"),
        ("y**2 ~ x", r"I\(y\*\*2\)"),
        ("y ~ x - z", r"I\(x - z\)"),
        ("y - x ~ z", "not there"),
        ("y - 1 ~ z", "not there"),
        ("y ~ (x - 1):z", "not there"),
        ("y ~ I(x^2)", r"write \*\* and not \^"),
        ("y ~ x + C(x > 0)", "makes no column.*only True"),
        ("y ~ x + I(x.mean())", "one value for each of 24 rows"),
    ],
)
def test_formula_raises_if_term_would_be_dropped(formula, message):
    with pytest.raises(ValueError, match=message):
        fit_formula(formula, DATA)


@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("y ~ x + I(x**2)", [DATA.x, DATA.x**2]),
        ("y ~ (x + z)**2", [DATA.x, DATA.z, DATA.x * DATA.z]),
        ("y ~ x * z - z", [DATA.x, DATA.x * DATA.z]),
        ("y ~ 0 + x + 1", [DATA.x]),
        ("y ~ I(~flag)", [1 - DATA.flag]),
        ("y ~ I(flag & (x > 4))", [DATA.flag * (DATA.x > 4)]),
        ("y ~ C(flag)", [DATA.flag]),
        ("y ~ C(flag, levels=[0, 1])", [DATA.flag]),
        ("y ~ I(flag + other)", [1 * DATA.flag + DATA.other]),
        ("y ~ I((x > 9) - (z > 0))", [1 * (DATA.x > 9) - (DATA.z > 0)]),
        ("y ~ I(-flag)", [-1 * DATA.flag]),
        ("y ~ np.exp(flag)", [np.e**DATA.flag]),
        ("y ~ exp10(z)", [10**DATA.z]),
    ],
)
def test_coefficients_match_least_squares(formula, columns):
    actual = fit_formula(formula, DATA).posterior.mu
    np.testing.assert_allclose(np.sort(actual), np.sort(solve_least_squares(*columns)), rtol=1e-9)


def test_boolean_and_integer_levels_keep_their_names():
    model = fit_formula("y ~ C(flag) + C(x // 12) + x", DATA.astype({"flag": "boolean"}))
    assert list(model.posterior.mu.coef.values[1:4]) == ["C(flag)[T.True]", "C(x // 12)[T.1]", "C(x // 12)[T.2]"]


def test_formula_accepts_non_identifier_column_names():
    data = pd.DataFrame({"a b": DATA.x, "a-b": DATA.z, "µ": DATA.x**2, "C": DATA.g, "it's": DATA.z**2, "y": DATA.y})
    model = fit_formula("y ~ center(`a b`) + center(`a-b`) + np.log(µ) + C(C) + scale(`it's`)", data)
    fitted = np.column_stack([np.ones(24), DATA.x, DATA.z, np.log(DATA.x), DATA.g == "b", DATA.g == "c", DATA.z**2])
    np.testing.assert_allclose(model.predictive(data[:3]).mean(), (fitted @ solve_least_squares(*fitted.T[1:]))[:3])
    assert model.posterior.mu.sel(coef="center(`a-b`)") == pytest.approx(solve_least_squares(*fitted.T[1:])[2])
    assert abs(model.to_pymc()["X"].get_value()[:, 1:3].mean(axis=0)).max() < 1e-12


def test_dot_excludes_response_and_raises_on_saved_index():
    assert list(fit_formula("center(y) ~ .", LINE).posterior.mu.coef.values) == ["Intercept", "x"]
    with pytest.raises(ValueError, match="index_col=0"):
        fit_formula("y ~ .", pd.read_csv(io.StringIO(LINE.to_csv())))
    assert fit_formula("y ~ .", pd.read_csv(io.StringIO(LINE.to_csv()), index_col=0)).posterior.mu.size == 2


def test_unused_level_has_coefficient_only_if_declared_or_prior_is_proper():
    filtered = STORES[STORES.store != 1]
    assert fit_formula("y ~ store", filtered).predictive({"store": 3}).mean() == pytest.approx(30)
    binned = DATA.assign(band=pd.cut(DATA.x, [-10, 0, 12, 24, 99]))
    np.testing.assert_allclose(fit_formula("y ~ band", binned).posterior.mu, solve_least_squares(DATA.x > 12))
    declared = fit_formula("y ~ C(store, levels=[1, 2, 3])", filtered).update(STORES[:2])
    assert declared.predictive({"store": 1}).mean() == pytest.approx(10)
    assert fit_formula("y ~ store", filtered, 1, br.Normal(0, 9)).posterior.mu.size == 3


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%b %d, %Y", "%d %B %Y", "%Y-%m-%dT%H:%M", "%H:%M"]
)
def test_date_text_raises_unless_wrapped_in_c(pattern):
    data = DATA.assign(day=DATA.day.dt.strftime(pattern))
    with pytest.raises(ValueError, match="'day' is text that looks like dates"):
        fit_formula("y ~ day", data)
    assert fit_formula("y ~ C(day)", data, sigma=1).posterior.mu.size == data.day.nunique()


def test_ranges_and_month_names_are_categories():
    for labels in (["18-25", "26-40", "41-65"], ["Jan", "Feb", "March"]):
        assert fit_formula("y ~ g", DATA.assign(g=labels * 8)).posterior.mu.size == 3


@pytest.mark.parametrize(
    "near_duplicates",
    [
        ("North", "north"),
        ("North", "North."),
        ("North", "**North**"),
        ("North", "<b>North</b>"),
        ("é", unicodedata.normalize("NFD", "é")),
        ("a b", "a\u00a0b"),
        ("a", "\ufeffa"),
        ("a b", "a  b"),
    ],
)
def test_near_duplicate_labels_raise_unless_declared(near_duplicates):
    labels = [near_duplicates[0]] * 3 + [near_duplicates[1]] + ["other"] * 2
    data = {"y": STORES.y, "g": labels}
    for build in (
        lambda: fit_formula("y ~ g", data),
        lambda: fit_formula("y ~ C(g)", data),
        lambda: br.NormalMeanModel(STORES.y, 1, groups=labels),
        lambda: br.NormalMeanModel([1], 1, groups=near_duplicates[:1]).update([2], groups=near_duplicates[1:]),
        lambda: br.NormalMeanModel([1], 1, groups=near_duplicates[:1]).update(
            [2], groups=pd.Categorical(near_duplicates[1:])
        ),
    ):
        with pytest.raises(ValueError, match="differ only in.*Categorical"):
            build()
    for model in (
        fit_formula("y ~ g", data | {"g": pd.Categorical(labels)}).update(data),
        fit_formula("y ~ g", pl.DataFrame(data, schema_overrides={"g": pl.Categorical})),
        fit_formula("y ~ C(g, levels=known)", data, context={"known": [*near_duplicates, "other"]}).update(data),
        br.NormalMeanModel(STORES.y, 1, groups=pd.Categorical(labels)).update(STORES.y, groups=labels),
    ):
        assert model.posterior.mu.size == 3


def test_baseline_is_invariant_to_unicode_form():
    for form in ("NFC", "NFD"):
        labels = [unicodedata.normalize(form, label) for label in ("Île", "Île", "Nord", "Nord")]
        assert fit_formula("y ~ g", {"y": LINE.y, "g": labels}).posterior.mu[0] == pytest.approx(7)


def test_formula_may_normalize_text():
    data = {"y": LINE.y, "g": ["North", "north ", "South", "SOUTH"]}
    assert fit_formula("y ~ C(g.str.strip().str.lower())", data).predictive({"g": "NORTH"}).mean() == pytest.approx(3)


@pytest.mark.parametrize("term", ["price", "np.log(price)", "center(price)", "I(price.abs())"])
def test_missing_column_error_suggests_remedy(term):
    with pytest.raises(ValueError, match="names 'price'.*'sales', 'Price'.*nearest is 'Price'"):
        fit_formula(f"sales ~ {term}", {"sales": [1, 2], "Price": [1, 2]})
    with pytest.raises(ValueError, match="'sales;price'.*sep=';'"):
        fit_formula(f"sales ~ {term}", pd.read_csv(io.StringIO("sales;price\n1;2\n3;4")))


def test_missing_column_is_not_resolved_to_function():
    with pytest.raises(ValueError, match="names 'scale'"):
        fit_formula("y ~ scale", LINE)


@pytest.mark.parametrize(
    "rows",
    [[{"x": 2}, {"x": 3}], pd.Series([2, 3], name="x"), LINE[1:3].to_records(), [LINE.iloc[1], LINE.iloc[2]]],
    ids=["dicts", "column", "records", "rows"],
)
def test_predictive_accepts_every_form_of_rows(rows):
    np.testing.assert_allclose(fit_formula("y ~ x", LINE).predictive(rows).mean(), [4, 6])


@pytest.mark.parametrize("rows", [[2.0, 3.0], [[2.0, 3.0]], np.array([2.0, 3, 4]), 2.0])
def test_predictive_raises_on_unnamed_numbers(rows):
    with pytest.raises(TypeError, match=r"by name.*\{'x': \[\.\.\.\]\}"):
        fit_formula("y ~ x", LINE).predictive(rows)


def test_predictive_accepts_design_row_along_coef():
    slope = fit_formula("y ~ x", LINE).predictive(xr.DataArray([0, 1], dims="coef"), mean_response=True)
    assert slope.mean() == pytest.approx(2)
    with pytest.raises(TypeError, match=r"update\(data\) on a model from a formula"):
        fit_formula("y ~ x", LINE).update([[2.0, 3.0]], [1.0])


@pytest.mark.parametrize("term", ["w", "I(w + 0 * x)", "center(w)", "first(w, x)", "I(w.abs())", "frame"])
def test_context_columns_are_matched_by_label(term):
    context = {"w": LINE.x, "frame": LINE[["x"]], "first": lambda w, x: np.asarray(w)}
    assert fit_formula(f"y ~ {term}", LINE[::-1], context=context).posterior.mu[1] == pytest.approx(2)


def test_closure_series_is_never_paired_by_position():
    with pytest.raises(ValueError, match="Series from outside.*context="):
        fit_formula("y ~ times_z(x)", DATA[::-1], context={"times_z": lambda x: x * DATA.z})
    context = {"times": lambda x, z: x * z, "w": DATA.z, "fresh": lambda x: pd.Series(x.to_numpy() ** 2)}
    actual = fit_formula("y ~ times(x, w) + fresh(x)", DATA[::-1], context=context).posterior.mu
    np.testing.assert_allclose(actual, solve_least_squares(DATA.x * DATA.z, DATA.x**2))


def test_predictive_requires_context_column():
    model = fit_formula("y ~ w", LINE, context={"w": LINE.x.to_numpy()})
    assert model.predictive({"w": 10}).mean() == pytest.approx(20)
    with pytest.raises(ValueError, match="names 'w'"):
        model.predictive(LINE)


def test_lookup_table_of_data_length_is_not_column():
    data = pd.DataFrame({"k": [3, 2, 1, 0], "y": LINE.y})[::-1]
    model = fit_formula("y ~ I(k.map(table))", data, context={"table": pd.Series([4.0, 3, 2, 1])})
    assert model.predictive({"k": 0}).mean() == pytest.approx(8)


def test_unused_dataset_variables_do_not_duplicate_rows():
    dataset = LINE.set_index("x").to_xarray().assign(unused=("other", [1, 2, 3]))
    assert_same_fit(fit_formula("y ~ x", dataset), fit_formula("y ~ x", LINE))


def test_dict_of_series_is_matched_by_label():
    assert_same_fit(fit_formula("y ~ x", {"y": LINE.y[::-1], "x": LINE.x.to_xarray()}), fit_formula("y ~ x", LINE))


@pytest.mark.parametrize(
    "term", ["C(k // 2)", "I(k.astype(str) + 'a')", "C(k % 2, levels=range(100_000))", "C(k % 99):C(k % 101)"]
)
def test_excess_levels_raise_before_matrix_is_built(term):
    with pytest.raises(ValueError, match="limit of 5,000"):
        fit_formula(f"y ~ {term}", {"y": np.zeros(200_000), "k": np.arange(200_000)})


@pytest.mark.parametrize(
    ("terms", "expanded"),
    [(". - z", "x"), (". - 1", "x + z - 1"), (".**2", "x * z"), ("(.):z", "x:z + z"), (".*z", "x * z")],
)
def test_dot_supports_every_operator(terms, expanded):
    data = DATA[["x", "z", "y"]]
    assert_same_fit(fit_formula(f"y ~ {terms}", data), fit_formula(f"y ~ {expanded}", data))


@pytest.mark.parametrize(
    "term",
    [
        "C(g, contr.sum, levels=g.unique())",
        "C(g, contr.helmert, levels=sorted(set(g)))",
        "C(g, contr.treatment(g.mode()[0]))",
        "C(g, contr.treatment(g.iloc[0]))",
    ],
)
def test_fit_fixes_option_computed_from_column(term):
    fit, later = pickle.loads(pickle.dumps(fit_formula(f"y ~ {term}", DATA))), ["c", "a", "c", "b"]
    np.testing.assert_allclose(fit.predictive({"g": later}).mean(), DATA.groupby("g").y.mean()[later])
    assert fit.predictive({"g": "c"}).mean() == pytest.approx(DATA.y[DATA.g == "c"].mean())
    assert_same_fit(fit_formula(f"y ~ {term}", DATA[:6]).update(DATA[:5:-1]), fit)


@pytest.mark.parametrize("term", ["I(table.loc[key])", "I(table[key])", "I(frame['z'][key])", "key.map(frame.z)"])
def test_lookup_keeps_order_if_keys_equal_row_numbers(term):
    data = DATA.assign(key=np.arange(24) * 7 % 24)[::-1]
    fit = fit_formula(f"y ~ {term}", data, context={"table": DATA.z, "frame": DATA})
    np.testing.assert_allclose(fit.posterior.mean(), solve_least_squares(DATA.z.to_numpy()[data.key], y=data.y))


@pytest.mark.parametrize("first_label", [0, 100])
@pytest.mark.parametrize(
    "term", ["frame['z']", "I(frame.z)", "I(frame[name])", "z_of(frame)", "columns['z']", "np.asarray(array)"]
)
def test_context_frame_is_matched_by_label(term, first_label):
    data = DATA.set_axis(DATA.index + first_label)
    context = {"frame": data, "columns": dict(data), "array": data.z.to_xarray(), "name": "z", "z_of": lambda t: t.z}
    fit = fit_formula(f"y ~ {term}", data[::-1], context=context)
    np.testing.assert_allclose(fit.posterior.mean(), solve_least_squares(DATA.z))
    with pytest.raises(ValueError, match=r"other rows|no such column"):
        fit.predictive(data)


def test_star_ratings_are_not_markup():
    fit = fit_formula("y ~ stars", DATA.assign(stars=["*", "**", "***"] * 8))
    assert fit.predictive({"stars": "***"}).mean() == pytest.approx(DATA.y[2::3].mean())


@pytest.mark.parametrize("near_duplicate", [0.1 + 0.2, float(np.float32(0.3))])
def test_labels_differing_by_rounding_raise_unless_declared(near_duplicate):
    data = DATA.assign(dose=[0.3, near_duplicate, 1.0] * 8)
    with pytest.raises(ValueError, match="only by rounding"):
        fit_formula("y ~ C(dose)", data)
    assert fit_formula("y ~ C(dose)", data.round({"dose": 6})).posterior.mean().size == 2
    assert fit_formula(f"y ~ C(dose, levels=[0.3, {near_duplicate!r}, 1])", data).posterior.mean().size == 3

    means = br.NormalMeanModel([1, 2], sigma=1, groups=[0.3, 1.0])
    with pytest.raises(ValueError, match="only by rounding"):
        means.update([3], groups=[near_duplicate])
    assert means.update([3], groups=np.round([near_duplicate], 6)).posterior.mean().sel(group=0.3) == pytest.approx(2)
    assert br.NormalMeanModel(data.y, groups=pd.Categorical(data.dose)).posterior.mean().size == 3


def test_close_floats_are_distinct_groups():
    seconds = 1.7e9 + np.array([0, 0.25, 0.5])
    assert br.NormalMeanModel([1, 2, 3], sigma=1, groups=seconds).posterior.mean().size == 3


@pytest.mark.parametrize("term", ["x:z", "I(x * z):g", "I(1 / (z - z)):C(g, contr.sum)"])
def test_non_finite_term_raises_without_runtime_warning(term):
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="must be finite"):
        fit_formula(f"y ~ {term}", DATA.assign(x=1e200, z=1e200))


def test_dropped_rows_warning_names_call_site():
    with pytest.warns(UserWarning, match="Dropped 1 of 4") as records:
        fit_formula("y ~ x", LINE.assign(x=[1, 2, 3, np.nan]), missing="drop")
    assert records[0].filename == __file__
