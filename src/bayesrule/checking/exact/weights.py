"""Detect degenerate importance weights, by Kish's effective sample size and the Pareto k diagnostic."""

import warnings

import numpy as np

from bayesrule._types import Array
from bayesrule.inputs.draws.weights import MIN_EFFECTIVE_DRAWS, Weights

# Weights whose tail has a larger Pareto shape have no finite variance (Vehtari and others 2024).
MAX_PARETO_SHAPE = 0.5
# Weights that keep this fraction of the effective sample size are acceptable whatever their tail.
SAFE_EFFICIENCY = 0.8
# Weights within this relative distance of the largest are tied with it.
TIE_TOLERANCE = 1e-6


def describe_dominant_weights(weights: Weights) -> str | None:
    """Return a finding if a few weights dominate, so that no Monte Carlo error can be estimated."""
    effective_draws, draw_count = weights.effective_draws, weights.values.size
    if effective_draws >= SAFE_EFFICIENCY * draw_count:
        return None
    if effective_draws >= MIN_EFFECTIVE_DRAWS and not _has_heavy_tail(weights.values):
        return None
    return (
        f"A few weights dominate: the largest has {weights.values.max() / draw_count:.1%} of the total, and the "
        f"{draw_count:,} draws have an effective sample size of at most {effective_draws:,.0f}. Use a proposal that is "
        "wider, or nearer the posterior."
    )


def _has_heavy_tail(weights: Array) -> bool:
    from arviz_stats.base import array_stats

    # The Pareto fit uses the largest 3 * sqrt(n) weights. If a third of those are tied, the weights are bounded.
    if np.count_nonzero(weights > (1 - TIE_TOLERANCE) * weights.max()) >= np.sqrt(weights.size):
        return False
    with warnings.catch_warnings(action="ignore"):
        return bool(array_stats.pareto_khat(weights.reshape(1, -1), r_eff=1.0, tail="right") > MAX_PARETO_SHAPE)
