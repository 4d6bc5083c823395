"""Detect multimodal marginal posteriors whose modes the chains seldom move between."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.draws import Chains

# A mode counts if this many independent draws are expected in it. They all miss it with probability exp(-10).
MIN_EXPECTED_DRAWS = 10
# The density is averaged over cells of this width in normal scores.
CELL_WIDTH = 0.1
# A cell is a gap if its density is under this fraction of the highest density on each side of it.
GAP_DENSITY_RATIO = 0.1
# The weights of two modes are estimated from the crossings between them. That takes this many crossings or, for a
# minor mode, this fraction of its expected number of draws.
MIN_CROSSINGS, MIN_CROSSING_FRACTION = 20, 0.2


def describe_uncrossed_gaps(x: Array, marginals: Marginals, chains: Chains, names: Sequence[str]) -> list[str]:
    """Return a finding for each element that has a gap between modes which the chains cross too seldom.

    ``x`` is (draw, element), with the chains concatenated. ``marginals`` and ``names`` are those of its elements.
    """
    max_score = -special.ndtri(min(MIN_EXPECTED_DRAWS / len(x), 0.5))
    if not marginals.may_be_multimodal or max_score < 2 * CELL_WIDTH:
        return []
    scores = np.arange(-max_score - CELL_WIDTH, max_score + 2 * CELL_WIDTH, CELL_WIDTH)
    edges, levels = marginals.from_normal(scores[:, None]), special.ndtr(scores)
    with np.errstate(divide="ignore"):
        density = np.diff(levels)[:, None] / np.diff(edges, axis=0)
    lower_peak_density = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    chain_indices = chains.compute_chain_indices()
    findings: dict[int, str] = {}
    for cell, element in np.argwhere(density < GAP_DENSITY_RATIO * lower_peak_density):
        low, high = edges[cell : cell + 2, element]
        is_outside = (x[:, element] <= low) | (x[:, element] >= high)
        is_above, chain = x[is_outside, element] >= high, chain_indices[is_outside]
        crossing_count = int(np.sum((is_above[1:] != is_above[:-1]) & (chain[1:] == chain[:-1])))
        minor_mass = min(levels[cell], 1 - levels[cell + 1])
        if crossing_count < min(MIN_CROSSINGS, MIN_CROSSING_FRACTION * minor_mass * len(x)):
            crossings = f"cross it only {crossing_count} times" if crossing_count else "never cross it"
            findings.setdefault(
                element,
                f"{names[element]} has separate modes, with a gap between {low:.3g} and {high:.3g}, and the chains "
                f"{crossings}, so they cannot estimate the weights of the modes. Use the model's own sample(), or a "
                "sampler for multimodal targets, such as SMC.",
            )
    return list(findings.values())
