"""Monte Carlo standard errors of means, and the Pareto diagnostic for heavy tails.

Arrays are (series, chain, draw). ``is_replicated`` says that the chains are independent sets of scrambled Sobol points,
whose error is estimated from the spread of their means. Otherwise the error allows for autocorrelation.
"""

import warnings

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule._warnings import warn_at_call_site
from bayesrule.decision.errors import UNDEFINED_LOSS_MESSAGE, raise_if_any
from bayesrule.numerics.autocorrelation import estimate_mean_mcse

# Above this shape, a Pareto tail has no variance.
MAX_PARETO_SHAPE = 0.5
# A second Pareto fit gets this many of the largest draws, and uses the top fifth of them.
FAR_TAIL_DRAWS = 200
# That fit is noisy, so it is used only if its shape is under this.
LIGHT_TAIL_SHAPE = 0.25


class ThinTailWarning(UserWarning):
    """A few draws in the tail dominate an average, so it and its error are unreliable."""


def compute_standard_error(series: Array, is_replicated: bool) -> Array:
    """Return the Monte Carlo standard error of the mean of each series."""
    if is_replicated:
        return series.mean(axis=2).std(axis=1, ddof=1) / np.sqrt(series.shape[1])
    return estimate_mean_mcse(series)


def count_independent_blocks(series: Array, is_replicated: bool) -> int:
    """Return a number of consecutive blocks of draws that are nearly independent in every series."""
    if is_replicated:
        return series.shape[1]
    error, sd = estimate_mean_mcse(series), series.std(axis=(1, 2))
    effective_count = np.min((sd[error > 0] / error[error > 0]) ** 2, initial=series[0].size)
    return int(min(np.clip(effective_count / 8, 8, 64), series[0].size))


def compute_small_sample_factor(replicate_count: int) -> float:
    """Return the Student t factor with which two standard errors from ``replicate_count`` values cover 95%."""
    return float(special.stdtrit(replicate_count - 1, special.ndtr(2)) / 2)


def warn_if_tail_dominates(series: Array) -> bool:
    """Warn if a few draws dominate the mean of any row of ``series`` (series, draw), and return whether they do.

    The Pareto fit is costly, so it is applied only to the five rows in which one draw has most of the variance.
    """
    draw_count = series.shape[1]
    max_fraction = max(0.1, 30 / draw_count)
    centred = series - series.mean(axis=1, keepdims=True)
    with np.errstate(over="ignore", invalid="ignore"):  # the squares of huge losses, and 0 / 0 in a constant row
        fraction = np.maximum(centred.max(axis=1), -centred.min(axis=1)) ** 2 / np.vecdot(centred, centred)
    has_overflowed = np.isfinite(series).all(axis=1) & np.isnan(fraction) & centred.any(axis=1)
    suspects = np.flatnonzero((fraction > max_fraction) | has_overflowed)
    for row in suspects[np.argsort(-fraction[suspects])][:5]:
        deviations = np.abs(centred[row])
        is_sparse = (deviations > np.sort(deviations)[-int(3 * draw_count**0.5)]).sum() < 10
        shape = np.inf if is_sparse else _fit_pareto_shape(deviations)
        if not shape <= MAX_PARETO_SHAPE or deviations.max() > max_fraction * deviations.sum():
            warn_at_call_site(
                f"A few draws in the tail carry the average loss (Pareto k = {shape:.2f}): the tail is too thinly "
                "sampled to trust the result or its mcse. Use the exact posterior, or many more draws.",
                ThinTailWarning,
            )
            return True
    return False


def _fit_pareto_shape(deviations: Array) -> float:
    """Return the shape k of a generalised Pareto distribution fitted to the right tail of ``deviations``.

    A kink in the loss can resemble a heavy tail, so a fit to the far tail is preferred if it shows a light one.
    """
    from arviz_stats.base import array_stats

    # Ties, as among counts, would make the fit fail. Tied values are spread evenly down to the next distinct value.
    distinct, counts = np.unique(deviations, return_counts=True)
    ordered = np.interp(np.arange(1, len(deviations) + 1), np.cumsum(counts), distinct)
    with warnings.catch_warnings(action="ignore"):
        shape, far_shape = (
            array_stats.pareto_khat(values[None], r_eff=1.0, tail="right")
            for values in (ordered, ordered[-FAR_TAIL_DRAWS:])
        )
    return float(far_shape if far_shape < LIGHT_TAIL_SHAPE else shape)


@np.errstate(invalid="ignore")  # losses may be infinite
def estimate_mean(losses: Array, is_replicated: bool, weights: Array | None = None) -> tuple[Array, Array]:
    """Return the mean of each series of ``losses`` and its standard error, which is 0 for an infinite mean."""
    raise_if_any(np.isnan(losses), UNDEFINED_LOSS_MESSAGE)
    mean = (losses if weights is None else losses * weights).mean(axis=(1, 2))
    deviations = np.where(np.isfinite(mean)[:, None, None], losses - mean[:, None, None], 0.0)
    deviations = deviations if weights is None else deviations * weights
    warn_if_tail_dominates(deviations.reshape(len(deviations), -1))
    error = compute_standard_error(deviations, is_replicated)
    if is_replicated:
        # Antithetic Sobol sets agree exactly on a linear loss. The error is at least the effect of one more draw.
        error = np.maximum(error, np.abs(deviations).max(axis=(1, 2)) / deviations[0].size)
    return mean, np.where(is_constant(mean, error), 0.0, error)


def is_constant(mean: Array, error: Array) -> Array:
    """Return whether ``mean`` is finite and its ``error`` is within rounding, as when all its draws are equal."""
    return np.isfinite(mean) & (error <= np.spacing(np.abs(mean)))


def compute_error_floor(means: Array, draw_count: int) -> float:
    """Return the error to report for a mean of equal draws: the largest of ``means``, or 1, over ``draw_count``.

    This is the effect of one more draw that differs by that amount. It does not bound a loss that was never sampled.
    """
    return float(np.abs(means[np.isfinite(means)]).max(initial=0) or 1.0) / draw_count


def apply_error_floor(means: Array, errors: Array, draw_count: int) -> Array:
    """Return ``errors``, with the error floor for any of ``means`` whose draws were all equal."""
    return np.where(is_constant(means, errors), compute_error_floor(means, draw_count), errors)


def defer_warnings() -> warnings.catch_warnings[list[warnings.WarningMessage]]:
    """Return a context that records warnings instead of showing them, for a result that may be replaced."""
    return warnings.catch_warnings(record=True, action="always", category=ThinTailWarning)


def reissue_warnings(deferred: list[warnings.WarningMessage]) -> None:
    """Issue the warnings that ``defer_warnings`` recorded."""
    for warning in deferred:
        warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
