"""Small problems with known answers, and helpers that several test modules use."""

from pathlib import Path

import numpy as np
from scipy import stats

import bayesrule as br

PROJECT_ROOT = Path(__file__).parents[1]
X = np.c_[np.ones(4), [-1, 0, 1, 2]]
Y = np.array([0.0, 1, 3, 4])
# The posterior mean and covariance of RIDGE_MODEL.
RIDGE_MEAN = np.array([34, 39]) / 31
RIDGE_COV = np.array([[7, -2], [-2, 5]]) / 31

BINOMIAL_MODEL = br.BetaBinomialModel(2, 10)
NORMAL_MODEL = br.NormalMeanModel([1, 2, 3, 6], sigma=2, prior=br.Normal(0, 2))
RIDGE_MODEL = br.LinearModel(X, Y, sigma=1, prior=br.MvNormal(np.zeros(2), np.eye(2)))

# 14 successes of 30 under 0.8 Beta(11, 32) + 0.2 Beta(1, 1), which become Beta(25, 48) and Beta(15, 17).
_ROBUST_JOINT = [0.8, 0.2] * stats.betabinom.pmf(14, 30, [11, 1], [32, 1])
ROBUST_WEIGHTS = _ROBUST_JOINT / _ROBUST_JOINT.sum()
ROBUST_LOG_EVIDENCE = np.log(_ROBUST_JOINT.sum())
ROBUST_MEAN = ROBUST_WEIGHTS @ [25 / 73, 15 / 32]


def wrap_as_function(loss):
    """Return a built-in loss as a plain function, so that its closed-form Bayes action is not used."""
    return lambda theta, action: loss(theta, action)


def get_plotted_medians(ax):
    """Return the medians of the draws from a plot of intervals."""
    return next(line.get_xdata() for line in ax.lines if line.get_label() == "draws")
