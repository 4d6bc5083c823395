"""Convergence warnings from divergences, rank-normalised R-hat and bulk ESS. PyMC omits them when nutpie samples."""

import numpy as np
from arviz_stats.base import array_stats

from bayesrule._types import Array
from bayesrule._warnings import warn_at_call_site

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
MIN_DRAWS_PER_CHAIN = 8
# Rank normalisation is slow, so it is applied only to this many of the worst elements by each moment-based criterion.
ELEMENTS_PER_CRITERION = 2


def diagnose_convergence(draws: Array, names: list[str], diverging: Array) -> dict[str, float]:
    """Warn of divergences, high R-hat and low ESS, and return the worst value of each.

    ``draws`` is (chain, draw, element), ``names`` has the name of each element, and ``diverging`` is (chain, draw).
    """
    chain_count, draw_count, _ = draws.shape
    diagnostics = {"divergences": float(diverging.sum())}
    problems = [f"{diverging.sum()} divergences"] if diverging.any() else []
    if draw_count < MIN_DRAWS_PER_CHAIN:
        problems.append("too few draws to measure R-hat or ESS")
    else:
        half_chains = draws[:, : draw_count // 2 * 2].reshape(2 * chain_count, draw_count // 2, -1)
        elements = _select_worst_elements(draws, half_chains)
        series = np.moveaxis(draws[..., elements], -1, 0)
        ess = array_stats.ess(series, method="bulk")
        r_hat = array_stats.rhat(series if chain_count > 1 else np.moveaxis(half_chains[..., elements], -1, 0))
        diagnostics |= {"min_ess_bulk": float(ess.min()), "max_r_hat": float(r_hat.max())}
        if not r_hat.max() <= MAX_R_HAT:
            problems.append(f"R-hat of {r_hat.max():.3f} for {names[elements[r_hat.argmax()]]}")
        if not ess.min() >= MIN_ESS_PER_CHAIN * chain_count:
            problems.append(f"a bulk ESS of only {ess.min():.0f} for {names[elements[ess.argmin()]]}")
    if problems:
        warn_at_call_site(f"Sampling had {', '.join(problems)}. Raise draws or tune, and run check().")
    return diagnostics


def _select_worst_elements(draws: Array, half_chains: Array) -> Array:
    """Return the elements whose half-chains differ most in mean or sd, or whose draws are most autocorrelated."""
    sds = half_chains.std(axis=1)
    criteria = (half_chains.mean(axis=1).std(axis=0), sds.std(axis=0), -np.diff(draws, axis=1).std(axis=(0, 1)))
    within_chain_sd = sds.mean(axis=0) + 1e-300
    return np.unique([np.argsort(criterion / within_chain_sd)[-ELEMENTS_PER_CRITERION:] for criterion in criteria])
