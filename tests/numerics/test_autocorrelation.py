"""Autocorrelation times and standard errors, against the closed forms of an AR(1) process."""

import numpy as np
import pytest

from bayesrule.numerics.autocorrelation import estimate_autocorrelation, estimate_mean_mcse
from reference_models.chains import simulate_autoregressive

SHAPE = (4, 20_000)


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_autocorrelation_time_matches_ar1(correlation):
    mixing = estimate_autocorrelation(simulate_autoregressive(np.random.default_rng(0), correlation, SHAPE)[None])
    relative_error = np.sqrt(2 / mixing.degrees_of_freedom.item())
    assert mixing.time.item() == pytest.approx((1 + correlation) / (1 - correlation), rel=4 * relative_error)


@pytest.mark.parametrize("copy_count", [1, 4], ids=["independent chains", "identical chains"])
def test_mcse_of_mean_matches_ar1(copy_count):
    chains = simulate_autoregressive(np.random.default_rng(0), 0.5, SHAPE)[: 4 // copy_count]
    expected = chains.std() * np.sqrt(3 / chains.size)
    mcse = estimate_mean_mcse(np.tile(chains, (copy_count, 1))[None])
    assert mcse.item() == pytest.approx(expected, rel=0.35)  # three standard errors for one chain of 128 blocks


def test_mcse_of_mean_is_zero_for_constant_series():
    assert estimate_mean_mcse(np.ones((1, 2, 50))).item() == 0
