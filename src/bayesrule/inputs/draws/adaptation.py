"""Detect Stan's saved warm-up draws from their step sizes. Its CSV files mark the end of warm-up only in a comment."""

import numpy as np
import pandas as pd

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.inputs.draws.names import STEP_SIZE

# An adapted step size occurs in at least this many draws of a chain, and in this fraction of as many as the most
# frequent one. Files that were joined without chain numbers repeat their first warm-up values, once per file.
MIN_ADAPTED_DRAWS, MIN_ADAPTED_FRACTION = 10, 0.05


def mask_adaptation_draws(step_sizes: Array, chain_indices: Array) -> Array:
    """Return a mask of the warm-up draws. Both arguments are vectors with an entry for each draw, in any order.

    Stan changes the step size at each warm-up iteration and then fixes it, so a rare step size marks warm-up.
    """
    is_warm_up = np.zeros(len(step_sizes), dtype=bool)
    for chain in np.unique(chain_indices):
        in_chain = chain_indices == chain
        codes, distinct = pd.factorize(step_sizes[in_chain], use_na_sentinel=False)
        counts = np.bincount(codes)
        is_joined_short_runs = counts.min() == counts.max() > 1 and len(distinct) < MIN_ADAPTED_DRAWS
        if len(distinct) == 1 or is_joined_short_runs:
            continue
        if counts.max() < MIN_ADAPTED_DRAWS:
            raise ValueError(
                f"{STEP_SIZE} varies throughout a chain, so it does not show where warm-up ends. That happens with "
                f"stepsize_jitter, or if only warm-up was saved. Drop any warm-up draws, and then drop {STEP_SIZE!r}."
            )
        is_warm_up[in_chain] = counts[codes] < max(MIN_ADAPTED_DRAWS, MIN_ADAPTED_FRACTION * counts.max())
    logger.debug("%s marks %d of %d draws as warm-up", STEP_SIZE, is_warm_up.sum(), len(is_warm_up))
    return is_warm_up
