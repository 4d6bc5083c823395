"""A result does not change with the container, the dtype, the order, the size of the batch or the chunks.

Sizes are small, so that the numbers of rows, groups, levels and coefficients often coincide.
"""

import functools
import itertools

import numpy as np
import pandas as pd
import polars as pl
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesrule as br

SEEDS = st.integers(0, 2**32 - 1)
SIZES = st.integers(1, 4)
# Different orders of the same well-conditioned double-precision sums.
TOLERANCES = {"rtol": 1e-8, "atol": 1e-10}
TABLES = st.sampled_from(
    [
        pd.DataFrame.copy,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"x": "int8", "k": "float32", "g": "category"}),
        lambda frame: frame.astype({"k": "category", "y": "float16"}),
        lambda frame: frame[frame.columns[::-1]].set_axis(["same"] * len(frame)),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("series"),
        lambda frame: frame.to_dict("records"),
        pd.DataFrame.to_xarray,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical, "x": pl.UInt8}).lazy(),
    ]
)
FORMULA = "y ~ I(x**2 / 99) + g * flag + C(k) + I(~flag & (x > 50))"


def generate_table(rng, count):
    """The first two rows hold every level."""
    columns = {"g": ["b", "a"], "k": [1, 0], "flag": [True, False]}
    frame = pd.DataFrame({name: [*levels, *rng.choice(levels, count)] for name, levels in columns.items()})
    return frame.assign(x=rng.integers(0, 120, count + 2), y=rng.integers(-9, 9, count + 2))


def build_design_matrix(frame):
    b = frame.g == "b"
    columns = [frame.x * 0 + 1, frame.x**2 / 99, b, frame.flag, b & frame.flag, frame.k, ~frame.flag & (frame.x > 50)]
    return np.column_stack(columns).astype(float)


def split_rows(rng, rows):
    ends = np.unique([0, len(rows), *rng.integers(0, len(rows) + 1, 2)])
    return [rows[start:stop] for start, stop in itertools.pairwise(ends)]


@given(SEEDS, st.integers(1, 9), TABLES, TABLES, TABLES)
def test_formula_fit_is_invariant_to_container_and_chunks(seed, count, first_form, later_form, new_form):
    rng = np.random.default_rng(seed)
    frame, new = generate_table(rng, count), generate_table(rng, 5)
    X = build_design_matrix(frame)
    cov = np.linalg.inv(X.T @ X + np.eye(7))
    model = br.LinearModel.from_formula(FORMULA, first_form(frame.iloc[rng.permutation(2)]), 1, br.Normal(0, 1))
    for chunk in split_rows(rng, frame[2:].sample(frac=1, random_state=rng)):
        if rng.random() < 0.5:
            model = model.update(later_form(chunk))
        else:
            model = br.LinearModel.from_formula(FORMULA, later_form(chunk), 1, model.posterior)
    for rows in split_rows(rng, new):
        actual = model.predictive(new_form(rows), mean_response=True)
        np.testing.assert_allclose(actual.mean(), build_design_matrix(rows) @ cov @ X.T @ frame.y, **TOLERANCES)
        np.testing.assert_allclose(
            actual.var(), np.diag(build_design_matrix(rows) @ cov @ build_design_matrix(rows).T), **TOLERANCES
        )


@given(SEEDS, SIZES, st.permutations([0, 1, 2]), st.permutations([0, 1, 2]))
def test_predictive_is_invariant_to_level_order(seed, repeats, first_order, later_order):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"k": [0, 1, 2] * repeats, "y": rng.normal(size=3 * repeats)})
    model = br.LinearModel.from_formula("y ~ k", frame.assign(k=pd.Categorical(frame.k, first_order)), 1)
    for later in (pd.Categorical([0, 1, 2], later_order), [0, 1, 2], [0.0, 1, 2]):
        np.testing.assert_allclose(model.predictive({"k": later}).mean(), frame.groupby("k").y.mean(), **TOLERANCES)


@given(
    SEEDS, SIZES, st.integers(0, 3), st.sampled_from([int, float, str]), st.sampled_from([list, pd.Series, pl.Series])
)
def test_grouped_means_are_invariant_to_label_type_and_chunks(seed, groups, extra, label, container):
    rng = np.random.default_rng(seed)
    codes = rng.permutation([*range(groups), *rng.integers(groups, size=extra)])
    rows = pd.DataFrame({"g": [label(group) for group in codes], "y": rng.normal(size=len(codes))})
    sigma = {label(group): 1.0 + group for group in rng.permutation(groups)}
    first, *rest = split_rows(rng, rows)
    model = functools.reduce(
        lambda model, chunk: model.update(container(chunk.y.tolist()), groups=container(chunk.g.tolist())),
        rest,
        br.NormalMeanModel(container(first.y.tolist()), sigma, groups=container(first.g.tolist())),
    )
    np.testing.assert_allclose(model.posterior.mean(), rows.groupby("g").y.mean(), **TOLERANCES)
    np.testing.assert_allclose(
        model.posterior.std(), (1 + np.arange(groups)) / np.sqrt(np.bincount(codes)), **TOLERANCES
    )


@given(SEEDS, SIZES, SIZES, st.sampled_from([int, str]), st.sampled_from([dict, pd.Series]))
def test_rates_are_invariant_to_label_order(seed, groups, quantiles, label, container):
    rng = np.random.default_rng(seed)
    successes, new_successes, alpha = rng.integers(1, 9, (3, groups))
    levels = np.sort(rng.random(quantiles))

    def shuffle_labels(values):
        return container({label(group): values[group] for group in rng.permutation(groups)})

    prior = {label(group): br.Beta(alpha[group], 1) for group in rng.permutation(groups)}
    posterior = (
        br.BetaBinomialModel(shuffle_labels(successes), shuffle_labels(successes + 5), prior)
        .update(shuffle_labels(new_successes), 10)
        .posterior
    )
    for group in range(groups):
        expected = stats.beta(alpha[group] + successes[group] + new_successes[group], 16 - new_successes[group])
        np.testing.assert_allclose(posterior.ppf(levels).sel(group=label(group)), expected.ppf(levels), **TOLERANCES)
        np.testing.assert_allclose(
            posterior.cdf(shuffle_labels(successes / 9)).sel(group=label(group)),
            expected.cdf(successes[group] / 9),
            **TOLERANCES,
        )


@given(SEEDS, SIZES, SIZES, SIZES)
def test_linear_model_is_invariant_to_row_and_column_order(seed, count, width, predicted):
    rng = np.random.default_rng(seed)
    X, new = (pd.DataFrame(rng.normal(size=(rows, width))) for rows in (count, predicted))
    y, sigma = pd.Series(rng.normal(size=count)), pd.Series(rng.uniform(1, 2, count))
    scaled = X.to_numpy() / sigma.to_numpy()[:, None]
    expected = np.linalg.solve(scaled.T @ scaled + np.eye(width), scaled.T @ (y / sigma))

    def shuffle_labels(data):
        data = data.sample(frac=1, random_state=rng)
        return data.sample(frac=1, axis=1, random_state=rng) if data.ndim > 1 else data

    model = br.LinearModel(shuffle_labels(X), shuffle_labels(y), shuffle_labels(sigma), br.Normal(0, 1))
    actual = model.predictive(shuffle_labels(new), mean_response=True).mean().sortby("obs")
    np.testing.assert_allclose(actual, new @ expected, **TOLERANCES)
