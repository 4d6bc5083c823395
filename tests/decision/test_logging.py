"""The DEBUG log says which method each estimate and decision used."""

import logging

import numpy as np
import pytest

import bayesrule as br
from reference_models.losses import compute_pinball_loss

NORMAL = br.Normal(0, 1)
DRAWS = np.random.default_rng(0).normal(size=(1, 1000))
CALLS = {
    "Bayes action by formula": lambda: br.bayes_estimate(NORMAL, br.losses.Squared()),
    "Bayes action by quadrature: no formula": lambda: br.bayes_estimate(NORMAL, compute_pinball_loss),
    "Bayes action by summation": lambda: br.bayes_estimate(br.Discrete([0, 1, 2]), compute_pinball_loss),
    "Expected loss by draws": lambda: br.bayes_estimate(DRAWS, compute_pinball_loss),
    "Expected loss by simulation": lambda: br.bayes_estimate(
        NORMAL, compute_pinball_loss, method="draws", random_seed=0
    ),
    "Smoothing 1 of 1 elements": lambda: br.bayes_estimate(DRAWS, br.losses.ZeroOne(0.4)),
    "Decision by quadrature": lambda: br.decide(NORMAL, compute_pinball_loss, [0, 1]),
    "Decision by draws": lambda: br.decide(DRAWS, compute_pinball_loss, [0, 1]),
}


@pytest.mark.parametrize("message", CALLS)
def test_debug_log_names_method(message, caplog):
    with caplog.at_level(logging.DEBUG, logger="bayesrule"):
        CALLS[message]()
    assert message in caplog.text
