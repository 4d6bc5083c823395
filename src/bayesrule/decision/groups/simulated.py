"""Monte Carlo comparison of groups from joint draws, with the standard error of every estimate."""

from typing import NamedTuple

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.groups.options import ComparisonOptions
from bayesrule.decision.sources import sampling_error
from bayesrule.decision.sources.source import Sample
from bayesrule.numerics.importance.weights import count_effective_draws

# The slope of the quantile function is measured over this many standard errors of the level on each side.
WINDOW_STANDARD_ERRORS = 2.0
# The error of a quantile cannot be estimated with fewer effective draws than this beyond it.
MIN_TAIL_DRAWS = 10


class Estimate(NamedTuple):
    value: Array
    mcse: Array


def estimate_columns(draws: Array, sample: Sample, options: ComparisonOptions, has_lift: bool) -> dict[str, Estimate]:
    """Return the columns of the comparison table by name, from ``draws`` (group, chain, draw)."""
    gains = options.sign * draws
    regrets = gains.max(axis=0) - gains
    is_best = gains == gains.max(axis=0)
    regret = _estimate_mean(regrets, sample)
    # The leader's regret comes from the few draws that it loses, so its error allows for one more such draw.
    regret_error = np.hypot(regret.mcse, np.median(regrets.std(axis=(1, 2))) / sample.draw_count)
    columns = {
        "mean": Estimate(*sampling_error.estimate_mean(draws, sample.is_replicated, sample.weights)),
        "prob_best": _estimate_probability(is_best / is_best.sum(axis=0), sample),
        "expected_regret": Estimate(
            regret.value, sampling_error.apply_error_floor(regret.value, regret_error, sample.draw_count)
        ),
    }
    if options.baseline is None:
        return columns

    differences = options.subtract_baseline(draws)
    baseline_columns = {
        "prob_beats_baseline": _estimate_probability(options.sign * differences > 0, sample),
        "difference": _estimate_mean(differences, sample),
        "difference_lower": _estimate_quantile(differences, options.tail, sample),
        "difference_upper": _estimate_quantile(differences, 1 - options.tail, sample),
    }
    if has_lift:
        lifts = differences / draws[options.baseline]
        levels = {"lift": 0.5, "lift_lower": options.tail, "lift_upper": 1 - options.tail}
        baseline_columns |= {name: _estimate_quantile(lifts, level, sample) for name, level in levels.items()}
    for name, estimate in baseline_columns.items():
        value = options.insert_baseline(estimate.value, np.nan if name == "prob_beats_baseline" else 0.0)
        columns[name] = Estimate(value, options.insert_baseline(estimate.mcse))
    return columns


def _estimate_mean(series: Array, sample: Sample) -> Estimate:
    # Only the draws themselves are checked for poorly sampled tails. A rare win would be a false alarm.
    with sampling_error.defer_warnings():
        return Estimate(*sampling_error.estimate_mean(series, sample.is_replicated, sample.weights))


def _estimate_probability(indicators: Array, sample: Sample) -> Estimate:
    """Return the mean of ``indicators``. Its error is at least that of one draw, even if all the draws agree."""
    mean = _estimate_mean(indicators.astype(float), sample)
    return Estimate(np.minimum(mean.value, 1.0), np.maximum(mean.mcse, 1 / sample.draw_count))


def _estimate_quantile(series: Array, level: float, sample: Sample) -> Estimate:
    """Return a quantile. Its error is that of the empirical CDF there, times the slope of the quantile function."""
    weights = None if sample.weights is None else sample.weights.ravel()
    effective_draws = sample.draw_count if weights is None else count_effective_draws(weights)
    window = WINDOW_STANDARD_ERRORS * np.sqrt(level * (1 - level) / effective_draws)
    levels = np.clip([level - window, level, level + window], 0, 1)
    pooled = series.reshape(len(series), -1)
    below, quantile, above = np.quantile(pooled, levels, axis=1, weights=weights, method="inverted_cdf")
    cdf_error = _estimate_probability(series <= quantile[:, None, None], sample).mcse
    tail = min(level, 1 - level)
    is_resolved = (tail * effective_draws >= MIN_TAIL_DRAWS) & (WINDOW_STANDARD_ERRORS * cdf_error < tail)
    return Estimate(quantile, np.where(is_resolved, cdf_error * (above - below) / np.ptp(levels), np.inf))
