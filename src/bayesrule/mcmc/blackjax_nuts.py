"""BlackJAX's NUTS, with window adaptation. PyMC's own interface to it fails with BlackJAX 1.7."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import blackjax
import jax
import numpy as np
from cachetools import LRUCache
from tqdm import tqdm

from bayesrule._types import Array
from bayesrule.mcmc import graph
from bayesrule.mcmc.compilation import compile_for_jax
from bayesrule.posteriors.densities import Density

DEFAULT_TUNE = 1000  # as in PyMC

_compiled_chains: LRUCache[Hashable, Any] = LRUCache(maxsize=16)


def run_blackjax(
    density: Density, draws: int, chains: int, tune: int | None, seed: int, progressbar: bool
) -> tuple[Array, dict[str, Array]]:
    """Return the points as (chain, draw, coordinate), and each sampler statistic as (chain, draw)."""
    structure = graph.get_structure(density)
    data = graph.flatten_data(density)
    if structure not in _compiled_chains:
        logp = compile_for_jax(partial(graph.build_logp, density), density.size, len(data))
        _compiled_chains[structure] = jax.jit(partial(_run_chain, logp), static_argnums=(3, 4))
    initial_points = np.random.default_rng(seed).uniform(-1, 1, (chains, density.size))
    keys = jax.random.split(jax.random.key(seed), chains)
    run_chain = _compiled_chains[structure]
    results = [
        jax.device_get(run_chain(keys[chain], initial_points[chain], data, tune or DEFAULT_TUNE, draws))
        for chain in tqdm(range(chains), desc="chains", disable=not progressbar)
    ]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *results)


def _run_chain(logp: Callable[..., Any], key: Any, initial_point: Any, data: Any, tune: int, draws: int) -> Any:
    """Return the points and the statistics of one chain, for the log density ``logp(point, data)``."""

    def compute_logp(point: Any) -> Any:
        return logp(point, data)

    def take_step(state: Any, step_key: Any) -> Any:
        state, info = kernel.step(step_key, state)
        statistics = {
            "diverging": info.is_divergent,
            "energy": info.energy,
            "tree_depth": info.num_trajectory_expansions,
            "n_steps": info.num_integration_steps,
            "acceptance_rate": info.acceptance_rate,
            "step_size": settings["step_size"],
        }
        return state, (state.position, statistics)

    warmup_key, sampling_key = jax.random.split(key)
    (state, settings), _ = blackjax.window_adaptation(blackjax.nuts, compute_logp).run(warmup_key, initial_point, tune)
    kernel = blackjax.nuts(compute_logp, **settings)
    return jax.lax.scan(take_step, state, jax.random.split(sampling_key, draws))[1]
