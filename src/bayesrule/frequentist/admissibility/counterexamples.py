"""Search for values of theta at which a rule that appears to be dominated has the lower risk."""

from functools import partial

import numpy as np

from bayesrule._types import Array
from bayesrule.frequentist.risk.breakpoints import find_rule_breakpoints, thin_values
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.risk.simulation import Simulation
from bayesrule.frequentist.rules.calling import VectorisedRule
from bayesrule.numerics.importance.rare_events import draw_sobol_normals
from bayesrule.numerics.tracing.boundaries import find_boundary_points
from bayesrule.numerics.tracing.breakpoints import find_traced_breakpoints
from bayesrule.numerics.tracing.traced_array import get_tape, strip_trace

# Limits on the counts at which two rules differ, and on the breakpoints of the loss at their actions.
MAX_COUNTS, MAX_LOSS_BREAKPOINTS = 256, 1024
# The loss is traced between this many values of theta.
TRACED_THETA_COUNT = 24
# Tracing starts this many standard errors from zero in every coordinate, where no rule is likely to be singular.
TRACING_OFFSET = 0.37
# The loss is evaluated at this multiple of the estimand, to test whether it is defined at that theta.
TRIAL_ACTION_FACTOR = 0.999
# The random search estimates a risk from this many data sets. Its result is then simulated independently, in full.
SEARCH_DATA_SETS = 512
# Each round takes one step of each of these lengths, in standard errors, from the best few points so far.
ROUND_COUNT, PARENT_COUNT = 10, 3
STEP_LENGTHS = np.geomspace(0.3, 30.0, 24)


def select_valid_theta(evaluator: LossEvaluator, theta: Array) -> Array:
    """Return the values of ``theta`` at which the estimand and the loss are defined. A rate of 0 may not be one."""
    estimand = evaluator.compute_estimand(theta)
    is_valid = np.isfinite(estimand).reshape(len(theta), -1).all(axis=1)
    if evaluator.is_point_estimation:
        is_valid &= np.isfinite(evaluator(estimand, TRIAL_ACTION_FACTOR * np.where(estimand == 0, 1, estimand)))
    return theta[is_valid]


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the user's rules get extreme data
def find_exact_candidates(rules: list[VectorisedRule], evaluator: LossEvaluator) -> Array:
    """Return values of theta around the statistics where two ``rules`` differ, and around their losses' breakpoints."""
    experiment = evaluator.experiment
    if experiment.is_discrete:
        counts = np.arange(experiment.n + 1)
        first, second = (rule(counts).reshape(len(counts), -1) for rule in rules)
        centres = statistics = thin_values(counts[(first != second).any(axis=1)], MAX_COUNTS)
    else:
        centres = find_rule_breakpoints(rules, evaluator)
        statistics = np.append(0, centres)
    theta = experiment.build_comparison_grid(experiment.compute_mle(centres), fine=True)
    if not len(statistics):
        return theta
    actions = np.unique(np.concatenate([rule(statistics) for rule in rules]), axis=0)
    grid = np.tile(thin_values(theta, TRACED_THETA_COUNT), (len(actions), 1))
    scale = np.full(len(actions), experiment.compute_standard_errors(theta).max())
    breaks = find_traced_breakpoints(
        lambda t, row: evaluator(evaluator.compute_estimand(t), actions[row, None]), grid, scale
    ).breakpoints
    breaks = breaks[thin_values(np.argsort(breaks.location), MAX_LOSS_BREAKPOINTS)]
    # Breakpoints that differ only by rounding have no interval between them.
    midpoints = (breaks.location[1:] + breaks.location[:-1])[breaks.below[1:] > breaks.above[:-1]] / 2
    zero_errors = actions.ravel().clip(*experiment.support)  # a loss may be low only where the action equals theta
    zero_errors = zero_errors[np.isfinite(zero_errors)]
    return np.unique(np.concatenate([theta, breaks.below, breaks.above, midpoints, zero_errors]))


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the user's rules get extreme data
def find_simulated_candidates(rules: list[VectorisedRule], evaluator: LossEvaluator, rng: np.random.Generator) -> Array:
    """Return values of theta at the thresholds of ``rules``, and at their fixed points, by tracing them."""
    experiment, shape = evaluator.experiment, evaluator.experiment.axes.shape
    if experiment.is_discrete:
        return np.empty(0)
    (standard_errors,) = experiment.compute_standard_errors(np.zeros((1, *shape)))
    noise = rng.standard_normal((1, experiment.n))

    def trace_rule(rule: VectorisedRule, z: Array) -> None:
        statistic, tape = (standard_errors * z).reshape(1, *shape), get_tape(z)
        action = rule(experiment.simulate_sample(statistic, noise) if rule.uses_raw_sample else statistic)
        if evaluator.is_point_estimation and tape is not None:  # the estimation error changes sign at a fixed point
            tape.signs.append(strip_trace(action) - evaluator.compute_estimand(strip_trace(statistic)))

    start = np.full(len(standard_errors), TRACING_OFFSET)
    z = np.vstack([find_boundary_points(partial(trace_rule, rule), start) for rule in rules])
    return (z[np.unique(z.round(), axis=0, return_index=True)[1]] * standard_errors).reshape(-1, *shape)


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the risks may be 0 or infinite
def maximise_risk_difference(simulation: Simulation, starts: Array, sign: int, rng: np.random.Generator) -> Array:
    """Return the theta, as one row, that maximises ``sign`` times the relative difference of two simulated risks.

    The method is a random search from ``starts``, with common random numbers.
    """
    experiment = simulation.evaluator.experiment
    z, seed = draw_sobol_normals(simulation.dimension, SEARCH_DATA_SETS, rng), int(rng.integers(2**63))

    def compute_objective(theta: Array) -> Array:
        risks = [simulation.evaluate_rules(point, seed, z)[0].mean(axis=1) for point in theta]
        first, second, difference = np.reshape(risks, (-1, 3)).T
        return np.nan_to_num(sign * difference / (np.abs(first) + np.abs(second)), nan=-1)

    theta, objective = starts, compute_objective(starts)
    # The standard error of a rate vanishes at 0 and 1, so the largest is used. The other experiments have only one.
    factor = experiment.compute_covariance_factor(starts).max(axis=0)
    for _ in range(ROUND_COUNT):
        parents = theta[np.resize(np.argsort(-objective)[:PARENT_COUNT], len(STEP_LENGTHS))]
        steps = STEP_LENGTHS[:, None] * rng.standard_normal((len(parents), len(factor))) @ factor.T
        proposals = (parents + steps.reshape(parents.shape) / len(factor) ** 0.5).clip(*experiment.support)
        proposals = select_valid_theta(simulation.evaluator, proposals)
        theta = np.concatenate([theta, proposals])
        objective = np.concatenate([objective, compute_objective(proposals)])
    return theta[[objective.argmax()]]
