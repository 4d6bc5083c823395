"""Draw a model's variables, exactly or by NUTS, into xarray's containers."""

import numpy as np
import xarray as xr

from bayesrule._types import Array
from bayesrule.inputs.arrays import read_integer
from bayesrule.models.named import NamedPosterior
from bayesrule.models.traces import SAMPLE_DIMS, build_dataset
from bayesrule.models.unconstrained import UnconstrainedSpace
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.posteriors.product import require_density

MAX_TRACE_VALUES = 500_000_000
# Every sampler accepts a seed below this.
MAX_SEED = 2**31
# Exact draws are generated in chunks of about this many values, to bound the memory. Seeded results depend on it.
DRAWN_VALUES_PER_CHUNK = 2**20
# PyMC's default. The coordinates of an integrated model are only shifted and scaled, so they need full adaptation.
INTEGRATED_MODEL_TUNE = 1000


def validate_trace_shape(named: NamedPosterior, draws: int, chains: int) -> tuple[int, int]:
    """Return (chains, draws) as integers. Raise if they are invalid, or if the trace would be too large."""
    shape = read_integer("chains", chains), read_integer("draws", draws), named.posterior.size
    if np.prod(shape, dtype=float) > MAX_TRACE_VALUES:
        raise ValueError(
            f"A trace of shape {shape} exceeds the limit of {MAX_TRACE_VALUES:,} values. Reduce draws or chains."
        )
    return shape[:2]


def draw_exact_samples(named: NamedPosterior, shape: tuple[int, int], rng: np.random.Generator) -> xr.Dataset:
    """Return independent draws of every variable, with the sample ``shape`` (chain, draw)."""
    parameters = np.empty((shape[0] * shape[1], named.posterior.size))
    for chunk in np.array_split(parameters, min(1 + parameters.size // DRAWN_VALUES_PER_CHUNK, len(parameters))):
        chunk[:] = named.posterior.draw_parameters(len(chunk), rng)
    return _compute_variables(named, parameters.reshape(*shape, -1))


def _compute_variables(named: NamedPosterior, parameters: Array) -> xr.Dataset:
    """Return the labelled variables of a trace, at ``parameters`` (chain, draw, parameter)."""
    axes = {name: named.get_axes(name) for name in named.trace_names}
    draws = {name: named.compute_values(name, parameters) for name in axes}
    for name in named.get_display_names(named.var_names) if named.predictive else ():
        if invalid_count := np.isnan(draws[name]).any(axis=-1).sum():
            raise ValueError(
                f"{name!r} cannot be drawn: its parameters are invalid at {invalid_count:,} draws of the other "
                "variables. Give those variables priors that keep its parameters in range."
            )
    draws |= {name: draws[name].astype(np.int64) for name in axes if named.get_variable(name).is_integer}
    return build_dataset(draws, axes)


def label_statistics(statistics: dict[str, Array], variables: xr.Dataset) -> xr.Dataset:
    """Label sampler ``statistics`` (chain, draw) with the chains and draws of ``variables``."""
    coords = {dim: variables[dim] for dim in SAMPLE_DIMS}
    return xr.Dataset({name: (SAMPLE_DIMS, values) for name, values in statistics.items()}, coords)


def run_nuts(
    named: NamedPosterior,
    sampler: str,
    shape: tuple[int, int],
    tune: int | None,
    rng: np.random.Generator,
    progressbar: bool,
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the variables and the sampler's statistics, with the sample ``shape`` (chain, draw)."""
    chains, draws = shape
    posterior = require_density(named.posterior)
    density = posterior.standardised_density  # an improper posterior raises here, before the slow imports
    if tune is None and not posterior.is_nearly_standard_normal:
        tune = INTEGRATED_MODEL_TUNE

    from bayesrule.mcmc.diagnostics import diagnose_convergence
    from bayesrule.mcmc.run import run_chains

    u, statistics = run_chains(density, sampler, draws, chains, tune, int(rng.integers(MAX_SEED)), progressbar)
    x = posterior.map_standardised_to_unconstrained(u, rng)
    parameters = posterior.from_unconstrained(x)
    diagnostics = diagnose_convergence(parameters, named.list_parameter_names(), statistics["diverging"])
    variables = _compute_variables(named, parameters)
    # The statistic lp is the log density of to_pymc(), under its default transforms.
    points = x.reshape(chains * draws, -1)
    lp = np.concatenate([posterior.density.compute_log_density(points[rows]) for rows in slice_chunks(*points.shape)])
    lp = lp + UnconstrainedSpace(named).log_jacobian + named.log_constant
    if named.predictive is not None:
        lp += named.predictive.compute_log_jacobian(parameters.reshape(chains * draws, -1))
    return variables, label_statistics(statistics | {"lp": lp.reshape(shape)}, variables).assign_attrs(diagnostics)
