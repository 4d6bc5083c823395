"""The Bayes action under a Joint loss, and the expected loss of a given action.

A quadratic loss has closed forms. Any other is averaged over draws, with importance sampling for rare large losses.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array, Seed
from bayesrule._warnings import warn_at_call_site
from bayesrule.decision.bounds import ActionBounds, read_action_bounds
from bayesrule.decision.errors import INFINITE_LOSS_MESSAGE, NoBayesActionError
from bayesrule.decision.joint.action_error import Blocks, estimate_runner_up_error, prefer_centre, refine_minimum
from bayesrule.decision.joint.descent import Point
from bayesrule.decision.joint.objective import SampleAverage, build_oblique_direction
from bayesrule.decision.joint.plateau import find_plateau_centre
from bayesrule.decision.joint.search import find_minima, generate_candidates
from bayesrule.decision.losses.joint import MAX_ACTION_SIZE, Joint, Quadratic
from bayesrule.decision.results import Estimate, Expectation
from bayesrule.decision.scalar.tail_decay import has_thin_tail_warning, validate_tail_decay
from bayesrule.decision.sources import sampling_error
from bayesrule.decision.sources.source import SOBOL_DRAW_COUNT, PosteriorSource, Sample
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.tracing.independence import validate_draw_independence

# The importance proposal is adapted to this many of the lowest minima, since a rare loss or gain can reorder them.
MAX_ADAPTED_MINIMA = 16
# Adapting moves the minimum further into a tail, so it is repeated until the minimum is stable, up to this many times.
MAX_ADAPTATIONS = 4
UNTRACEABLE_WARNING = (
    "The Joint loss uses the action in a way that cannot be traced, as float(a[0]), math.exp(a[0]), "
    "np.asarray(a, dtype=float), a.argmax() and compiled code do. If it has a threshold there, the search may have "
    "missed a better action beyond it. Apply NumPy's operators and functions to the action as it is given: a[0], "
    "np.exp(a[0]), w @ a, a == a.max()."
)


# The losses may be infinite or NaN at trial actions and far in the tails. The whole search computes with such values.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def estimate_joint_action(
    source: PosteriorSource, loss: Joint, transform: Any, bounds: Any, method: str, seed: Seed
) -> Estimate:
    """Return the Bayes action under a Joint loss. The arguments are those of ``bayes_estimate``."""
    if (
        isinstance(loss, Quadratic)
        and source.marginals is not None
        and transform is None
        and method in ("auto", "formula")
    ):
        aligned, axes, mean = (
            loss.align_parameters(source.axes),
            loss.build_action_axes(source.axes),
            source.marginals.mean(),
        )
        if (
            read_action_bounds(bounds, axes).is_feasible(mean)
            and (covariance := _get_covariance(source, source.marginals)) is not None
        ):
            logger.debug("The Bayes action is the exact mean, since the loss is Quadratic and no bound is active")
            value = aligned.compute_loss_from_moments(mean, covariance, mean)
            return Estimate(axes.wrap_result(mean), value, axes.wrap_result(np.zeros(axes.size)), "formula")
    if method in ("formula", "quadrature"):
        raise ValueError(f"method={method!r} does not apply to this Joint loss. Use method='draws'.")
    rng = np.random.default_rng(seed)
    base_sample, loss, axes = _prepare_simulation(source, loss, transform, rng)
    limits = read_action_bounds(bounds, axes)
    result = _estimate_mean(loss, base_sample, rng) if isinstance(loss, Quadratic) else None
    if result is None or not limits.is_feasible(result[0]):
        result = _minimise_average(loss, base_sample, limits, rng)
    action, error, sample = result
    with sampling_error.defer_warnings() as deferred:
        mean, _ = sampling_error.estimate_mean(
            _compute_losses(loss, sample, action), sample.is_replicated, sample.weights
        )
    if has_thin_tail_warning(deferred):
        validate_tail_decay(base_sample, partial(_compute_losses, loss, action=action), limits)
    sampling_error.reissue_warnings(deferred)
    return Estimate(axes.wrap_result(action), float(mean[0]), axes.wrap_result(error), "draws")


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # a loss may be infinite or NaN for some draws
def compute_joint_expected_loss(
    source: PosteriorSource, loss: Joint, labelled_action: Any, transform: Any, seed: Seed
) -> Expectation:
    """Return the expected Joint loss of an action. The arguments are those of ``expected_loss``."""
    marginals = source.marginals if transform is None else None
    if isinstance(loss, Quadratic) and marginals is not None:
        covariance = _get_covariance(source, marginals)
        if covariance is not None:
            action = labelled_action.align_axes(source.axes, "the action").values
            return Expectation(
                loss.align_parameters(source.axes).compute_loss_from_moments(marginals.mean(), covariance, action), 0.0
            )
    rng = np.random.default_rng(seed)
    base_sample, loss, axes = _prepare_simulation(source, loss, transform, rng)
    action = labelled_action.align_axes(axes, "the action").values
    _validate_loss(loss, base_sample, action)
    sample = _adapt_sample(loss, base_sample, [action], rng)
    mean, error = sampling_error.estimate_mean(
        _compute_losses(loss, sample, action), sample.is_replicated, sample.weights
    )
    if sample.simulation is not None:
        error = sampling_error.apply_error_floor(mean, error, sample.draw_count)
    return Expectation(float(mean[0]), float(error[0]))


def _get_covariance(source: PosteriorSource, marginals: Marginals) -> Array | None:
    """Return the exact covariance of theta, or None if it is unknown. Raise ValueError if a variance is infinite."""
    if not np.isfinite(marginals.var()).all():
        raise ValueError(INFINITE_LOSS_MESSAGE)
    assert source.get_joint_distribution is not None
    return source.get_joint_distribution().compute_covariance()


def _prepare_simulation(
    source: PosteriorSource, loss: Joint, transform: Any, rng: np.random.Generator
) -> tuple[Sample, Joint, Axes]:
    """Return draws of the transformed theta, the loss aligned with its labels, and the axes of an action."""
    sample = source.draw_sample(rng, SOBOL_DRAW_COUNT).apply_transform(transform)
    theta_axes = Axes() if sample.is_keyed_by_name else sample.get_single_variable()[1]
    return (
        sample,
        loss.align_parameters(theta_axes).cast_args(sample.to_arrays(), sample.draw_count),
        loss.build_action_axes(theta_axes),
    )


def _compute_losses(loss: Joint, sample: Sample, action: Array) -> Array:
    """Return the losses of ``action`` as (1, chain, draw)."""
    return loss.compute_draw_losses(sample.to_arrays(), sample.draw_count, action).reshape(1, *sample.shape)


def _validate_loss(loss: Joint, sample: Sample, action: Array) -> None:
    """Raise ValueError if the loss for one draw depends on the other draws."""
    losses = _compute_losses(loss, sample, action).ravel()
    validate_draw_independence(
        "The loss", losses, lambda indices: _compute_losses(loss, sample.take(indices), action).ravel()
    )


def _build_average(loss: Joint, sample: Sample, limits: ActionBounds) -> SampleAverage:
    weights = np.ones(sample.draw_count) if sample.weights is None else sample.weights.ravel()
    return SampleAverage.from_draws(loss, sample.to_arrays(), weights, limits)


def _adapt_sample(loss: Joint, sample: Sample, actions: list[Array], rng: np.random.Generator) -> Sample:
    """Return ``sample`` with weighted draws added wherever one of the ``actions`` has a rare large loss."""
    return sample.add_importance_draws(lambda trial: (_compute_losses(loss, trial, action) for action in actions), rng)


def _adapt_sample_to_minima(sample: Sample, minima: list[Point], rng: np.random.Generator) -> Sample:
    """As ``_adapt_sample``, for the lowest ``minima`` and for two neighbours of the best.

    Each minimum is evaluated in its own region, since an action on a threshold may lack a rare loss that lies just
    inside. The neighbours are included since a rare loss can be zero at the minimum and still determine its location.
    """
    best = minima[0]
    step, unrestricted = best.scale * build_oblique_direction(len(best.scale)), best.average.unrestricted
    neighbours = [best.replace_action(unrestricted.clip(best.action + sign * step), unrestricted) for sign in (1, -1)]

    def generate_losses(trial: Sample) -> Iterator[Array]:
        average = _build_average(unrestricted.loss, trial, unrestricted.limits)
        for point in [*minima[:MAX_ADAPTED_MINIMA], *neighbours]:
            yield replace(average, region=point.average.region).compute_losses(point.action)

    return sample.add_importance_draws(generate_losses, rng)


def _estimate_mean(loss: Quadratic, base_sample: Sample, rng: np.random.Generator) -> tuple[Array, Array, Sample]:
    """Return the mean of theta, which is the unconstrained Bayes action, its error, and the sample that gave them."""
    sample = _adapt_sample(loss, base_sample, [base_sample.get_single_variable()[0].mean(axis=(0, 1))], rng)
    mean, error = sampling_error.estimate_mean(
        sample.get_single_variable()[0].transpose(2, 0, 1), sample.is_replicated, sample.weights
    )
    return mean, error, sample


def _minimise_average(
    loss: Joint, base_sample: Sample, limits: ActionBounds, rng: np.random.Generator
) -> tuple[Array, Array, Sample]:
    """Return the best action, its error, and the sample that gave them. Searches alternate with adapting the sample."""
    if len(limits.low) > MAX_ACTION_SIZE:
        raise ValueError(f"action_shape has {len(limits.low):,} elements, over the limit of {MAX_ACTION_SIZE}.")
    average = _build_average(loss, base_sample, limits)
    candidates = generate_candidates(average)
    _validate_loss(loss, base_sample, candidates.actions[1])
    sample = base_sample
    try:
        minima = find_minima(average, candidates)
    except NoBayesActionError:
        logger.debug(
            "The average Joint loss has no minimum on the base sample, so a rare loss that bounds it is sought"
        )
        sample = _adapt_sample(loss, base_sample, candidates.actions[:MAX_ADAPTED_MINIMA], rng)
        if sample is base_sample:
            raise
        minima = find_minima(_build_average(loss, sample, limits), candidates)
    for _ in range(MAX_ADAPTATIONS if base_sample.simulation else 0):
        previous = minima[0].action
        if (adapted := _adapt_sample_to_minima(base_sample, minima, rng)) is base_sample:
            break
        sample = adapted
        extended = replace(candidates, actions=[*candidates.actions, previous])
        try:
            minima = find_minima(_build_average(loss, sample, limits), extended)
        except ValueError:  # at the added draws, a loss with an infinite mean overflows or is NaN
            validate_tail_decay(base_sample, partial(_compute_losses, loss, action=previous), limits)
            raise
        if minima[0].compute_distance(previous) < 1:
            break
    _validate_loss(loss, base_sample, minima[0].action)
    if any(point.average.region.is_untraceable for point in minima):
        warn_at_call_site(UNTRACEABLE_WARNING)

    blocks = Blocks.from_point(minima[0], sample.shape, sample.is_replicated)
    best, error = refine_minimum(minima[0], blocks)
    if sample.is_replicated and not sample.is_keyed_by_name:
        best, error = prefer_centre(best, error, base_sample.get_single_variable()[0].mean(axis=(0, 1)), blocks)
    runner_up_error = estimate_runner_up_error(best, minima[1:], blocks)
    action, error = find_plateau_centre(best, error)
    return action, np.hypot(error, runner_up_error), sample
