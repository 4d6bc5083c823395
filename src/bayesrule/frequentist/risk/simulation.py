"""Risk by randomised quasi-Monte Carlo with adaptive importance sampling of rare losses.

All rules and all values of theta use common random numbers.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesrule._logging import logger
from bayesrule._parallel import run_jobs
from bayesrule._types import Array, Seed
from bayesrule.decision.sources.sampling_error import apply_error_floor, warn_if_tail_dominates
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.risk.priors import Prior
from bayesrule.frequentist.rules.calling import VectorisedRule
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.importance.rare_events import SOBOL_REPLICATE_COUNT, NormalDraws

# The documented relative standard error is under 1%. This target allows for the error of its estimate.
RELATIVE_ERROR = 0.007
# A comparison stops once its difference is this many standard errors, whatever the errors of the two risks.
DECISIVE_Z_SCORE = 8
# The first round has about this many normal draws, within these limits on its number of data sets.
INITIAL_NORMALS, MIN_INITIAL_DATA_SETS, MAX_INITIAL_DATA_SETS = 2**17, 2048, 8192
# Each round multiplies the number of data sets by a factor in this range.
GROWTH_RANGE = (1.5, 8)
MAX_DATA_SETS, MAX_OBSERVATIONS = 2**21, 2e8
# Each chunk repeats the search of the tails, so chunks are large. Seeded results depend on their size.
NORMALS_PER_CHUNK = 2**20
# In more dimensions, Sobol sequences gain little over independent draws, and are slow to scramble.
MAX_SOBOL_DIMENSION = 16
# The tails of a raw sample of up to this length are searched in every direction, and else only along its statistic.
MAX_SEARCHED_SAMPLE_LENGTH = 32


@dataclass(frozen=True, eq=False)
class SimulatedRisk:
    """The estimates at one theta.

    ``value`` and ``mcse`` have one series for each rule. With two rules, a third series is the first minus the second.
    ``bias`` and ``variance`` are the first rule's, and are NaN unless its action has the shape of the estimand.
    """

    value: Array
    mcse: Array
    bias: Array
    variance: Array
    data_set_count: int

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # losses and actions may be infinite
    def from_chunks(cls, chunks: list[SimulatedRisk]) -> SimulatedRisk:
        """Pool independent estimates, weighted by their numbers of data sets."""
        counts = [chunk.data_set_count for chunk in chunks]
        average = partial(np.average, axis=0, weights=counts)
        bias = average([chunk.bias for chunk in chunks])
        return cls(
            value=average([chunk.value for chunk in chunks]),
            mcse=np.linalg.norm([chunk.mcse * chunk.data_set_count for chunk in chunks], axis=0) / sum(counts),
            bias=bias,
            variance=average([chunk.variance + (chunk.bias - bias) ** 2 for chunk in chunks]),
            data_set_count=sum(counts),
        )

    @property
    def reported_mcse(self) -> Array:
        """``mcse``, made positive where all the losses were equal, since that does not rule out other losses."""
        return apply_error_floor(self.value, self.mcse, self.data_set_count)

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # a risk may be 0 or infinite
    def compute_error_ratio(self) -> float:
        """Return the standard error over its target. The simulation has converged if that is at most 1."""
        relative_errors = np.nan_to_num(self.mcse / np.abs(self.value), posinf=1.0)
        if len(relative_errors) == 1:
            return float(relative_errors[0] / RELATIVE_ERROR)
        *risk_errors, difference_error = relative_errors
        return float(min(max(risk_errors) / RELATIVE_ERROR, DECISIVE_Z_SCORE * difference_error))


@dataclass(frozen=True, eq=False)
class Simulation:
    """The simulation of one or two ``rules``. With a ``prior``, each data set has its own draw of theta.

    A data set is a function of standard normals ``z``: the statistic's, then the prior's, then a raw sample's.
    """

    rules: list[VectorisedRule]
    evaluator: LossEvaluator
    prior: Prior | None = None

    @property
    def _sample_length(self) -> int:
        return self.evaluator.experiment.n if any(rule.uses_raw_sample for rule in self.rules) else 0

    @property
    def _prior_dimension(self) -> int:
        return 0 if self.prior is None else int(self.prior.distribution.normal_count)

    @property
    def dimension(self) -> int:
        """The length of ``z`` for one data set."""
        sample_dimension = self._sample_length if self._sample_length <= MAX_SEARCHED_SAMPLE_LENGTH else 0
        return self.evaluator.experiment.axes.size + self._prior_dimension + sample_dimension

    def estimate_risks(self, theta: Array, seed: Seed, n_jobs: int, progressbar: bool) -> list[SimulatedRisk]:
        """Return the estimates at each of ``theta``. Each gets more chunks until it converges or reaches the limit."""
        initial_count = _floor_power_of_two(INITIAL_NORMALS / self.dimension)
        initial_count = min(max(initial_count, MIN_INITIAL_DATA_SETS), MAX_INITIAL_DATA_SETS)
        max_count = min(MAX_DATA_SETS, MAX_OBSERVATIONS / (self.dimension + self._sample_length))
        rng = np.random.default_rng(seed)
        chunks = [list[SimulatedRisk]() for _ in theta]
        active = np.arange(len(theta))
        count, target_count = 0, float(initial_count)
        while len(active) and target_count > count:
            size = _floor_power_of_two(
                max(initial_count, min(target_count - count, NORMALS_PER_CHUNK / self.dimension))
            )
            seeds = rng.integers(2**63, size=math.ceil((target_count - count) / size)).tolist()
            jobs = [(theta[index], size, chunk_seed, count == 0) for chunk_seed in seeds for index in active]
            results = run_jobs(partial(self._simulate_chunk, {}), jobs, n_jobs, "simulating", progressbar)
            for index, (chunk, _) in zip(np.tile(active, len(seeds)), results, strict=True):
                chunks[index].append(chunk)
            any(
                warn_if_tail_dominates(terms) for _, terms in results if terms is not None
            )  # stops at the first warning
            error_ratios = np.array(
                [SimulatedRisk.from_chunks(chunks[index]).compute_error_ratio() for index in active]
            )
            active = active[error_ratios > 1]
            count += size * len(seeds)
            growth = np.clip(error_ratios[error_ratios > 1].min(initial=np.inf) ** 2, *GROWTH_RANGE)
            target_count = min(max_count, count * growth)
        logger.debug("simulation: up to %d data sets; %d values of theta are above tolerance", count, len(active))
        return [SimulatedRisk.from_chunks(theta_chunks) for theta_chunks in chunks]

    def _draw_normals(self, count: int, rng: np.random.Generator) -> NormalDraws:
        """Return ``count`` draws of ``z``: scrambled Sobol points or, in many dimensions, antithetic pairs."""
        if self.dimension <= MAX_SOBOL_DIMENSION:
            return NormalDraws.draw_standard(self.dimension, count, rng)
        half = rng.standard_normal((SOBOL_REPLICATE_COUNT, count // SOBOL_REPLICATE_COUNT // 2, self.dimension))
        return NormalDraws(np.hstack([half, -half]), np.ones((SOBOL_REPLICATE_COUNT, count // SOBOL_REPLICATE_COUNT)))

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the user's rule and loss may be infinite
    def _simulate_chunk(
        self, cache: dict[int, NormalDraws], theta: Array, size: int, seed: int, return_terms: bool
    ) -> tuple[SimulatedRisk, Array | None]:
        """Return the estimates from ``size`` data sets and, if ``return_terms``, the terms of the first rule's risk.

        ``cache`` keeps the draws for the next theta. It holds only the latest seed, which bounds the memory.
        """
        if (draws := cache.get(seed)) is None:
            cache.clear()
            draws = cache[seed] = self._draw_normals(size, np.random.default_rng([seed, 2]))
        losses, errors = self.evaluate_rules(theta, seed, draws.flat, validate=True)
        adapted = draws.adapt_proposal(
            lambda z: self.evaluate_rules(theta, seed, z)[0], np.random.default_rng([seed, 1]), losses
        )
        if adapted is not draws:
            losses, errors = self.evaluate_rules(theta, seed, adapted.flat)
        # The noise of a long sample is not part of z, so the loss may still be NaN at an adapted draw in the tails.
        is_valid = ~np.isnan(losses).any(axis=0)
        weights, losses = adapted.weights.ravel() * is_valid, np.where(is_valid, losses, 0)
        value = losses @ weights / weights.sum()
        # An infinite risk has no Monte Carlo error.
        terms = np.where(np.isfinite(value)[:, None], (losses - value[:, None]) * weights, 0)
        replicates = terms.reshape(len(terms), *adapted.weights.shape).mean(axis=2)
        # For a step function, all Sobol replicates can have the same error of one draw. So that is added.
        max_term = np.abs(terms).max(axis=1) / len(weights)
        mcse = np.hypot(replicates.std(axis=1, ddof=1) / np.sqrt(replicates.shape[1]), max_term)
        errors, weights = errors[is_valid], weights[is_valid] / weights.sum()
        bias = np.tensordot(weights, errors, 1)
        variance = np.tensordot(weights, (errors - bias) ** 2, 1)
        estimates = SimulatedRisk(value, mcse, bias, variance, draws.weights.size)
        return estimates, terms[:1].copy() if return_terms else None

    def evaluate_rules(self, theta: Array, seed: int, z: Array, validate: bool = False) -> tuple[Array, Array]:
        """Return the losses (series, data set), and the first rule's estimation errors for ``z`` (data set, dimension).

        ``seed`` gives the noise of a raw sample that is too long to be part of ``z``. If ``validate``, NaN raises.
        """
        evaluator, experiment = self.evaluator, self.evaluator.experiment
        z_statistic, z_prior, z_sample = np.split(z, np.cumsum([experiment.axes.size, self._prior_dimension]), axis=1)
        theta = np.asarray(theta)[None] if self.prior is None else self.prior.from_normal(z_prior)
        estimand = evaluator.compute_finite_estimand(theta) if validate else evaluator.compute_estimand(theta)
        statistic = experiment.simulate_statistic(theta, z_statistic)

        def compute_actions(rule: VectorisedRule) -> Array:
            call = rule.compute_checked_actions if validate else rule
            if not rule.uses_raw_sample:
                return call(statistic)
            rng, actions = np.random.default_rng(seed), []
            for chunk in slice_chunks(len(z), experiment.n):
                noise = z_sample[chunk] if z_sample.size else rng.standard_normal((len(z[chunk]), experiment.n))
                actions.append(call(experiment.simulate_sample(statistic[chunk], noise)))
            return np.concatenate(actions)

        actions = [compute_actions(rule) for rule in self.rules]
        losses = [evaluator(estimand, action) for action in actions]
        if validate and np.isnan(losses).any():
            raise ValueError("The loss is NaN for some of the rule's actions.")
        if len(losses) > 1:
            losses.append(np.where(losses[0] == losses[1], 0, losses[0] - losses[1]))
        return np.array(losses), actions[0] - estimand if evaluator.is_point_estimation else np.full(len(z), np.nan)


def _floor_power_of_two(value: float) -> int:
    return int(2 ** math.floor(math.log2(value)))
