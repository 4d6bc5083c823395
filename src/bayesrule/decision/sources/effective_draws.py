"""Adjust Monte Carlo errors for importance weights, and for the duplicate draws that resampling makes."""

from dataclasses import dataclass, replace

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule._warnings import warn_at_call_site
from bayesrule.decision.sources.sampling_error import ThinTailWarning
from bayesrule.inputs.draws.resampling import detect_resampling
from bayesrule.inputs.draws.weights import MIN_EFFECTIVE_DRAWS, Weights
from bayesrule.numerics.chunking import select_probe_indices
from bayesrule.numerics.importance.weights import count_effective_draws

# With fewer effective particles, two standard errors cover under 90% of runs.
MIN_EFFECTIVE_PARTICLES = 10


@dataclass(frozen=True, eq=False)
class EffectiveDraws:
    """``values`` are each (chain, draw, element), and ``weights`` are (chain, draw) with a mean of 1.

    ``error_factor`` multiplies every Monte Carlo error that is estimated from them.
    """

    values: dict[str, Array]
    weights: Array | None
    error_factor: float = 1.0


def reduce_to_effective_draws(values: dict[str, Array], weights: Weights | None) -> EffectiveDraws:
    """Merge the copies of each resampled particle into one draw with their total weight, and validate the ESS."""
    draws = EffectiveDraws(values, None if weights is None else weights.values)
    particle_indices = _find_particles(draws)
    if weights is None and particle_indices is None:
        return draws
    masses = np.ones(next(iter(values.values()))[..., 0].size) if weights is None else weights.values.ravel()
    effective_count = float(
        count_effective_draws(masses if particle_indices is None else np.bincount(particle_indices, masses))
    )
    _validate_effective_count(effective_count, len(masses), is_resampled=particle_indices is not None)
    if particle_indices is not None:
        logger.debug("Draws are treated as resampled: %d draws have an ESS of %.3g", len(masses), effective_count)
        draws = _merge_copies(draws, particle_indices, masses)
    # Bessel's correction, with the effective sample size.
    small_sample_factor = effective_count / (effective_count - 1)
    volume_factor = 1.0 if weights is None else weights.variance_inflation**0.5
    return replace(draws, error_factor=draws.error_factor * small_sample_factor * volume_factor)


def _find_particles(draws: EffectiveDraws) -> Array | None:
    """Return the index of each draw's particle, or None if no probed element shows resampling.

    Several elements are probed, since some may be discrete. The one with the fewest distinct values is used.
    """
    has_weight = slice(None) if draws.weights is None else draws.weights.ravel() > 0
    probes = (
        values[..., element].ravel()
        for values in draws.values.values()
        for element in select_probe_indices(values.shape[-1])
    )
    resampled = (probe for probe in probes if detect_resampling(probe[has_weight], draws.weights is not None))
    return min((np.unique_inverse(probe).inverse_indices for probe in resampled), key=np.max, default=None)


def _merge_copies(draws: EffectiveDraws, particle_indices: Array, masses: Array) -> EffectiveDraws:
    """Return one chain of particles in order of first occurrence, which keeps the autocorrelation of their source."""
    first_draws = np.unique(particle_indices, return_index=True)[1]
    particle_masses = np.bincount(particle_indices, masses)
    flat = {name: values.reshape(len(masses), -1) for name, values in draws.values.items()}
    if not all(np.array_equal(values, values[first_draws[particle_indices]]) for values in flat.values()):
        # Some elements were moved after resampling, so the draws cannot be merged. Their errors are inflated instead.
        run_indices = np.cumsum(np.append(False, particle_indices[1:] != particle_indices[:-1]))
        inflation = float(
            count_effective_draws(np.bincount(run_indices, masses)) / count_effective_draws(particle_masses)
        )
        return replace(draws, error_factor=inflation**0.5)
    order = np.argsort(first_draws)
    merged = {name: values[first_draws[order]][None] for name, values in flat.items()}
    return EffectiveDraws(merged, particle_masses[order][None] / particle_masses.mean())


def _validate_effective_count(effective_count: float, draw_count: int, is_resampled: bool) -> None:
    """Raise if no error can be estimated from ``effective_count`` draws, and warn if the estimate is unreliable."""
    if is_resampled and effective_count < MIN_EFFECTIVE_PARTICLES:
        raise ValueError(
            f"The {draw_count:,} draws are copies of a few values, as after resampling, and are worth "
            f"{effective_count:.2g} effective draws: too few to estimate an error, which needs "
            f"{MIN_EFFECTIVE_PARTICLES}. Use a proposal that is nearer the posterior, or more draws from it. If the "
            "posterior is discrete and has only these values, pass br.Discrete(values, counts / counts.sum()), from "
            "np.unique(draws, return_counts=True)."
        )
    if effective_count <= 1:
        raise ValueError("One draw has all the weight, which is not enough to estimate an error.")
    if effective_count < min(MIN_EFFECTIVE_DRAWS, draw_count / 2):
        cause = "Copies of a few draws dominate, as after resampling" if is_resampled else "A few weights dominate"
        warn_at_call_site(
            f"{cause}, so that {draw_count:,} draws are worth {effective_count:.3g}. The result and its mcse are "
            "unreliable. Use a proposal that is wider, or nearer the posterior.",
            ThinTailWarning,
        )
