"""Evaluate a loss for many pairs of an estimand and an action at once."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.losses.base import Loss, read_loss
from bayesrule.decision.losses.joint import Joint
from bayesrule.frequentist.experiments.base import Experiment
from bayesrule.frequentist.rules.calling import VectorisedRule, read_rule, simulate_example_statistics
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.tracing.callbacks import EXAMPLE_COUNT, VectorisedFunction, vectorise_elementwise
from bayesrule.numerics.tracing.row_independence import vectorise_rowwise


@dataclass(frozen=True, eq=False)
class LossEvaluator:
    """A loss for estimating ``transform(theta)``, or theta itself, in an experiment.

    ``axes`` are those of the estimand. The parameters of ``loss`` have one value for each of its elements.
    """

    experiment: Experiment
    loss: Loss
    transform: VectorisedFunction | None
    axes: Axes

    @classmethod
    @np.errstate(all="ignore")  # calls the user's functions at trial points
    def from_arguments(cls, experiment: Experiment, loss: Any, transform: Any, theta: Array) -> LossEvaluator:
        """Validate and vectorise the user's ``loss`` and ``transform``, by calling them at a few of ``theta``."""
        loss = read_loss(loss)
        probes = theta[np.arange(EXAMPLE_COUNT) * len(theta) // EXAMPLE_COUNT]
        if transform is not None and experiment.is_scalar:
            transform = vectorise_elementwise(transform, "transform", (probes[:, None],))
        elif transform is not None:
            transform = vectorise_rowwise(
                transform, "transform", simulate_example_statistics(experiment, probes[0], experiment.axes.size)
            )
        estimands = probes if transform is None else transform(probes)
        shape = estimands.shape[1:]
        axes = experiment.axes if shape == experiment.axes.shape else Axes.from_shape(shape, "element")
        aligned_loss: Loss = loss.align_parameters(axes)
        if aligned_loss.is_elementwise:
            values = estimands.ravel()[:EXAMPLE_COUNT]
            aligned_loss = aligned_loss.vectorise_function(values, np.roll(values, 2))
        return cls(experiment, aligned_loss, transform, axes)

    @property
    def action_shape(self) -> tuple[int, ...]:
        return (self.axes.shape if self.loss.is_elementwise else ()) + self.loss.action_shape

    @property
    def is_point_estimation(self) -> bool:
        """Whether an action has the shape of the estimand, and so has a bias and a variance."""
        return self.action_shape == self.axes.shape

    def prepare_rule(self, rule: Any, theta: Array) -> VectorisedRule:
        """Return the user's ``rule``, validated and vectorised by calling it on data from the middle of ``theta``."""
        return read_rule(rule, self.experiment, theta[len(theta) // 2], self.action_shape)

    @np.errstate(all="ignore")  # calls the user's transform at trial points
    def compute_estimand(self, theta: Array) -> Array:
        return theta if self.transform is None else self.transform(theta)

    def compute_finite_estimand(self, theta: Array) -> Array:
        values = self.compute_estimand(theta)
        if len(invalid := np.argwhere(~np.isfinite(values))):
            raise ValueError(f"The transform is not finite at theta = {theta[invalid[0][0]]}.")
        return values

    @np.errstate(all="ignore")  # calls the user's loss at trial points
    def __call__(self, estimands: Array, actions: Array) -> Array:
        """Return the losses (...) for ``estimands`` (..., *axes.shape) and ``actions`` (..., *action_shape)."""
        if not self.loss.is_elementwise:
            return self._evaluate_joint_loss(cast(Joint, self.loss), estimands, actions)
        if not self.axes.dims:
            return self.loss(estimands, actions)
        element_loss = self.loss.take(np.arange(self.axes.size).reshape(self.axes.shape))
        return element_loss(estimands, actions).sum(axis=tuple(range(-len(self.axes.dims), 0)))

    def _evaluate_joint_loss(self, loss: Joint, estimands: Array, actions: Array) -> Array:
        """A joint loss takes one action per call, so it needs a loop unless it depends only on the error."""
        shape, action_shape = self.axes.shape, self.action_shape
        batch_shape = np.broadcast_shapes(
            estimands.shape[: estimands.ndim - len(shape)], actions.shape[: actions.ndim - len(action_shape)]
        )
        estimands = np.broadcast_to(estimands, batch_shape + shape).reshape(-1, *shape)
        actions = np.broadcast_to(actions, batch_shape + action_shape).reshape(-1, *action_shape)
        if loss.is_shift_invariant:
            return loss.compute_draw_losses(estimands - actions, len(estimands), np.zeros(action_shape)).reshape(
                batch_shape
            )
        losses = [
            loss.compute_draw_losses(estimand[None], 1, action)
            for estimand, action in zip(estimands, actions, strict=True)
        ]
        return np.reshape(losses, batch_shape)
