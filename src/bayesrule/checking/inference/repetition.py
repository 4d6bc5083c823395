"""Detect chains that duplicate each other or themselves, by hashing their draws and correlating their steps."""

import numpy as np

from bayesrule._types import Array
from bayesrule.checking.inference.effective_size import separate_walkers
from bayesrule.distributions.marginals import MAX_NORMAL_SCORE
from bayesrule.inputs.draws import Chains
from bayesrule.numerics.chunking import select_probe_indices

MAX_CORRELATED_CHAINS = 64
# Large odd multipliers, which hash the elements of a draw, and the two draws of a transition, into one key.
DRAW_HASH_MULTIPLIER, TRANSITION_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
# Chains are copies if they have at least this many transitions, and under this fraction of those are distinct.
MIN_TRANSITIONS, MIN_DISTINCT_FRACTION = 20, 0.85
# Two chains share a seed if their steps have this correlation. A few large steps can agree by chance, so the
# correlation must also be this many standard errors.
MIN_COUPLED_CORRELATION, MIN_COUPLED_Z_SCORE = 0.5, 7
# An event whose expected count in the whole run is under this is not attributed to chance.
NEGLIGIBLE_PROBABILITY = 1e-9


def detect_copies(z: Array, chains: Chains, walker_count: int) -> tuple[bool, float]:
    """Return whether the chains are copies, and the factor by which repeated draws inflate the variance of a mean.

    ``z`` holds float32 normal scores (element, chain, draw). Each chain interleaves ``walker_count`` walkers.
    """
    probes = z[select_probe_indices(len(z))]
    has_walkers = walker_count > 1 and not _is_periodic(probes, walker_count)
    is_copied, inflation = _measure_repeats(separate_walkers(probes, walker_count) if has_walkers else probes)
    if chains.is_ragged and not is_copied:
        # Chains of unequal lengths are concatenated. Align them at the steps that all of them have.
        steps = chains.compute_iteration_indices()
        indices = np.full((len(chains.lengths), steps.max() + 1), -1)
        indices[chains.compute_chain_indices(), steps] = np.arange(len(steps))
        aligned = probes[:, 0, indices[:, (indices >= 0).all(axis=0)]]
        is_copied = aligned.size > 0 and _measure_repeats(aligned)[0]
    return is_copied, inflation


def _measure_repeats(probes: Array) -> tuple[bool, float]:
    """Return whether ``probes`` (element, chain, draw) has duplicate transitions, and the variance inflation."""
    keys = np.zeros(probes.shape[1:], dtype=np.uint64)
    for probe in probes:
        keys = keys * DRAW_HASH_MULTIPLIER + probe.view(np.uint32)
    # A rejected proposal repeats a draw, and the autocorrelation time accounts for that. Only new states count here.
    is_new_state = np.ones(keys.shape, dtype=bool)
    is_new_state[:, 1:] = keys[:, 1:] != keys[:, :-1]
    # Draws whose normal scores are all clipped have equal keys, and are not copies.
    states = keys[is_new_state & (np.abs(probes) < MAX_NORMAL_SCORE).any(axis=0)]
    if not len(states):
        return False, 1.0
    _, counts = np.unique(states, return_counts=True)
    transitions = np.sort(states[1:] * TRANSITION_HASH_MULTIPLIER + states[:-1])
    distinct_count = 1 + np.count_nonzero(np.diff(transitions))
    has_duplicates = len(transitions) >= MIN_TRANSITIONS and distinct_count < MIN_DISTINCT_FRACTION * len(transitions)
    return bool(has_duplicates or _has_coupled_chains(probes)), float(counts @ counts / len(states))


def _is_periodic(probes: Array, period: int) -> bool:
    """Return whether a segment of ``period`` draws recurs, which has the autocorrelation of interleaved walkers.

    Real walkers would all have to reject their proposals in the same iteration.
    """
    is_repeat = (probes[..., period:] == probes[..., :-period]).all(axis=0)
    if is_repeat.all():
        return True
    repeat_counts = np.cumsum(np.pad(is_repeat, ((0, 0), (1, 0))), axis=1)
    has_full_period = (repeat_counts[:, period:] - repeat_counts[:, :-period] == period).any()
    return bool(has_full_period and is_repeat.size * is_repeat.mean() ** period < NEGLIGIBLE_PROBABILITY)


def _has_coupled_chains(probes: Array) -> bool:
    """Return whether two chains take correlated steps, as they do with the same seed and different initial points."""
    steps = np.diff(probes[:, :MAX_CORRELATED_CHAINS].astype(float), axis=2)
    products = np.triu(steps @ steps.mT, 1)
    norms = np.linalg.norm(steps, axis=2)
    is_correlated = products > MIN_COUPLED_CORRELATION * norms[:, :, None] * norms[:, None]
    is_significant = products > MIN_COUPLED_Z_SCORE * np.sqrt(steps**2 @ steps.mT**2)
    return bool((is_correlated & is_significant).any())
