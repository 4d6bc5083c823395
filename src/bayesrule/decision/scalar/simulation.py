"""Estimate expected losses and Bayes actions from a sample, under an elementwise loss.

If the sample was simulated from an exact distribution, adaptive importance sampling adds draws where losses are rare.
"""

from collections.abc import Iterator

import numpy as np

from bayesrule._types import Array
from bayesrule._warnings import warn_at_call_site
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import reindex_errors
from bayesrule.decision.losses.base import Loss
from bayesrule.decision.scalar.sample_average import iterate_batches, minimise_sample_average, select_examples
from bayesrule.decision.scalar.tail_decay import has_thin_tail_warning, validate_tail_decay
from bayesrule.decision.sources import sampling_error
from bayesrule.decision.sources.source import Sample

# The proposal is adapted to the loss of the latest action, at most this many times.
MAX_ADAPTATIONS = 4
# It has converged when the action is within this many standard errors of one that it was adapted to.
CONVERGENCE_ERRORS = 3


@np.errstate(over="ignore", invalid="ignore")  # losses may be infinite
def estimate_expected_loss(sample: Sample, loss: Loss, action: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return each element's average loss at ``action`` (element, ...), and its Monte Carlo standard error."""
    sample = _adapt_proposal(sample, loss, [action], rng)
    vectorised = loss.vectorise_function(select_examples(sample), action)
    value, error = np.empty((2, len(action)))
    for batch, values in iterate_batches(sample):
        with np.errstate(all="ignore"):  # the user's loss
            losses = vectorised.take(np.s_[batch, None, None])(values, action[batch, None, None])
        with reindex_errors(range(len(action))[batch]):
            value[batch], error[batch] = sampling_error.estimate_mean(losses, sample.is_replicated, sample.weights)
    if sampling_error.is_constant(value, error).all():
        warn_at_call_site(
            f"The loss was the same at all {sample.draw_count:,} draws. If it differs anywhere, that is too rare or "
            "too narrow to have been sampled, and the mcse cannot allow for its size.",
            sampling_error.ThinTailWarning,
        )
    return value, sampling_error.apply_error_floor(value, error, sample.draw_count)


def estimate_bayes_actions(
    sample: Sample, loss: Loss, bounds: ActionBounds, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return each element's best action, its average loss, and the Monte Carlo standard error of the action."""
    if sample.simulation is None:
        return minimise_sample_average(sample, loss, bounds)

    def validate_element_tails(element: int) -> None:
        element_loss = loss.vectorise_function(select_examples(sample), action).take([element])

        def compute_losses(trial: Sample) -> Array:
            return element_loss(trial.get_single_variable()[0][..., element].ravel(), action[[element]])

        validate_tail_decay(sample, compute_losses, bounds, element)

    with sampling_error.defer_warnings() as deferred:
        action, value, error = minimise_sample_average(sample, loss, bounds)
    trial_actions = [action]
    if not loss.bowl:  # a rare loss or gain may vanish at exactly this action, as a lottery's does at a stake of 0
        spread = np.maximum(sample.get_single_variable()[0].std(axis=(0, 1)), bounds.is_integer)
        trial_actions += list(bounds.project_actions(action[:, None] + spread[:, None] * [-1, 1]).T)
    for _ in range(MAX_ADAPTATIONS):
        if (adapted := _adapt_proposal(sample, loss, trial_actions, rng)) is sample:
            break
        try:
            with sampling_error.defer_warnings() as deferred:
                action, value, error = minimise_sample_average(adapted, loss, bounds)
        except ValueError:  # at the added draws, a divergent loss overflows or is NaN
            for element in range(len(action)):
                validate_element_tails(element)
            raise
        if (np.abs(action - np.array(trial_actions)) <= CONVERGENCE_ERRORS * error).any(axis=0).all():
            break
        trial_actions.append(action)
    if has_thin_tail_warning(deferred):  # a divergent average is far larger than the others
        validate_element_tails(int(np.abs(value).argmax()))
    sampling_error.reissue_warnings(deferred)
    return action, value, error


def _adapt_proposal(sample: Sample, loss: Loss, trial_actions: list[Array], rng: np.random.Generator) -> Sample:
    """Return ``sample`` with importance draws for any rare loss, of any element, at any of ``trial_actions``."""
    if sample.simulation is None:
        return sample
    vectorised = loss.vectorise_function(select_examples(sample), trial_actions[0])

    def iterate_losses(trial: Sample) -> Iterator[Array]:
        for batch, values in iterate_batches(trial):
            theta = values.reshape(len(values), -1)
            for action in trial_actions:
                losses = vectorised.take(np.s_[batch, None])(theta, action[batch, None])
                yield from np.where(np.isfinite(theta), losses, np.nan)

    return sample.add_importance_draws(iterate_losses, rng)
