"""nutpie's NUTS, with one compiled model for each structure of density."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import nutpie
import pyarrow
from cachetools import LRUCache

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.mcmc import graph
from bayesrule.mcmc.compilation import compile_for_numba
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.mcmc.nutpie_internals import bind_data, build_compiled_model
from bayesrule.posteriors.densities import Density

STATISTICS = ("diverging", "energy", "depth", "n_steps", "step_size", "mean_tree_accept", "maxdepth_reached")
# Half of nutpie's default, since in standardised coordinates only the step size needs adaptation.
DEFAULT_TUNE = 200

_compiled_models: LRUCache[Hashable, Any] = LRUCache(maxsize=64)


def run_nutpie(
    density: Density, draws: int, chains: int, tune: int | None, seed: int, progressbar: bool
) -> tuple[Array, dict[str, Array]]:
    """Return the points as (chain, draw, coordinate), and each sampler statistic as (chain, draw)."""
    sampler = nutpie.sample(
        _get_compiled_model(density),
        draws=draws,
        tune=tune or DEFAULT_TUNE,
        chains=chains,
        seed=seed,
        # In high dimensions, longer steps make draws antithetic, which helps means but slows variances.
        target_accept=0.8 if density.size < 50 else 0.9,
        progress_bar=progressbar,
        return_raw_trace=True,  # nutpie's own conversion takes longer than the sampling
        blocking=False,  # otherwise Ctrl-C would silently return a truncated trace
    )
    try:
        point_batches, statistic_batches = sampler.wait().get_arrow_trace()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    points = np.stack([_read_column(batch, "u").reshape(batch.num_rows, -1)[-draws:] for batch in point_batches])
    return points, {
        name: np.stack([_read_column(batch, name)[-draws:] for batch in statistic_batches]) for name in STATISTICS
    }


@lock_pytensor()
def _get_compiled_model(density: Density) -> Any:
    """Return a nutpie model of ``density``. It is compiled only if its structure is not in the cache."""
    structure = graph.get_structure(density)
    data = graph.flatten_data(density)
    if structure not in _compiled_models:
        logger.debug("Compiling a %s for nutpie: its structure is not cached.", type(density).__name__)
        function = compile_for_numba(partial(graph.build_logp, density), density.size, len(data))
        _compiled_models[structure] = build_compiled_model(function, density.size, len(data))
    return bind_data(_compiled_models[structure], data)


def _read_column(batch: Any, name: str) -> Array:
    """Return a column of one chain's Arrow record batch, as a flat array."""
    column = pyarrow.array(batch.column(name))
    return (column.flatten() if name == "u" else column).to_numpy(zero_copy_only=False)
