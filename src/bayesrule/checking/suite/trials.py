"""One run of a sampler, or one invariance test of a transition kernel, on one target."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.checking.check import DEFAULT_TOLERANCE, check, read_draws
from bayesrule.checking.result import CheckResult
from bayesrule.checking.suite.targets import Target
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws.weights import Weighted, weighted
from bayesrule.recognition.entry import read_model

# For each stage: a sampler's draws per chain, or a kernel's number of chains.
SAMPLE_SIZES = (4_000, 16_000, 64_000)
KERNEL_STEPS = 10
# A kernel whose resolution was over the tolerance, by less than this ratio, gets more steps in fewer chains.
MAX_RESOLUTION_RATIO, STEP_MULTIPLIER, CHAIN_DIVISOR = 100, 8, 4
# A kernel whose end points have a higher correlation with their initial points has not moved.
MAX_CORRELATION = 1 - 1e-9
# A sampler with fewer calls of the target's density per draw is assumed to evaluate its own copy of the density.
MIN_CALLS_PER_DRAW = 0.1
# The variable name, in error messages, of an unnamed array that a sampler returns.
UNNAMED_ARRAY = "the sampler's array"


@dataclass(frozen=True, eq=False)
class Stage:
    """One stage of the sequential test of a target. ``index`` counts from 0."""

    index: int
    seed: int
    false_alarm: float
    previous_result: CheckResult | None


@dataclass(frozen=True, eq=False)
class Run:
    """The check of one stage, with the sampler's run time and its calls of the density, which are NaN if unknown."""

    result: CheckResult
    seconds: float
    call_count: float


type Trial = Callable[[Target, Stage], Run]


def run_sampler(sampler: Any, margin: float, target: Target, stage: Stage) -> Run:
    """Call ``sampler`` on ``target``, and check its draws."""
    initial_call_count, start_time = target.calls, time.perf_counter()
    output = sampler(target, SAMPLE_SIZES[stage.index], stage.seed)
    if "jax" in sys.modules:  # JAX dispatches asynchronously
        sys.modules["jax"].block_until_ready(vars(output) if isinstance(output, Weighted) else output)
    seconds, call_count = time.perf_counter() - start_time, target.calls - initial_call_count
    result = check(_constrain_draws(output, target), target.model, false_alarm=stage.false_alarm, margin=margin)
    return Run(result, seconds, _count_density_calls(call_count, output, result))


def _count_density_calls(target_call_count: int, output: Any, result: CheckResult) -> float:
    """Return the sampler's number of density evaluations, or NaN if it is unknown.

    A sampler with its own copy of the density may record ``n_steps`` in its ``output``. It may also call the target's
    density a few times, as to find an initial point.
    """
    trace = output.draws if isinstance(output, Weighted) else output
    statistics = trace.children.get("sample_stats") if isinstance(trace, xr.DataTree) else None
    if statistics is not None and "n_steps" in statistics:
        return max(target_call_count, float(statistics["n_steps"].sum()))
    chain_count, chain_length = result.shape
    return target_call_count if target_call_count >= MIN_CALLS_PER_DRAW * chain_count * chain_length else np.nan


def _constrain_draws(output: Any, target: Target) -> Any:
    """Return a sampler's ``output`` as named draws. Only an array with no variable's name is unconstrained."""
    source = read_draws(output, read_model(target.model), UNNAMED_ARRAY)
    container = output.draws if isinstance(output, Weighted) else output
    if UNNAMED_ARRAY not in source.variables or isinstance(container, pd.DataFrame):
        return output
    points, _ = replace(source, log_weights=None).read_variables({UNNAMED_ARRAY: Axes.from_shape((target.dim,))})
    draws = target.space.compute_variables(points[UNNAMED_ARRAY].flatten_elements())
    return weighted(draws, output.log_weights) if isinstance(output, Weighted) else draws


def run_kernel(step: Any, target: Target, stage: Stage) -> Run:
    """Start independent chains at exact draws, apply ``step`` to each a few times, and check the end points."""
    chain_count, step_count = SAMPLE_SIZES[stage.index], KERNEL_STEPS
    previous = stage.previous_result
    if previous is not None and 1 < previous.resolution / DEFAULT_TOLERANCE < MAX_RESOLUTION_RATIO:
        chain_count, step_count = chain_count // CHAIN_DIVISOR, STEP_MULTIPLIER * step_count
        logger.debug("validate_kernel: %d steps, as the resolution was only %.2g", step_count, previous.resolution)
    rng = np.random.default_rng(stage.seed)
    starts = target.space.from_normal(rng.standard_normal((chain_count, target.space.normal_count)))
    ends = starts.copy()
    start_time = time.perf_counter()
    for chain, x in enumerate(starts.copy()):
        for _ in range(step_count):
            x = np.asarray(step(target, x, rng), dtype=float)
            if x.size != target.dim:
                raise ValueError(f"step must return one point of shape ({target.dim},), but returned shape {x.shape}.")
            x = x.reshape(target.dim)
        ends[chain] = x
    seconds = time.perf_counter() - start_time
    draws = target.space.compute_variables(ends[None])
    result = check(draws, target.model, false_alarm=stage.false_alarm, tolerance=np.finfo(float).max)
    if result:
        result = _correct_resolution(result, _compute_rank_correlation(starts, ends), step_count)
    # The chains are independent because they start at exact draws, so their number does not measure efficiency.
    return Run(result, seconds, np.nan)


def _correct_resolution(result: CheckResult, correlation: float, step_count: int) -> CheckResult:
    """Return ``result`` with its resolution divided by ``1 - correlation``, and inconclusive if that is too large.

    The initial points are correct, so only the part of an end point that is independent of them can show a fault.
    """
    resolution = result.resolution / (1 - correlation) if correlation < MAX_CORRELATION else np.inf
    if resolution <= DEFAULT_TOLERANCE:
        return replace(result, resolution=resolution)
    finding = (
        f"The kernel moves too little to test: after {step_count} steps the correlation with the initial point is "
        f"{correlation:.3f}."
    )
    return replace(result, verdict="inconclusive", resolution=resolution, findings=(finding,))


def _compute_rank_correlation(starts: Array, ends: Array) -> float:
    """Return the largest Spearman correlation of ``starts`` and ``ends`` (chain, dim), of raw or folded coordinates."""
    ranks = [np.argsort(np.argsort(x, axis=0), axis=0) - (len(x) - 1) / 2 for x in (starts, ends)]
    folded = [np.abs(rank) - np.abs(rank).mean() for rank in ranks]
    return max(0.0, *(float(((a * b).sum(axis=0) / (a * a).sum(axis=0)).max()) for a, b in (ranks, folded)))
