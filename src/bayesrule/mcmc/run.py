"""Dispatch a density to one of the NUTS implementations."""

from importlib.util import find_spec

import numpy as np

from bayesrule._logging import logger
from bayesrule._start_method import preserve_start_method
from bayesrule._types import Array
from bayesrule.mcmc.worker import call_in_worker
from bayesrule.posteriors.densities import Density

JAX_SAMPLERS = ("numpyro", "blackjax")
SAMPLERS = ("nutpie", "pymc", *JAX_SAMPLERS)
# ArviZ's name for each statistic that nutpie names differently.
ARVIZ_NAMES = {
    "depth": "tree_depth",
    "mean_tree_accept": "acceptance_rate",
    "maxdepth_reached": "reached_max_treedepth",
}
# The default of both JAX samplers. Neither reports reaching it.
JAX_MAX_TREE_DEPTH = 10


def run_chains(
    density: Density, sampler: str, draws: int, chains: int, tune: int | None, seed: int, progressbar: bool
) -> tuple[Array, dict[str, Array]]:
    """Return the points as (chain, draw, coordinate), and the sampler's statistics under its names and ArviZ's."""
    if sampler not in SAMPLERS:
        raise ValueError(f"sampler must be one of {', '.join(SAMPLERS)} or exact, not {sampler!r}.")
    logger.debug("Running %s on a %s of %d coordinates.", sampler, type(density).__name__, density.size)
    arguments = (density, sampler, draws, chains, tune, seed, progressbar)
    if sampler in JAX_SAMPLERS:
        if find_spec(sampler) is None:
            raise ImportError(f"sampler={sampler!r} needs that package: install bayesrule with its [{sampler}] extra.")
        points, statistics = call_in_worker(_run_sampler, *arguments)
        return points, statistics | {"reached_max_treedepth": statistics["tree_depth"] >= JAX_MAX_TREE_DEPTH}
    points, statistics = _run_sampler(*arguments)
    aliases = {alias: statistics[name].copy() for name, alias in ARVIZ_NAMES.items() if name in statistics}
    return points, statistics | aliases


def _run_sampler(
    density: Density, sampler: str, draws: int, chains: int, tune: int | None, seed: int, progressbar: bool
) -> tuple[Array, dict[str, Array]]:
    """Run ``sampler`` in the current process, and return its points and statistics."""
    import pymc as pm

    from bayesrule.mcmc import graph
    from bayesrule.mcmc.graph_lock import lock_pytensor

    if sampler == "nutpie":
        from bayesrule.mcmc.nutpie_nuts import run_nutpie

        return run_nutpie(density, draws, chains, tune, seed, progressbar)
    with lock_pytensor(), preserve_start_method():
        if sampler == "blackjax":
            # PyMC configures JAX on import, with the current precision. That must precede BlackJAX's first array.
            import pymc.sampling.jax

            from bayesrule.mcmc.blackjax_nuts import run_blackjax

            return run_blackjax(density, draws, chains, tune, seed, progressbar)
        trace = pm.sample(
            draws,
            tune=tune,
            chains=chains,
            # Under spawn or forkserver, a chain's process would import the user's script and run it again.
            cores=1 if sampler == "pymc" else None,
            model=graph.build_model(density),
            nuts_sampler=sampler,
            random_seed=seed,
            progressbar=progressbar,
            quiet=not progressbar,
            compute_convergence_checks=False,
        )
    statistics = {name: np.array(array) for name, array in trace["sample_stats"].data_vars.items() if array.ndim == 2}
    return np.array(trace["posterior"]["u"]), statistics
