"""The Bayes action under any loss, and the expected loss of any action."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array, Bounds, Numbers, Seed, Transform
from bayesrule.decision.bounds import ActionBounds, read_action_bounds
from bayesrule.decision.errors import INFINITE_LOSS_MESSAGE, NoBayesActionError, raise_if_any
from bayesrule.decision.joint.estimate import compute_joint_expected_loss, estimate_joint_action
from bayesrule.decision.losses.base import Loss, LossLike, read_loss
from bayesrule.decision.losses.joint import Joint
from bayesrule.decision.losses.objectives import describe_exact_method
from bayesrule.decision.results import Estimate, Expectation
from bayesrule.decision.scalar import exact
from bayesrule.decision.scalar.sample_average import select_examples
from bayesrule.decision.scalar.simulation import estimate_bayes_actions, estimate_expected_loss
from bayesrule.decision.sources.source import (
    SOBOL_DRAW_COUNT,
    PosteriorSource,
    Sample,
    Source,
    read_source,
    vectorise_transform,
)
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.arrays import read_array
from bayesrule.inputs.axes import Axes
from bayesrule.numerics.tracing.callbacks import VectorisedFunction

METHODS = ("auto", "formula", "quadrature", "draws")
# The quantile levels that span the bulk of a distribution. A transform need not be monotone, so two are too few.
BULK_LEVELS = np.linspace(0.02, 0.98, 25)


def bayes_estimate(
    source: Source,
    loss: LossLike,
    var_name: str | list[str] | None = None,
    transform: Transform | None = None,
    bounds: Bounds | None = None,
    integer: bool = False,
    method: str = "auto",
    random_seed: Seed = None,
    args: tuple[Numbers, ...] = (),
) -> Estimate:
    """Find the action with the minimum posterior expected loss. It needs no starting point or scale.

    Parameters
    ----------
    source : model, distribution or draws
        One of our models or a ``pm.Model``; a distribution of ours or a frozen one of SciPy's; or draws.
    loss : callable
        ``loss(theta, action)``. A plain function is elementwise; ``losses.Joint`` takes the whole vector.
    var_name : str or list of str, optional
        The variable. A list gives a ``Joint`` loss or a transform a dict of joint draws.
    transform : callable, optional
        The estimand: the loss sees ``transform(theta)``. On a vector it gets draws on the first axis.
    bounds : (low, high), optional
        Limits on the action. Each may be None, a number, or one number per element.
    integer : bool
        Allow only integers. Between two bounds they are all evaluated, and reach the loss with an integer type.
    method : {"auto", "formula", "quadrature", "draws"}
        By default, the first applicable of formula, quadrature and draws.
    random_seed : int or Generator, optional
        Used only if an exact posterior has to be sampled.
    args : tuple
        Values that differ by element, such as costs, each matched by label. The loss is called as
        ``loss(theta, action, *args)``.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> def loss(theta, action):
    ...     return 200 if action > theta else theta - action
    >>> round(br.bayes_estimate(br.Normal(100, 15), loss).action, 3)
    72.306
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    posterior, loss = read_source(source, var_name), read_loss(loss, args)
    if not loss.is_elementwise:
        if integer:
            raise ValueError("integer=True is for elementwise losses. To choose among integer vectors, use decide().")
        estimate = estimate_joint_action(posterior, cast(Joint, loss), transform, bounds, method, random_seed)
        return replace(estimate, mcse=estimate.mcse * posterior.error_factor)
    rng = np.random.default_rng(random_seed)
    problem = ElementwiseProblem.from_source(posterior, loss, transform, method, rng)
    action_bounds = read_action_bounds(bounds, problem.axes, integer)
    with _name_failing_element(problem.axes):
        solutions = [problem.minimise_term(term, action_bounds, method, rng) for term in problem.loss.parts]
    actions, values, errors, methods = zip(*solutions, strict=True)
    action_axes = loss.build_action_axes(problem.axes)
    return Estimate(
        action_axes.wrap_result(np.stack(actions, axis=-1)),
        problem.axes.wrap_result(sum(values)),
        action_axes.wrap_result(np.stack(errors, axis=-1) * posterior.error_factor),
        "quadrature" if "quadrature" in methods else methods[0],
    )


def expected_loss(
    source: Source,
    loss: LossLike,
    action: Numbers,
    var_name: str | list[str] | None = None,
    transform: Transform | None = None,
    random_seed: Seed = None,
    args: tuple[Numbers, ...] = (),
) -> Expectation:
    """Compute the posterior expected loss of an action.

    Parameters
    ----------
    source, loss, var_name, transform, random_seed, args
        As for ``bayes_estimate``.
    action : float or array
        One action, or one per element. For a scalar theta and an elementwise loss, any array of actions.

    Returns
    -------
    Expectation

    Examples
    --------
    >>> br.expected_loss(br.Normal(0, 2), br.losses.Squared(), action=1).value
    5.0
    """
    posterior, loss = read_source(source, var_name), read_loss(loss, args)
    labelled_action = read_array("action", action).require_finite()
    if not loss.is_elementwise:
        expectation = compute_joint_expected_loss(posterior, cast(Joint, loss), labelled_action, transform, random_seed)
        return replace(expectation, mcse=expectation.mcse * posterior.error_factor)
    shape = labelled_action.axes.shape
    batch_ndim = len(shape) - len(loss.action_shape)
    if batch_ndim < 0 or shape[batch_ndim:] != loss.action_shape:
        raise ValueError(f"The action must be (lower, upper) on its last axis, but has shape {shape}.")
    rng = np.random.default_rng(random_seed)
    problem = ElementwiseProblem.from_source(posterior, loss, transform, "auto", rng, labelled_action.axes[:batch_ndim])
    aligned = labelled_action.align_axes(loss.build_action_axes(problem.axes if batch_ndim else Axes()), "theta").values
    actions = np.broadcast_to(aligned.reshape(-1, len(loss.parts)), (problem.axes.size, len(loss.parts)))
    with _name_failing_element(problem.axes):
        value, error = problem.compute_expected_loss(actions, rng)
    return Expectation(problem.axes.wrap_result(value), problem.axes.wrap_result(error * posterior.error_factor))


@dataclass(frozen=True, eq=False)
class ElementwiseProblem:
    """An elementwise ``loss`` aligned with ``axes``, and the posterior of theta as exact marginals or as a sample.

    ``transform`` maps theta to the estimand. It is None beside a sample, to which it has been applied already.
    """

    axes: Axes
    loss: Loss
    posterior: Marginals | Sample
    transform: VectorisedFunction | None = None

    @classmethod
    def from_source(
        cls, source: PosteriorSource, loss: Loss, transform: Any, method: str, seed: Seed, action_axes: Axes = Loss.axes
    ) -> ElementwiseProblem:
        """Use exact marginals if ``method`` and ``transform`` allow it, and otherwise draws.

        A scalar theta is broadcast to the axes of the loss's parameters or, if they have none, to ``action_axes``.
        """

        def resolve_axes(theta_axes: Axes) -> Axes:
            if theta_axes.dims:
                return theta_axes.adopt_labels("The loss's parameter", loss.axes, "theta")
            return loss.axes if loss.axes.dims else action_axes

        if source.marginals is not None and method != "draws" and (transform is None or not source.axes.dims):
            axes = resolve_axes(source.axes)
            marginals = source.marginals if source.axes.dims else source.marginals.take(np.zeros(axes.size, dtype=int))
            vectorised = (
                None if transform is None else vectorise_transform(transform, source.marginals.compute_probe_values())
            )
            return cls(axes, loss.align_parameters(axes), marginals, vectorised)
        if method in ("formula", "quadrature"):
            raise ValueError(
                f"method={method!r} needs an exact distribution of theta, with a transform only on a scalar. "
                "Use method='draws'."
            )
        sample = source.draw_sample(seed, SOBOL_DRAW_COUNT).apply_transform(transform)
        logger.debug(
            "Expected loss by %s (method=%r, exact marginals: %s, transform: %s)",
            sample.describe_method(),
            method,
            source.marginals is not None,
            transform is not None,
        )
        axes = resolve_axes(sample.get_single_variable()[1])
        return cls(axes, loss.align_parameters(axes), sample.broadcast_variable(axes))

    def minimise_term(
        self, term: Loss, bounds: ActionBounds, method: str, rng: np.random.Generator
    ) -> tuple[Array, Array, Array, str]:
        """For one of ``loss.parts``, return the Bayes actions, their expected losses, their mcse and the method."""
        if isinstance(self.posterior, Sample):
            return *estimate_bayes_actions(self.posterior, term, bounds, rng), "draws"
        mcse = np.zeros(self.axes.size)
        may_use_formula = self.transform is None and method != "quadrature"
        if may_use_formula and (action := exact.compute_formula_action(self.posterior, term, bounds)) is not None:
            logger.debug("Bayes action by formula: %s has one for this distribution", type(term).__name__)
            value = exact.compute_exact_loss(self.posterior, term, None, action)
            raise_if_any(~np.isfinite(value), INFINITE_LOSS_MESSAGE)
            return action, value, mcse, "formula"
        if method == "formula":
            raise ValueError("The loss has no formula for this distribution, transform and bounds. Use method='auto'.")
        logger.debug(
            "Bayes action by %s: %s",
            describe_exact_method(self.posterior),
            "no formula, or its action violates bounds or integer"
            if may_use_formula
            else "method or transform excludes a formula",
        )
        return *exact.search_bayes_actions(self.posterior, term, self.transform, bounds), mcse, "quadrature"

    def compute_expected_loss(self, actions: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the expected loss of ``actions`` (element, term) and its mcse, each (element,)."""
        if isinstance(self.posterior, Sample):
            return estimate_expected_loss(self.posterior, self.loss, actions.reshape(-1, *self.loss.action_shape), rng)
        values = [
            exact.compute_exact_loss(self.posterior, term, self.transform, action)
            for term, action in zip(self.loss.parts, actions.T, strict=True)
        ]
        return np.sum(values, axis=0), np.zeros(self.axes.size)

    def compute_bulk_range(self, element: int) -> float:
        """Return the range of one element's estimand over the quantiles at ``BULK_LEVELS``."""
        if isinstance(self.posterior, Sample):
            draws = self.posterior.get_single_variable()[0][..., element]
            quantiles = np.quantile(draws, BULK_LEVELS, weights=self.posterior.weights, method="inverted_cdf")
        else:
            quantiles = self.posterior.take([element]).ppf(BULK_LEVELS)
        return float(np.ptp(quantiles if self.transform is None else self.transform(quantiles)))

    def compute_loss_curve(self, element: int, actions: Array) -> Array:
        """Return one element's expected loss at each of ``actions``, or NaN where it is undefined."""
        index = np.full(len(actions), element)
        loss = self.loss.take(index)
        if not isinstance(self.posterior, Sample):
            return exact.compute_exact_loss(self.posterior.take(index), loss, self.transform, actions, strict=False)
        draws = self.posterior.get_single_variable()[0][..., element]
        loss = loss.vectorise_function(select_examples(self.posterior), actions).take([0])
        with np.errstate(all="ignore"):  # the user's loss, at trial actions
            losses = (loss(draws, action[None]) for action in actions)
            return np.array([np.average(values, weights=self.posterior.weights) for values in losses])


@contextmanager
def _name_failing_element(axes: Axes) -> Iterator[None]:
    """Convert a ``NoBayesActionError`` to a ``ValueError`` that has the label of the element."""
    try:
        yield
    except NoBayesActionError as error:
        location = f" This is so for {axes.format_element_names('element')[error.element]}." if axes.dims else ""
        raise ValueError(f"{error}{location}") from None
