"""Vectorised callbacks, against plain Python loops."""

import logging
import math

import numpy as np
import pytest
from scipy import stats

from bayesrule.numerics.tracing.callbacks import vectorise_elementwise
from bayesrule.numerics.tracing.independence import validate_draw_independence
from bayesrule.numerics.tracing.row_independence import vectorise_rowwise

EXAMPLE_COLUMN = np.linspace(0.5, 2, 7)[:, None]
POINTS = np.linspace(-3, 3, 60).reshape(5, 12)
ROWS = np.random.default_rng(0).normal(size=(500, 4))


class CallCounter:
    def __init__(self, function):
        self.function = function
        self.call_count = 0

    def __call__(self, x):
        self.call_count += 1
        return self.function(x)


@pytest.mark.parametrize(
    "function",
    [
        np.tanh,
        math.erf,
        lambda x: x if x > 1 else -2 * x,
        lambda x: max([x, 1 - x, 0.7]),
        lambda x: (x > 0) + (x > 1),
        lambda x: [3, 1, 2][int(abs(x)) % 3],
        lambda x: (x[..., None] > np.arange(3)).sum(axis=-1),
        lambda x: x - np.mean(x),
    ],
    ids=["ufunc", "math", "if", "list", "booleans", "index", "new axis", "reduction"],
)
def test_vectorise_elementwise_matches_loop(function):
    expected = np.reshape([function(x) for x in POINTS.flat], POINTS.shape)
    np.testing.assert_allclose(
        vectorise_elementwise(function, "function", (EXAMPLE_COLUMN,))(POINTS), expected, rtol=1e-15
    )


def test_vectorise_elementwise_calls_once_per_branch():
    counter = CallCounter(lambda x: x if x > 1 else -x)
    vectorised = vectorise_elementwise(counter, "function", (EXAMPLE_COLUMN,))
    counter.call_count = 0
    vectorised(np.linspace(-3, 3, 10_000))
    assert counter.call_count < 10


def test_vectorise_elementwise_logs_method(caplog):
    with caplog.at_level(logging.DEBUG, logger="bayesrule"):
        vectorise_elementwise(lambda x: x if x > 1 else -x, "The loss", (EXAMPLE_COLUMN,))
    assert "The loss is evaluated by call_per_branch" in caplog.text
    assert "accepts arrays: False" in caplog.text


def test_vectorise_elementwise_returns_nan_for_domain_error():
    vectorised = vectorise_elementwise(math.log, "function", (EXAMPLE_COLUMN,))
    np.testing.assert_array_equal(vectorised(np.array([-1.0, 1.0])), [np.nan, 0])


@pytest.mark.parametrize("function", [lambda x: x - x.mean(), lambda x: x + (x.sum() > 500)])
def test_vectorise_elementwise_with_hint_raises_on_dependence(function):
    with pytest.raises(ValueError, match="not elementwise.*The hint"):
        vectorise_elementwise(function, "function", (EXAMPLE_COLUMN,), "The hint.")


@pytest.mark.parametrize(
    "function",
    [
        lambda y: y.mean(axis=-1),
        lambda y: np.sort(y)[..., 1:3],
        lambda y: y.mean(),
        lambda y: y + (y.max() > 3),
        lambda y: y + (np.asarray(y).max(axis=0) < -1),
    ],
    ids=["axis", "sort", "no axis", "rare condition", "untraceable"],
)
def test_vectorise_rowwise_matches_loop(function):
    vectorised = vectorise_rowwise(function, "function", ROWS[:7])
    np.testing.assert_allclose(vectorised(ROWS), [function(row) for row in ROWS], rtol=1e-12)


def test_vectorise_rowwise_batches_function_that_passes_last_axis_to_scipy():
    calls = []

    def subtract_iqr(y):
        calls.append(y.shape)
        return y - stats.iqr(y, axis=-1, keepdims=True)

    values = vectorise_rowwise(subtract_iqr, "function", ROWS[:7])(ROWS)
    np.testing.assert_allclose(values, ROWS - np.ptp(np.quantile(ROWS, [0.25, 0.75], axis=1), axis=0)[:, None])
    assert len(calls) < 30


@pytest.mark.parametrize("draw_count", [5, 500])
@pytest.mark.parametrize("function", [lambda t: t - t.mean(), lambda t: t / t.max(), lambda t: t.cumsum(axis=0)])
def test_validate_draw_independence_raises_on_dependence(function, draw_count):
    draws = ROWS[:draw_count]
    with pytest.raises(ValueError, match="mixes draws"):
        validate_draw_independence("function", function(draws), lambda index: function(draws[index]))


@pytest.mark.parametrize("function", [lambda t: t.max(axis=1), np.random.default_rng(0).normal], ids=["row", "random"])
def test_validate_draw_independence_accepts(function):
    validate_draw_independence("function", function(ROWS), lambda index: function(ROWS[index]))
