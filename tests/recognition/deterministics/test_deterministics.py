"""A Deterministic has the value that its graph gives it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import bayesrule as br
from bayesrule.recognition.graph import batched, structure

y = np.array([1.0, 4.0, 7.0])


def solve_with_deterministic(function):
    """The posterior of a is Normal(y / 2, sqrt(1 / 2))."""
    with pm.Model() as pm_model:
        a = pm.Normal("a", shape=3)
        pm.Normal("y", a, observed=y)
        pm.Deterministic("d", function(a))
    return br.from_pymc(pm_model)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 2), min_size=3, max_size=3), st.sampled_from([0, 1e12]))
@example([0, 0, 1], 0)
def test_assignment_keeps_last_value_of_repeated_index(index, offset):
    used, matrix = sorted(set(index)), np.zeros((3, 3))
    matrix[index] = np.eye(3)
    marginal = solve_with_deterministic(lambda a: pt.zeros(3)[index].set(a)[used] / 3 + offset).marginal("d")
    np.testing.assert_allclose(marginal.mean(), matrix[used] @ y / 6 + offset, rtol=1e-14)
    np.testing.assert_allclose(marginal.var(), 1 / 18, rtol=1e-14)


def test_assignment_in_mean_keeps_last_value_of_repeated_index():
    with pm.Model() as pm_model:
        pm.Normal("y", pt.zeros(2)[[0, 0, 1]].set(pm.Normal("a", shape=3)), observed=y[:2])
    np.testing.assert_allclose(br.from_pymc(pm_model).marginal("a").mean(), [0, 0.5, 2])


def test_linear_map_is_discarded_if_graph_differs(monkeypatch):
    monkeypatch.setitem(structure.LINEAR_INPUTS, "Tanh", None)
    model = solve_with_deterministic(lambda a: a - pt.tanh(2 * a))
    with pytest.raises(ValueError, match="no exact marginal"):
        model.marginal("d")
    draws = model.exact_draws(10)
    np.testing.assert_allclose(draws["d"].values, draws["a"].values - np.tanh(2 * draws["a"].values))


def test_power_form_is_discarded_if_graph_differs(monkeypatch):
    monkeypatch.setattr(structure, "POWER_OPS", structure.POWER_OPS | {"Minimum"})
    with pm.Model() as pm_model:
        sigma = pt.sqrt(pm.InverseGamma("v", 3, 2))
        pm.Deterministic("twice", 2 * sigma)
        pm.Deterministic("capped", pt.minimum(sigma, 1e4))  # like sigma itself, except where the posterior lies
        pm.Normal("y", 0, sigma, observed=1e6 * y)
    model = br.from_pymc(pm_model)
    assert list(model.summary().index) == ["v", "twice"]
    assert (model.exact_draws(10, random_seed=0)["capped"] == 1e4).all()


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda a: a[a > 1].sum(), lambda a: a[a > 1].sum()),
        (lambda a: pytensor.ifelse(a[0] > 0.5, a[1], -a[2]), lambda a: a[1] if a[0] > 0.5 else -a[2]),
        (lambda a: pt.linalg.solve(pt.diag(a - 1), y), lambda a: y / (a - 1)),
        (lambda a: a[pt.argsort(-a)], lambda a: np.sort(a)[::-1]),
        (lambda a: pt.zeros(2)[[0, 0, 1]].set(a**2), lambda a: a[1:] ** 2),
        (lambda a: (pm.modelcontext(None)["y"] - a) ** 2, lambda a: (y - a) ** 2),
        (lambda a: pm.modelcontext(None)["y"].mean(), lambda a: y.mean()),
    ],
    ids=["mask", "ifelse", "solve", "sort", "assignment", "residuals", "data alone"],
)
def test_exact_draws_of_deterministic_match_numpy(function, reference):
    draws = solve_with_deterministic(function).exact_draws(20, chains=1, random_seed=0)
    np.testing.assert_allclose(draws["d"].values[0], [reference(a) for a in draws["a"].values[0]])


def test_residuals_have_an_exact_marginal():
    np.testing.assert_allclose(
        solve_with_deterministic(lambda a: pm.modelcontext(None)["y"] - a).marginal("d").mean(), y / 2
    )


def test_batched_graph_is_discarded_if_it_permutes_draws(monkeypatch):
    vectorize = batched.vectorize_graph
    monkeypatch.setattr(
        batched, "vectorize_graph", lambda *arguments: [output[::-1] for output in vectorize(*arguments)]
    )
    draws = solve_with_deterministic(pt.exp).exact_draws(20)
    np.testing.assert_allclose(draws["d"].values, np.exp(draws["a"].values))


def test_exact_draws_error_suggests_where_for_variable_length():
    with pytest.raises(ValueError, match="'d' has shape.*pm.math.where"):
        solve_with_deterministic(lambda a: a[a > 1]).exact_draws(random_seed=0)
    assert solve_with_deterministic(lambda a: pm.math.where(a > 1, a, 0)).exact_draws()["d"].shape == (4, 1000, 3)


@pytest.mark.parametrize("slope", [1e-100, 1e100])
def test_linear_map_keeps_slope_of_extreme_magnitude(slope):
    marginal = solve_with_deterministic(lambda a: 1 + slope * a).marginal("d")
    np.testing.assert_allclose(marginal.std(), slope * np.sqrt(1 / 2), rtol=1e-14)
