"""Elementwise losses as plain functions, whose Bayes actions are known."""

import numpy as np


def compute_pinball_loss(theta, action):
    """The Bayes action is the 0.9 quantile."""
    return np.where(theta > action, 9 * (theta - action), action - theta)


def compute_squared_loss(theta, action):
    """The Bayes action is the mean."""
    return (theta - action) ** 2
