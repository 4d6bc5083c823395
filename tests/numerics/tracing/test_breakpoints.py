"""Traced breakpoints and switching surfaces, against their closed forms."""

import numpy as np
import pytest

from bayesrule.numerics.tracing.boundaries import find_boundary_points
from bayesrule.numerics.tracing.breakpoints import find_traced_breakpoints, fit_parabola
from bayesrule.numerics.tracing.callbacks import vectorise_elementwise
from bayesrule.numerics.tracing.labelled import to_traced_data_array, unwrap_data_array

GRID = np.linspace(-4.1, 4.3, 9)[None]


def search_grid(function):
    return find_traced_breakpoints(lambda x, row: function(x), GRID, np.ones(1))


def assign_through_mask(x):
    values = 0 * x
    values[x > 1] = np.abs(x[x > 1] - 3)
    return values


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: 1.0 * ((x > 3) & (x < 3 + 1e-9)), [3, 3 + 1e-9]),
        (lambda x: np.abs(x**3 - 2), [0, 2 ** (1 / 3)]),
        (lambda x: np.maximum(x, 0.5 - x), [0.25]),
        (lambda x: np.clip(x, -1, 2), [-1, 2]),
        (lambda x: np.floor(x / 2), [-4, -2, 0, 2, 4]),
        (lambda x: x % 3, [-3, 0, 3]),
        (lambda x: np.round(x / 3), [-1.5, 1.5]),
        (lambda x: (x / 3 + 2).astype(int), [-3, 0, 3]),
        (lambda x: np.interp(x, [-1, 0.5], [0, 1]), [-1, 0.5]),
        (lambda x: 1 / (x - 0.7), [0.7]),
        (lambda x: np.stack([x, 0 * x + 1, 2 * x - 2]).max(axis=0), [1, 2]),
        (assign_through_mask, [1, 3]),
    ],
    ids=[
        *["window", "abs", "maximum", "clip", "floor", "remainder"],
        *["round", "astype", "interp", "pole", "reduction", "mask"],
    ],
)
def test_find_breakpoints_locates_each_operation(function, expected):
    search = search_grid(function)
    np.testing.assert_allclose(search.breakpoints.location, expected, rtol=0, atol=1e-11)  # a bracket is 3e-12 wide
    np.testing.assert_array_equal(search.values, function(GRID))
    assert not search.tape.is_untraceable


def test_find_breakpoints_locates_two_crossings_in_one_cell():
    locations = search_grid(lambda x: 1.0 * (np.cosh(x - 0.6) < np.cosh(0.01))).breakpoints.location
    np.testing.assert_allclose(locations, [0.59, 0.6, 0.61], atol=1e-10)  # the argument of cosh is zero at 0.6


def test_find_breakpoints_keeps_rows_separate():
    thresholds = np.array([-2.5, 1.25])
    search = find_traced_breakpoints(
        lambda x, row: 1.0 * (x > thresholds[row, None]), np.tile(GRID, (2, 1)), np.ones(2)
    )
    assert search.breakpoints.row.tolist() == [0, 1]
    assert ((search.breakpoints.below <= thresholds) & (thresholds <= search.breakpoints.above)).all()


def test_find_breakpoints_flags_cells_over_step_limit():
    search = search_grid(lambda x: np.floor(1e4 * x))
    assert search.exceeds_step_limit.all()
    assert len(search.breakpoints) == 0


def test_find_breakpoints_follows_branch_that_grid_misses():
    def function(x):
        return abs(x - 0.55) if 0.5 < x < 0.6 else 1.0

    vectorised = vectorise_elementwise(function, "function", (np.linspace(1, 2, 7)[:, None],))
    np.testing.assert_allclose(search_grid(vectorised).breakpoints.location, [0.5, 0.55, 0.6], atol=1e-11)


def test_find_breakpoints_traces_through_data_array():
    def function(x):
        values = to_traced_data_array(x.ravel(), "draw")
        return unwrap_data_array(values.where(values > 1.5, 0) + values.clip(max=-2)).reshape(x.shape)

    vectorised = vectorise_elementwise(function, "function", (np.linspace(1, 2, 7)[:, None],))
    np.testing.assert_allclose(search_grid(vectorised).breakpoints.location, [-2, 1.5], atol=1e-11)


@pytest.mark.parametrize(
    ("function", "is_nonsmooth", "is_singular", "is_untraceable"),
    [
        (lambda x: np.exp(x) / 2 + x**2, False, False, False),
        (np.abs, True, False, False),
        (lambda x: 1 / x, False, True, False),
        (lambda x: x**0.5, True, True, False),
        (lambda x: x + (np.asarray(x) > 0), False, False, True),
        (lambda x: np.arctan2(x, 1), False, False, True),
    ],
)
def test_tape_flags_describe_function(function, is_nonsmooth, is_singular, is_untraceable):
    tape = search_grid(function).tape
    assert (tape.is_nonsmooth, tape.is_singular, tape.is_untraceable) == (is_nonsmooth, is_singular, is_untraceable)


def test_fit_parabola_returns_vertex_and_second_derivative():
    x = np.array([[0.0, 1, 5]])
    np.testing.assert_allclose(fit_parabola(x, 3 * (x - 2) ** 2 + 1), [[2], [6]])


def test_find_boundary_points_projects_onto_each_threshold_in_turn():
    points = find_boundary_points(lambda x: (x[:1] + x[1:] > 10) & (x[:1] > 8), np.zeros(2))
    np.testing.assert_allclose(points, [[5, 5], [8, 5]], atol=1e-6)  # the relative step of the finite differences
