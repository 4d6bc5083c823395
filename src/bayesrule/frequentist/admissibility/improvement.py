"""The Rao-Blackwell improvement of a rule, and the Cramer-Rao bound."""

from functools import partial
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array, Numbers, Seed, Transform, Value
from bayesrule.decision.losses.catalogue import Squared
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.rules.base import Rule, RuleLike, build_table_rule
from bayesrule.frequentist.rules.calling import VectorisedRule, read_rule
from bayesrule.numerics.chunking import MEMORY_VALUE_COUNT, slice_chunks
from bayesrule.numerics.importance.rare_events import draw_sobol_normals
from bayesrule.numerics.quadrature.interpolation import Interpolant
from bayesrule.numerics.tracing.traced_array import strip_trace

RULE_NAME = "Rao-Blackwell"
# All sequences of up to the first number of trials are enumerated. Beyond that, the time grows as n**3.
MAX_ENUMERATED_TRIALS, MAX_TRIALS = 16, 1000
# Each count is averaged over about this many permutations, within this total number of simulated trials.
PERMUTATION_COUNT, MAX_SIMULATED_TRIALS = 2**14, 2**26
# A normal mean is averaged over about this many observations, in samples whose number is within these limits. A
# rule for a vector cannot be interpolated, so it gets the minimum.
OBSERVATION_COUNT, MIN_SAMPLES, MAX_SAMPLES = 2**16, 128, 8192
# That average is interpolated in cells of this many sigma, with a tolerance that matches its Monte Carlo error.
CELL_WIDTH, INTERPOLATION_TOLERANCE = 4, 1e-3
# Initial finite-difference steps, in standard errors. The shorter ones are for a transform with a singularity nearby.
INITIAL_STEPS = (0.3, 1e-2, 1e-4, 1e-6)
# A derivative's tolerance is this fraction of the largest one, plus the effect of this relative rounding of the value.
DERIVATIVE_TOLERANCE, ROUNDING_ERROR = 1e-8, 1e-12


def rao_blackwellize(rule: RuleLike, experiment: Experiment, random_seed: Seed = 0) -> Any:
    """Return the conditional mean of a rule given the sufficient statistic. Under a convex loss it has no more risk.

    For up to 16 binomial trials the mean is exact. Otherwise it is over a fixed, balanced set of samples with
    that statistic, which is exact for rules that are linear or, like the median, symmetric.

    Parameters
    ----------
    rule : OnSample
        A rule that is already a function of the statistic is returned as it is.
    experiment : Binomial, NormalMean or Linear
        From ``bayesrule.experiments``.
    random_seed : int or Generator
        Chooses that set of samples.

    Returns
    -------
    Rule

    Examples
    --------
    >>> first_trial = br.rules.OnSample(lambda y: y[..., 0])
    >>> br.rao_blackwellize(first_trial, br.experiments.Binomial(4))(3)
    0.75
    """
    experiment, rng = read_experiment(experiment), np.random.default_rng(random_seed)
    prepared, n = read_rule(rule, experiment, np.zeros(experiment.axes.shape), None), experiment.n
    if not prepared.uses_raw_sample:
        return rule
    if experiment.is_discrete:
        return build_table_rule(RULE_NAME, experiment, _average_sequences(prepared, n, rng))
    count = np.clip(2 ** int(np.log2(OBSERVATION_COUNT / n)), MIN_SAMPLES, MAX_SAMPLES)
    noise = draw_sobol_normals(n, int(count) if experiment.is_scalar else MIN_SAMPLES, rng)
    apply = partial(_average_samples, prepared, experiment, noise)
    if not experiment.is_scalar or apply(np.zeros(1)).ndim > 1:
        return Rule(name=RULE_NAME, experiment=experiment, apply=apply)
    sigma = experiment.compute_standard_errors(np.zeros(1)).item() * n**0.5
    return Rule(
        name=RULE_NAME,
        experiment=experiment,
        apply=apply,
        fast=Interpolant(apply, CELL_WIDTH * sigma, INTERPOLATION_TOLERANCE),
    )


def _average_sequences(rule: VectorisedRule, n: int, rng: np.random.Generator) -> Array:
    """Return the mean action for each count of successes in ``n`` trials."""
    if n <= MAX_ENUMERATED_TRIALS:
        logger.debug("rao_blackwellize: enumerating all sequences, because there are only %d trials", n)
        samples = np.arange(2**n)[:, None] >> np.arange(n) & 1
        actions, counts = rule.compute_checked_actions(samples), samples.sum(axis=1)
        return np.array([actions[counts == count].mean(axis=0) for count in range(n + 1)])
    if n > MAX_TRIALS:
        raise ValueError(f"rao_blackwellize takes up to {MAX_TRIALS:,} binomial trials, not n = {n:,}.")
    logger.debug("rao_blackwellize: random permutations, because %d trials are too many to enumerate", n)
    # With every rotation of each random permutation, each trial is a success equally often.
    permutations = rng.permuted(
        np.tile(np.arange(n), (max(1, min(PERMUTATION_COUNT // n, MAX_SIMULATED_TRIALS // n**3)), 1)), axis=1
    )
    ranks = ((permutations[:, None] + np.arange(n)[:, None]) % n).reshape(-1, n)
    return np.array([rule.compute_checked_actions((ranks < count).astype(int)).mean(axis=0) for count in range(n + 1)])


def _average_samples(rule: VectorisedRule, experiment: Experiment, noise: Array, statistic: Array) -> Array:
    """Return the mean action given each ``statistic``, over the samples from ``noise`` (sample, observation)."""
    rows, means = strip_trace(statistic).reshape(-1, 1, *experiment.axes.shape), []
    for chunk in slice_chunks(len(rows), noise.size, MEMORY_VALUE_COUNT):
        actions = rule.compute_checked_actions(experiment.simulate_sample(rows[chunk], noise).reshape(-1, experiment.n))
        means.append(actions.reshape(-1, len(noise), *actions.shape[1:]).mean(axis=1))
    batch_shape = statistic.shape[: statistic.ndim - len(experiment.axes.dims)]
    return np.concatenate(means).reshape(batch_shape + means[0].shape[1:])


def cramer_rao(experiment: Experiment, theta: Numbers, transform: Transform | None = None) -> Value:
    """Return the minimum variance that an unbiased rule for ``transform(theta)`` can have.

    For a vector estimand it is the bound on the total variance of the elements, as ``risk`` reports it.

    Parameters
    ----------
    experiment, theta, transform
        As for ``risk``. The transform must be differentiable at each theta.

    Returns
    -------
    float or DataArray

    Examples
    --------
    >>> br.cramer_rao(br.experiments.Binomial(10), 0.5)
    0.025
    """
    points, axes = read_experiment(experiment).read_theta(theta)
    size = experiment.axes.size
    factors = np.broadcast_to(experiment.compute_covariance_factor(points), (len(points), size, size))
    if transform is None:
        return axes.wrap_result((factors**2).sum(axis=(1, 2)))
    evaluator = LossEvaluator.from_arguments(experiment, Squared(), transform, points)
    return axes.wrap_result((_differentiate_estimand(evaluator, points, factors) ** 2).sum(axis=(1, 2)))


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # a step may cross a singularity of the transform
def _differentiate_estimand(evaluator: LossEvaluator, theta: Array, factors: Array) -> Array:
    """Return the estimand's derivatives (theta, column, element) along each column of ``factors``.

    ``factors`` is (theta, dimension, column), with a square-root factor of the covariance for each theta.
    """
    from scipy.differentiate import derivative

    rows, estimands = theta.reshape(len(theta), -1), evaluator.compute_finite_estimand(theta).reshape(len(theta), 1, -1)

    def evaluate_step(step: Array, *indices: Array) -> Array:
        row, column, element = (np.broadcast_to(index, step.shape).astype(int).ravel() for index in indices)
        points = rows[row] + step.reshape(-1, 1) * factors[row, :, column]
        values = evaluator.compute_estimand(points.reshape(-1, *theta.shape[1:])).reshape(step.size, -1)
        return values[np.arange(step.size), element].reshape(step.shape)

    shape = (*rows.shape, estimands.shape[2])
    derivatives, is_converged = np.zeros(shape), np.zeros(shape, dtype=bool)
    for step in INITIAL_STEPS:
        result = derivative(evaluate_step, np.zeros(shape), args=tuple(np.indices(shape)), initial_step=step, maxiter=4)
        tolerance = DERIVATIVE_TOLERANCE * np.abs(result.df).max(
            axis=(1, 2), keepdims=True
        ) + ROUNDING_ERROR / step * np.abs(estimands)
        is_new = ~is_converged & (result.error <= tolerance)
        derivatives[is_new], is_converged = result.df[is_new], is_converged | is_new
        if is_converged.all():
            return derivatives
    raise ValueError(f"The transform has no derivative at theta = {theta[np.argwhere(~is_converged)[0][0]]}.")
