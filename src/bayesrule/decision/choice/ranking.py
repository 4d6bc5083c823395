"""Rank a list of actions over a sample: their expected losses, their probabilities of being best, and the EVPI."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.decision.choice.named_actions import NamedActions
from bayesrule.decision.sources import sampling_error
from bayesrule.decision.sources.source import Sample
from bayesrule.numerics.autocorrelation import compute_block_means
from bayesrule.numerics.importance.rare_events import SOBOL_REPLICATE_COUNT

# The best action is compared with this many runners-up.
RUNNER_UP_COUNT = 3
# It must be lower than each by this many standard errors of the difference.
MIN_SEPARATION = float(special.stdtrit(SOBOL_REPLICATE_COUNT - 1, 0.9975))
# Expected losses within this relative distance differ by rounding alone.
TIE_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class ActionRanking:
    """The numbers of a ``Decision``. The arrays are (action,)."""

    expected_loss: Array
    mcse: Array
    regret_mcse: Array
    prob_best: Array
    evpi: float
    evpi_mcse: float
    too_close: bool

    @property
    def best_index(self) -> int:
        return int(self.expected_loss.argmin())

    @classmethod
    def from_exact_values(cls, expected_loss: Array, prob_best: Array, evpi: float) -> ActionRanking:
        lowest = expected_loss[find_best_action(expected_loss)]
        tie_count = np.sum(expected_loss - lowest <= TIE_TOLERANCE * (abs(lowest) + evpi))
        no_error = np.zeros(len(expected_loss))
        return cls(expected_loss, no_error, no_error, prob_best, evpi, evpi_mcse=0.0, too_close=bool(tie_count > 1))


def find_best_action(expected_loss: Array) -> int:
    """Return the index of the lowest ``expected_loss``, which must be finite."""
    if not np.isfinite(expected_loss.min()):
        raise ValueError("The expected loss is infinite for every action, or is minus infinity for one.")
    return int(expected_loss.argmin())


class RunningMinimum:
    """The pointwise minimum of the losses of actions that are added in turn. It stores one bit per action and point.

    At each point, ``first_action`` is the first action to attain ``value``, and ``tie_count`` is how many attain it.
    """

    def __init__(self, point_count: int) -> None:
        self.value = np.full(point_count, np.inf)
        self.first_action, self.tie_count = np.zeros(point_count, dtype=int), np.zeros(point_count)
        self._packed_masks: list[Array] = []

    def add_action(self, losses: Array) -> None:
        is_lower, is_minimal = losses < self.value, losses <= self.value
        self.first_action[is_lower], self.tie_count[is_lower] = len(self._packed_masks), 0
        self.tie_count += is_minimal
        self._packed_masks.append(np.packbits(is_minimal))
        np.fmin(self.value, losses, out=self.value)

    def compute_prob_best(self, masses: Array) -> Array:
        """Return the total of ``masses`` (point,) at which each action is best. Tied actions divide a mass equally."""
        divided_masses = masses / np.maximum(self.tie_count, 1)
        masks = (np.unpackbits(bits, count=len(masses)).view(bool) for bits in self._packed_masks)
        totals = [divided_masses @ (mask & (self.first_action <= action)) for action, mask in enumerate(masks)]
        return np.minimum(totals, 1.0)  # rounding can carry a total past 1


def rank_by_summation(actions: NamedActions, support: Sample) -> ActionRanking:
    """Rank ``actions`` exactly, over the ``support`` of a discrete distribution weighted by its masses."""
    assert support.weights is not None
    masses, minimum = support.weights.ravel() / support.draw_count, RunningMinimum(support.draw_count)
    means, best_losses = [], np.zeros(())
    for losses in actions.iterate_losses(support, validate=True):
        means.append(losses @ masses if losses.ndim else float(losses))
        best_losses = losses if np.argmin(means) == len(means) - 1 else best_losses
        minimum.add_action(losses)
    find_best_action(np.array(means))
    evpi = float((best_losses - minimum.value) @ masses)
    return ActionRanking.from_exact_values(np.array(means), minimum.compute_prob_best(masses), evpi)


def rank_by_sampling(
    actions: NamedActions, sample: Sample, rng: np.random.Generator, error_factor: float
) -> ActionRanking:
    """Rank ``actions`` over ``sample``. A simulation gets importance draws for rare losses and rare regrets."""
    with sampling_error.defer_warnings() as deferred:
        ranking = _average_losses(actions.iterate_losses(sample, validate=True), sample, error_factor)

    def iterate_losses_and_regret(trial: Sample) -> Iterator[Array]:
        min_losses = best_losses = np.full(trial.draw_count, np.inf)
        for action, losses in enumerate(actions.iterate_series(trial)):
            min_losses = np.minimum(min_losses, losses)
            best_losses = losses if action == ranking.best_index else best_losses
            yield losses
        yield best_losses - min_losses

    if (adapted := sample.add_importance_draws(iterate_losses_and_regret, rng)) is not sample:
        return _average_losses(actions.iterate_losses(adapted), adapted, error_factor)
    sampling_error.reissue_warnings(deferred)
    return ranking


def _average_losses(losses_by_action: Iterable[Array], sample: Sample, error_factor: float) -> ActionRanking:
    """Return the ranking, in one pass. Only the lowest actions' losses are kept, which bounds the memory."""

    def estimate_scalar_mean(values: Array) -> tuple[float, float]:
        mean, error = sampling_error.estimate_mean(
            values.reshape(1, *sample.shape), sample.is_replicated, sample.weights
        )
        return float(mean[0]), float(error[0]) * error_factor

    minimum = RunningMinimum(sample.draw_count)
    means, errors, is_certain, blocks = [], [], [], []
    kept_losses: dict[int, Array] = {}
    for action, losses in enumerate(losses_by_action):
        mean, error = estimate_scalar_mean(losses) if losses.ndim else (float(losses), 0.0)
        means.append(mean)
        errors.append(error)
        is_certain.append(not losses.ndim or np.isinf(mean))
        blocks.append(_compute_block_deviations(losses, mean, sample))
        minimum.add_action(losses)
        kept_losses[action] = np.broadcast_to(losses, sample.draw_count)
        lowest_actions = sorted(kept_losses, key=means.__getitem__)[: RUNNER_UP_COUNT + 1]
        kept_losses = {index: kept_losses[index] for index in lowest_actions}

    expected_loss, mcse = np.array(means), np.array(errors)
    best = find_best_action(expected_loss)
    best_losses = kept_losses.pop(best)
    # The actions have common random numbers, so a difference has a far smaller error than either of its terms.
    block_regrets = np.array(blocks) - blocks[best]
    regret_mcse = error_factor * sampling_error.compute_standard_error(block_regrets, sample.is_replicated)
    with sampling_error.defer_warnings():  # the tails of each action's losses were tested above
        evpi, evpi_mcse = estimate_scalar_mean(best_losses - minimum.value)
        gaps = [estimate_scalar_mean(losses - best_losses) for losses in kept_losses.values()]
    too_close = any(gap <= MIN_SEPARATION * error + TIE_TOLERANCE * np.abs(best_losses).mean() for gap, error in gaps)
    if not all(is_certain):  # equal draws do not prove that an error is 0
        floor = sampling_error.compute_error_floor(expected_loss, sample.draw_count)
        regret_floor = sampling_error.compute_error_floor(expected_loss - expected_loss[best], sample.draw_count)
        is_exact = np.isinf(means) | (np.arange(len(means)) == best) | (np.array(is_certain) & is_certain[best])
        mcse = np.where((mcse > 0) | is_certain, mcse, floor)
        regret_mcse = np.where(is_exact, 0.0, np.where(regret_mcse > 0, regret_mcse, regret_floor))
        evpi_mcse = (evpi_mcse or floor) if len(means) > 1 else 0.0
    masses = (np.ones(sample.draw_count) if sample.weights is None else sample.weights.ravel()) / sample.draw_count
    return ActionRanking(
        expected_loss, mcse, regret_mcse, minimum.compute_prob_best(masses), evpi, evpi_mcse, too_close
    )


def _compute_block_deviations(losses: Array, mean: float, sample: Sample) -> Array:
    """Return block means (chain, block) of the weighted ``losses - mean``, which determine the error of the mean."""
    deviations = np.broadcast_to(losses - mean if np.isfinite(mean) else 0.0, sample.draw_count).reshape(
        1, *sample.shape
    )
    weighted = deviations if sample.weights is None else deviations * sample.weights
    return (weighted.mean(axis=2, keepdims=True) if sample.is_replicated else compute_block_means(weighted))[0]
