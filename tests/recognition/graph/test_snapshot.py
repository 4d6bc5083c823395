"""The result of ``from_pymc`` does not depend on names, dtypes, row order, random draws or later mutation."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytensor.graph import Constant, ancestors
from scipy import sparse, stats

import bayesrule as br

# Eighths, which every float type holds exactly.
x = np.array([-9, -3, 1, 4, 11, 14]) / 8
y = np.array([-7, 2, 5, 13, 19, 27]) / 8
X = np.c_[np.ones(6), x]
COV = np.linalg.inv(np.eye(2) + X.T @ X)
MEAN = COV @ X.T @ y
EVIDENCE = stats.multivariate_normal(None, np.eye(6) + X @ X.T).logpdf(y)
ROUNDING = 1e-12  # far below the 1e-7 that one step in float32 would cost


def assert_regression_posterior(model, name="b"):
    np.testing.assert_allclose(model.marginal(name).mean(), MEAN, rtol=ROUNDING)
    np.testing.assert_allclose(model.marginal(name).cov(), COV, rtol=ROUNDING)


UNUSUAL_NAMES = [
    "1|g",
    "poly(x, 2)",
    "float64",
    "f4",
    "chain",
    "draw",
    "draw_",
    "a::b",
    "sample",
    "b_dim_0",
    "lp",
    "é [0]",
]
NAMES = st.sampled_from(UNUSUAL_NAMES) | st.text(st.characters(codec="utf-8", exclude_characters="/:"), min_size=1)


@settings(max_examples=12)
@given(st.lists(NAMES, min_size=3, max_size=3, unique=True))
@example(["1|g", "poly(x, 2)", "float64"])
@example(["draw", "draw_", "chain"])
@example(["chain", "draw", "a::b"])
@example(["b", "b_dim_0", "mu"])
def test_from_pymc_is_invariant_to_variable_names(names):
    coefficients, total, data = names
    with pm.Model() as pm_model:
        b = pm.Normal(coefficients, shape=2)
        pm.Deterministic(total, b.sum())
        pm.Normal(data, X @ b, observed=y)
    model = br.from_pymc(pm_model)
    assert_regression_posterior(model, coefficients)
    assert model.marginal(total).mean() == pytest.approx(MEAN.sum(), rel=ROUNDING)
    assert len(model.summary()) == 3
    draws = model.exact_draws(random_seed=0)
    first, second = draws.data_vars.values()
    np.testing.assert_allclose(first.values.sum(axis=-1), second)
    assert br.check(draws, model, false_alarm=1e-5)


@pytest.mark.filterwarnings("ignore:Sampling had")
@pytest.mark.parametrize(
    ("dim", "labels"),
    [
        ("kg/m2", ["a", "b"]),
        ("float64", ["a", "a"]),
        ("a::b", pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])),
        ("sample", pd.date_range("2020", periods=2)),
    ],
)
def test_from_pymc_accepts_unusual_dims_and_labels(dim, labels):
    with pm.Model(coords={dim: labels}) as pm_model:
        b = pm.Normal("b", dims=dim)
        pm.Deterministic("products", pt.outer(b, b), dims=(dim, dim))
        pm.Normal("y", X @ b, observed=y)
    model = br.from_pymc(pm_model)
    np.testing.assert_allclose(model.summary()["mean"], MEAN, rtol=ROUNDING)
    trace = model.sample(random_seed=0, progressbar=False)
    _, _, rows, columns = trace["posterior"]["products"].dims
    assert list(trace["posterior"].indexes[rows]) == list(trace["posterior"].indexes[columns]) == list(labels)
    assert br.check(trace, model, false_alarm=1e-5)


def multiply_through_diagonal(design, b):
    return design @ (pt.diag(b) @ np.ones(2, design.dtype))


MEANS = [
    lambda design, b: pt.as_tensor(design) @ b,
    lambda design, b: (pm.Data("X", design) * b / 3).sum(axis=1) * 3,
    lambda design, b: pt.einsum("ij,j->i", design, b),
    lambda design, b: pt.dot(design, pt.stack([b[0], b[1]])).astype("float32"),
    multiply_through_diagonal,
]
FLOATS = st.sampled_from(["float32", "float64"])


@given(
    FLOATS,
    FLOATS,
    st.sampled_from(["float16", "float32", "float64"]),
    st.sampled_from(MEANS),
    st.permutations(range(6)),
)
def test_from_pymc_is_invariant_to_float_types_and_row_order(floatX, variable_dtype, data_dtype, mean, order):
    with pytensor.config.change_flags(floatX=floatX):
        with pm.Model() as pm_model:
            b = pm.Normal("b", shape=2, dtype=variable_dtype)
            pm.Normal("y", mean(X[order].astype(data_dtype), b), observed=y[order].astype(data_dtype))
        model = br.from_pymc(pm_model)
        assert pytensor.config.floatX == floatX
    assert_regression_posterior(model)
    assert model.log_evidence == pytest.approx(EVIDENCE, rel=1e-7)  # PyMC may hold pi as a float32
    assert model.to_pymc()["b"].dtype == variable_dtype


def test_from_pymc_solves_each_family_in_single_precision():
    with pytensor.config.change_flags(floatX="float32"), pm.Model(coords={"row": range(6)}) as pm_model:
        pm.Bernoulli("flips", pm.Uniform("p", 0, 1), observed=[1, 1, 0])
        sigma = pm.Deterministic("sigma", pt.sqrt(pm.InverseGamma("v", 3, 2)))
        b = pm.MvNormal("b", np.zeros(2), chol=sigma * np.eye(2, dtype="float32"))
        pm.Normal("y", X.astype("float32") @ b, sigma, observed=y)
        pm.Deterministic("growth", pt.exp(b))
        pmd.Normal("w", pmd.Normal("m", dims="row"), 1, observed=pmd.as_xtensor(y, dims=("row",)))
    model = br.from_pymc(pm_model)
    variance = stats.invgamma(6, scale=2 + y @ (y - X @ MEAN) / 2)
    expected = {"p": 3 / 5, "b": MEAN, "v": variance.mean(), "m": y / 2}
    for name, mean in expected.items():
        np.testing.assert_allclose(model.marginal(name).mean(), mean, rtol=ROUNDING)
    assert model.marginal("sigma").ppf(0.3) == pytest.approx(np.sqrt(variance.ppf(0.3)), rel=1e-9)
    draws = model.exact_draws(random_seed=0)
    np.testing.assert_allclose(draws["growth"].values, np.exp(draws["b"].values), rtol=ROUNDING)


def test_from_pymc_bins_data_in_model_precision():
    with pm.Model() as pm_model:
        bins = pt.floor(pt.as_tensor(np.float32([0.7])) * np.float32(10)).astype(int)  # 7, but 6 in float64
        pm.Normal("y", pm.Normal("b", shape=8)[bins], observed=[2.0])
    np.testing.assert_allclose(br.from_pymc(pm_model).marginal("b").mean(), np.eye(8)[7])


def test_from_pymc_raises_for_dtype_that_transform_promotes():
    with pm.Model() as pm_model:
        pm.Bernoulli("k", pm.Uniform("p", 0, 1, dtype="float32"), observed=[1, 0])
    with pytest.raises(TypeError, match="'p' is float32.*Leave out its dtype"):
        br.from_pymc(pm_model)


def test_from_pymc_accepts_variables_of_length_zero():
    with pm.Model(coords={"control": []}) as pm_model:
        controls = pm.Normal("controls", dims="control")
        unused_scales, b = pm.HalfNormal("scales", shape=0), pm.Normal("b", shape=2)
        pm.Deterministic("nothing", b[:0])
        pm.Normal("y", X @ b + np.zeros((6, 0)) @ (controls * unused_scales), observed=y)
        pm.MvNormal("not_yet_seen", b, np.eye(2), observed=np.zeros((0, 2)))
    model = br.from_pymc(pm_model)
    assert_regression_posterior(model)
    assert model.log_evidence == pytest.approx(EVIDENCE, rel=ROUNDING)
    draws = model.exact_draws(random_seed=0)
    assert draws["controls"].shape == draws["nothing"].shape == (4, 1000, 0)
    assert br.check(draws, model, false_alarm=1e-5)


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("resized", [["X"], ["data"], ["offset"], ["X", "offset"]])
@pytest.mark.parametrize("labelled", [False, True])
def test_from_pymc_raises_until_all_data_lengths_match(rows, resized, labelled):
    values, dims = {"X": X, "offset": np.zeros(6), "data": y}, ("row", "column") if labelled else None
    with pm.Model(coords={"row": range(6), "column": range(2)}) as pm_model:
        mean = pm.Data("X", X, dims=dims) @ pm.Normal("b", shape=2) + pm.Data("offset", values["offset"])
        pm.Normal("y", mean, observed=pm.Data("data", y), dims=dims and "row")
        pm.set_data({name: values[name][:rows] for name in resized}, coords={"row": range(rows)})
        with pytest.raises(ValueError, match=r"in 'y' are inconsistent.*'X' has shape.*pm.set_data"):
            br.from_pymc(pm_model)
        pm.set_data({name: array[:rows] for name, array in values.items()}, coords={"row": range(rows)})
    expected = np.linalg.solve(np.eye(2) + X[:rows].T @ X[:rows], X[:rows].T @ y[:rows])
    np.testing.assert_allclose(br.from_pymc(pm_model).marginal("b").mean(), expected, rtol=ROUNDING)


@pytest.mark.parametrize("coords", [range(6), None])
def test_from_pymc_raises_if_variable_and_dimension_lengths_differ(coords):
    with pm.Model() as pm_model:
        pm_model.add_coord("row", coords, length=6)
        pm.Normal("y", pm.Normal("b"), observed=y, dims="row")
    pm_model.set_dim("row", 4, coords and range(4))
    with pytest.raises(ValueError, match="'y' has 6 elements along 'row', but that dimension has length 4"):
        br.from_pymc(pm_model)


def test_from_pymc_raises_for_fractional_count():
    with pm.Model() as pm_model:
        pm.Binomial("k", 10, pm.Beta("p", 1, 1), observed=pm.Data("count", 2.5))
    with pytest.raises(ValueError, match="'k' must be integers"):
        br.from_pymc(pm_model)


@pytest.mark.filterwarnings("ignore:total_size not provided")
@pytest.mark.parametrize(
    "declare",
    [
        lambda a: pm.Normal("new", a, observed=pm.Minibatch(y, batch_size=3)),
        lambda a: pm.Normal("new", a, observed=y[:3], total_size=6),
        lambda a: pm.Normal("new", a * pm.Minibatch(x, batch_size=6), observed=y),
        lambda a: pm.Deterministic("new", a + pm.Normal.dist()),
        lambda a: pm.Deterministic("new", pm.Normal.dist()),
        lambda a: pm.Beta("new", pm.Exponential.dist(1), 1),
        lambda a: pm.Normal("new", shape=(pm.Poisson.dist(3) + 1,)),
    ],
)
def test_from_pymc_raises_for_unnamed_random_draw(declare):
    with pm.Model() as pm_model:
        declare(pm.Normal("a"))
    with pytest.raises(br.NotConjugateError, match=r"'new'.*(Minibatch|total_size)"):
        br.from_pymc(pm_model)


def test_from_pymc_accepts_named_random_draw():
    with pm.Model() as pm_model:
        a = pm.Normal("a")
        pm.Deterministic("new", a + pm.Normal("noise"))
        pm.Normal("y", a, observed=y)
    assert br.from_pymc(pm_model).marginal("new").var() == pytest.approx(1 + 1 / 7)


def iterate_arrays(pm_model):
    """Yield each float array in the graph of a model, without copying it."""
    for leaf in ancestors([*pm_model.named_vars.values(), *pm_model.rvs_to_values.values()]):
        if isinstance(leaf, Constant | pytensor.compile.SharedVariable):
            array = leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)
            array = array.data if sparse.issparse(array) else array
            if isinstance(array, np.ndarray) and array.ndim and array.dtype == float:
                yield array


def compute_posterior_means(pm_model):
    return br.from_pymc(pm_model).summary()["mean"][: len(MEAN)]


@pytest.mark.parametrize(
    "multiply",
    [
        lambda b: pt.as_tensor(X.copy()) @ b,
        lambda b: pm.Data("X", X) @ b,
        lambda b: pytensor.shared(X) @ b,
        lambda b: pytensor.sparse.dot(pytensor.shared(sparse.csr_matrix(X)), b),
        lambda b: pytensor.sparse.dot(pytensor.sparse.as_sparse_variable(sparse.csr_matrix(X)), b),
    ],
    ids=["array", "pm.Data", "shared", "sparse shared", "sparse"],
)
def test_from_pymc_shares_no_array_with_model(multiply):
    with pm.Model() as pm_model:
        pm.Normal("y", pm.Deterministic("mu", multiply(pm.Normal("b", shape=2))), observed=y.copy())
    model = br.from_pymc(pm_model)
    for array in iterate_arrays(model.to_pymc()):
        array += 1
    np.testing.assert_allclose(compute_posterior_means(pm_model), MEAN, rtol=ROUNDING)
    for array in iterate_arrays(pm_model):
        array += 1
    assert not np.allclose(compute_posterior_means(pm_model), MEAN)
    for equivalent in (model, br.from_pymc(model.to_pymc()), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(equivalent.marginal("mu").mean(), X @ MEAN, rtol=ROUNDING)
        draws = equivalent.exact_draws(10)
        np.testing.assert_allclose(draws["mu"], draws["b"].values @ X.T)


@pytest.mark.parametrize(
    "model",
    [
        br.BetaBinomialModel([2, 3], 10, br.Beta([1.5, 2], 3)),
        br.NormalMeanModel(y, sigma=1 + x**2, groups=[0, 1] * 3, prior=br.Normal([0.5, 1], [2.5, 3])),
        br.LinearModel(X, y, sigma=1 + x**2, prior=br.MvNormal([0.5, 1], COV)),
    ],
    ids=["rates", "means", "line"],
)
def test_to_pymc_of_constructor_returns_copy(model):
    for array in iterate_arrays(model.to_pymc()):
        array += 1
    np.testing.assert_allclose(compute_posterior_means(model.to_pymc()), model.summary()["mean"], rtol=ROUNDING)


def test_exact_draws_raises_after_array_in_scan_changes():
    decay = np.array([0.517, 0.25])
    with pm.Model() as pm_model:
        b = pm.Normal("b", shape=2)
        pm.Deterministic("path", pytensor.scan(lambda last: last * decay, None, b, n_steps=2, return_updates=False))
    model = br.from_pymc(pm_model)
    draws = model.exact_draws(10)
    np.testing.assert_allclose(draws["path"].values[:, :, -1], draws["b"].values * decay**2)
    decay += 1
    with pytest.raises(ValueError, match="has changed since from_pymc"):
        model.exact_draws(10)
    draws = br.from_pymc(pm_model).exact_draws(10)
    np.testing.assert_allclose(draws["path"].values[:, :, -1], draws["b"].values * decay**2)


def test_from_pymc_accepts_results_of_do_and_observe():
    with pm.Model() as pm_model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x)
    observed_model = pm.observe(pm_model, {"y": y})
    np.testing.assert_allclose(compute_posterior_means(observed_model)[["a", "b"]], MEAN, rtol=ROUNDING)
    intervened, conditioned = (
        br.from_pymc(pm.do(observed_model, {"a": 1.0})),
        br.from_pymc(pm.observe(observed_model, {"a": 1.0})),
    )
    for model in (intervened, conditioned):
        assert model.marginal("b").mean() == pytest.approx(x @ (y - 1) / (1 + x @ x))
    assert conditioned.log_evidence - intervened.log_evidence == pytest.approx(stats.norm.logpdf(1))


@pytest.mark.parametrize("tidy", [False, True])
def test_check_accepts_frame_with_names_that_resemble_elements(tidy):
    with pm.Model() as model:
        first, second = pm.Normal("C(g)[T.b]", 5, 1), pm.Normal("lag.1", -5, 1)
        pm.Normal("y", first + second, 1, observed=[0.0, 1.0])
    exact = br.from_pymc(model)
    frame = exact.exact_draws(random_seed=1).to_dataframe()
    assert br.check(frame.melt(ignore_index=False) if tidy else frame, exact).verdict == "pass"
