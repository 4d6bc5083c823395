"""Recognise a nested sampling run (Skilling 2006) from its weights, and estimate the spread of its log prior volume.

Each weight is a likelihood times an estimated prior volume. The error of those volumes is not visible in the draws.
"""

import numpy as np

from bayesrule._types import Array

MIN_RUN_LENGTH = 100
# In a nested sampler's output order, the weights have at least this lag-1 autocorrelation.
MIN_AUTOCORRELATION = 0.98
# Averaged over this many blocks, they have one peak, and perhaps a second at the final live points. So their total
# variation is below this multiple of their maximum.
BLOCK_COUNT, MAX_TOTAL_VARIATION = 32, 4.5
# Unless the data are weak, the first block is below this fraction of the highest.
MAX_FIRST_BLOCK_FRACTION = 0.2
# Where the likelihood is flat, the log weight falls by 1 / (live points) per draw. This quantile finds such a step.
SHRINKAGE_QUANTILE = 0.02
# With weak data many steps are like that: the step at this quantile is within this relative tolerance of it.
WEAK_DATA_QUANTILE, WEAK_DATA_TOLERANCE = 0.15, 0.2
# Weights that only increase, such as those that discount a warm-up, are not a nested run. A run that continues well
# past its peak has a log volume with at least this sd, since the likelihood never decreases.
MIN_LOG_VOLUME_SD = 0.5
# In a shorter run the likelihood increases by random steps. Their median change, times the run's length, exceeds this.
MIN_ROUGHNESS = 0.5


def estimate_log_volume_sd(weights: Array) -> float | None:
    """Return the posterior sd of the log prior volume, or None if the vector ``weights`` is not from a nested run."""
    weights = weights[weights > 0]
    if len(weights) < MIN_RUN_LENGTH:
        return None
    block_means = np.array([block.mean() for block in np.array_split(weights, BLOCK_COUNT)])
    total_variation = np.abs(np.diff(block_means, prepend=0, append=0)).sum()
    with np.errstate(invalid="ignore"):  # equal weights have no correlation
        autocorrelation = np.corrcoef(weights[:-1], weights[1:])[0, 1]
    if not (autocorrelation > MIN_AUTOCORRELATION and total_variation < MAX_TOTAL_VARIATION * block_means.max()):
        return None

    log_steps = np.diff(np.log(weights))
    shrinkage, common_decrease = -np.quantile(log_steps, [SHRINKAGE_QUANTILE, WEAK_DATA_QUANTILE])
    starts_low = block_means[0] < MAX_FIRST_BLOCK_FRACTION * block_means.max()
    has_weak_data = log_steps.max() > 0 and common_decrease > (1 - WEAK_DATA_TOLERANCE) * shrinkage > 0
    if not (starts_low or has_weak_data):
        return None
    iteration_sd = np.sqrt(np.cov(np.arange(len(weights)), aweights=weights, ddof=0))
    log_volume_sd = float(iteration_sd * max(shrinkage, 0))
    roughness = np.median(np.abs(np.diff(log_steps))) * len(weights)
    return log_volume_sd if log_volume_sd > MIN_LOG_VOLUME_SD or roughness > MIN_ROUGHNESS else None
