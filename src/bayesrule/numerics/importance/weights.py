"""Kish's (1965) effective sample size of weighted draws."""

import numpy as np

from bayesrule._types import Array


def count_effective_draws(weights: Array) -> Array:
    """Return the effective sample size along the last axis of ``weights``, which need not be normalised."""
    return weights.sum(axis=-1) ** 2 / np.square(weights).sum(axis=-1)
