"""Each choice of method is logged at DEBUG level, with its reason."""

import logging

import numpy as np
import pytest

import bayesrule as br
from bayesrule.experiments import Binomial, Linear, NormalMean

SQUARED, COIN, UNIT, PLANE = br.losses.Squared(), Binomial(3), NormalMean(1), Linear(np.eye(2), 1)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: br.risk(br.rules.mle(COIN), COIN, SQUARED, 0.5), "risk: exact sum, because"),
        (lambda: br.bayes_risk(br.rules.mle(UNIT), UNIT, SQUARED, br.Normal(0, 1)), "bayes_risk: quadrature, because"),
        (lambda: br.risk(br.rules.mle(PLANE), PLANE, SQUARED, [0, 0], random_seed=0), "the statistic is a vector"),
        (lambda: br.bayes_rule(COIN, br.Beta(1, 1), SQUARED), "bayes_rule: a lookup table, because"),
        (lambda: br.minimax(COIN, br.losses.Absolute()), "minimax: an equaliser rule, because"),
        (lambda: br.admissibility(br.rules.mle(UNIT), UNIT, SQUARED), "admissibility: admissible. In one or two"),
    ],
    ids=["sum", "quadrature", "simulation", "bayes_rule", "minimax", "admissibility"],
)
def test_method_is_logged_with_reason(call, expected, caplog):
    with caplog.at_level(logging.DEBUG, "bayesrule"):
        call()
    assert expected in caplog.text
