"""The regions of a function of a vector, against inequalities written out by hand."""

import numpy as np
import pytest

from bayesrule.numerics.tracing.regions import SwitchProxy, SwitchTape

POINT = np.array([1.5, -2.0])
DRAW_COUNT = 211


def trace_through_proxy(function):
    tape = SwitchTape(draw_count=DRAW_COUNT)
    function(SwitchProxy(tape.trace_array(POINT), tape))
    return tape


@pytest.mark.parametrize(
    ("function", "arguments", "low", "high"),
    [
        (lambda a: a.sum() > 1, [-1.5], [-np.inf], [0]),
        (lambda a: np.ones(2).dot(a) < 1, [1.5], [0], [np.inf]),
        (np.abs, [1.5, -2], [0, -np.inf], [np.inf, 0]),
        (lambda a: a.max(), [3.5], [0], [np.inf]),
        (lambda a: np.floor(a[0]), [1.5], [1], [2]),
        (lambda a: a[1] == -2, [0], [0], [0]),
        (lambda a: np.linalg.norm(a - POINT), [0, 0], [0, 0], [0, 0]),
    ],
    ids=["comparison", "object array", "abs", "max", "floor", "equality", "norm"],
)
def test_region_bounds_each_switch(function, arguments, low, high):
    tape = trace_through_proxy(function)
    region = tape.build_region()
    np.testing.assert_array_equal([tape.concatenate_arguments(), region.low, region.high], [arguments, low, high])
    assert not region.is_untraceable


def test_fixed_region_extends_function_past_its_threshold():
    def function(a):
        return np.abs(a).sum() + 10 * (a[0] > 1)

    tape = SwitchTape(draw_count=DRAW_COUNT, fixed_states=trace_through_proxy(function).build_region().states)
    assert float(function(tape.trace_array([-3.0, 4.0]))) == -3 - 4 + 10


@pytest.mark.parametrize("function", [lambda a: float(a[0]), lambda a: a.argmax(), lambda a: np.asarray(a, float)])
def test_region_is_untraceable_after_conversion(function):
    assert trace_through_proxy(function).build_region().is_untraceable
