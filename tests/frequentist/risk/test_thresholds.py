"""Exact risks resolve the thresholds of rules and losses. The expected values come from SciPy's distributions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate
from scipy.stats import norm

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean
from bayesrule.numerics.quadrature.interpolation import Interpolant

SQUARED, UNIT = losses.Squared(), NormalMean(1)


@pytest.mark.parametrize("count", [1, 20, 600])
def test_risk_resolves_narrow_loss_for_any_theta_count(count):
    wide = NormalMean(100)
    result = br.risk(rules.mle(wide), wide, losses.ZeroOne(0.5), np.linspace(-50, 70, count))
    np.testing.assert_allclose(result.value, 2 * norm.sf(0.005), rtol=1e-9)


@settings(max_examples=15)
@given(st.floats(-6, 6), st.floats(1e-5, 1), st.booleans())
def test_risk_resolves_narrow_window_in_rule(low, width, with_if):
    def apply_rule(x):
        if with_if:
            return 1e4 if low < x < low + width else 0
        return 1e4 * ((x > low) & (x < low + width))

    probability = integrate.quad(norm.pdf, low, low + width)[0]
    assert br.risk(apply_rule, UNIT, SQUARED, 0).value == pytest.approx(1e8 * probability, rel=1e-6)


@pytest.mark.parametrize("pair", [lambda *ends: ends, lambda *ends: np.array(ends), lambda *ends: np.stack(ends, -1)])
def test_risk_resolves_narrow_window_in_interval_rule(pair):
    def apply_rule(x):
        return pair(0 * x - 1, 1 + 1e4 * (abs(x - 0.7) < 1e-4))

    expected = 2 + 1e4 * (norm.cdf(0.7001) - norm.cdf(0.6999))
    assert br.risk(apply_rule, UNIT, losses.IntervalScore(0.9), 0).value == pytest.approx(expected, rel=1e-6)


def test_risk_of_discontinuous_bayes_rule():
    def compute_loss(t, a):
        return np.where(a > 0.5, 1.0 * (t < 0), 3.0 * (t > 0))

    # The posterior is Normal(x / 2, sqrt(1 / 2)), and the action is low if P(theta > 0) is under 1 / 4.
    expected = 3 * norm(0.5).cdf(2**0.5 * norm.ppf(0.25))
    rule = br.bayes_rule(UNIT, br.Normal(0, 1), compute_loss)
    assert br.risk(rule, UNIT, compute_loss, 0.5).value == pytest.approx(expected, rel=1e-6)


def test_bayes_action_equals_atom_exactly():
    prior, zero_one = br.Discrete([0.1, 2.3]), losses.ZeroOne(0)
    result = br.bayes_risk(br.bayes_rule(UNIT, prior, zero_one), UNIT, zero_one, prior)
    assert result.value == pytest.approx(norm.sf(1.1), rel=1e-6)


def test_interpolant_resolves_jumps_and_kink():
    x = np.random.default_rng(0).uniform(-3, 3, 5000)
    np.testing.assert_array_equal(Interpolant(lambda x: np.floor(40 * x), 4, 1e-8)(x), np.floor(40 * x))
    near_kink = 0.5 + np.linspace(-1e-3, 1e-3, 5001)
    assert Interpolant(lambda x: np.minimum(x, 0.5), 4, 1e-8)(near_kink).max() == 0.5


@pytest.mark.parametrize("convert", [np.asanyarray, lambda x: np.asarray(x, float)], ids=["traced", "untraceable"])
@pytest.mark.parametrize("sd", [1e3, 3e4])
def test_bayes_risk_resolves_distant_perturbation_under_wide_prior(sd, convert):
    def apply_rule(x):
        offset = convert(x) - 7.1 - sd / 5
        return convert(x) + 30 * offset * np.exp(-(offset**2) / 2)

    # The prior is flat over the perturbation. The posterior mean is within 1e-3 of x there, and the odd term drops out.
    excess = 900 * np.sqrt(np.pi) / 2 * norm(0, sd).pdf(7.1 + sd / 5)
    assert br.bayes_risk(apply_rule, UNIT, SQUARED, br.Normal(0, sd)).value - 1 == pytest.approx(excess, rel=1e-4)


def test_bayes_risk_resolves_threshold_under_very_wide_prior():
    prior, density = br.Normal(0, 1e6), norm(0, 1e6).pdf(500)
    window = br.bayes_risk(lambda x: 500 if abs(x - 500) < 2 else x, UNIT, SQUARED, prior)
    assert window.value - 1 == pytest.approx(16 / 3 * density, rel=1e-3)  # the tolerance of 1e-10, in 2e-6
    constant = br.bayes_risk(rules.linear(0, 500), UNIT, losses.ZeroOne(1), prior)
    assert 1 - constant.value == pytest.approx(2 * density, rel=1e-3)


def test_loss_parameters_are_matched_to_coefficients_by_label():
    design = Linear(pd.DataFrame(np.diag([1.0, 2.0]), columns=["a", "b"]), 1)
    loss, errors, under = losses.Asymmetric({"b": 9, "a": 3}, 1), np.array([1, 0.5]), np.array([3, 9])
    result = br.risk(rules.mle(design), design, loss, [0, 0], random_seed=0)
    assert abs(result.value - (under + 1) @ errors * norm.pdf(0)) < 4 * result.mcse
    np.testing.assert_allclose(br.bayes_rule(design, br.Flat(), loss)([0, 0]), errors * norm.ppf(under / (under + 1)))
    atoms = br.Discrete([[-1, -1], [1, 1]])
    uneven = losses.Asymmetric({"b": 9, "a": 1 / 9}, 1)
    np.testing.assert_array_equal(br.bayes_rule(design, atoms, uneven)([0, 0]), [-1, 1])
    window = losses.ZeroOne({"b": 1, "a": 3})
    assert br.minimax(design, window).upper == pytest.approx(2 * norm.sf([3, 2]).sum())
    with pytest.raises(ValueError, match="labels"):
        br.risk(rules.mle(design), design, losses.Huber({"a": 1, "c": 2}), [0, 0])
    with pytest.raises(ValueError, match="one number"):
        br.risk(rules.mle(Binomial(3)), Binomial(3), loss, 0.5)
