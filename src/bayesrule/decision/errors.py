"""The errors of a decision problem that has no Bayes action."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds

HEAVY_TAIL_REMEDY = (
    "Heavy tails can cause this: exp(theta) has an infinite mean under a Student t, such as a regression's posterior "
    "or predictive. Cap the quantity in the loss or the transform, as in np.minimum(np.exp(theta), cap), or use a "
    "loss that grows more slowly."
)
QUANTILE_REMEDY = (
    "For Absolute, Asymmetric or IntervalScore with an increasing transform, you can instead leave out transform and "
    "apply it to the action."
)
INFINITE_LOSS_MESSAGE = (
    "The expected loss is infinite for every action: its integral diverges, or needs values beyond floating point. "
    f"{HEAVY_TAIL_REMEDY} {QUANTILE_REMEDY}"
)
NO_MINIMUM_MESSAGE = "The expected loss has no minimum: it keeps falling. Check the sign of the loss, or give bounds."
UNDEFINED_LOSS_MESSAGE = (
    "The loss is NaN on the support of theta. If it is defined only for some actions, give bounds to those."
)


class NoBayesActionError(ValueError):
    """An element has no Bayes action. ``element`` is its index in the batch."""

    def __init__(self, message: str, element: int = 0) -> None:
        super().__init__(message)
        self.element = element


def raise_if_any(is_invalid: Array, message: str) -> None:
    """Raise ``NoBayesActionError`` for the first element at which ``is_invalid`` (element, ...) is true."""
    if is_invalid.any():
        raise NoBayesActionError(message, int(np.argwhere(is_invalid)[0, 0]))


def explain_negative_infinity(bounds: ActionBounds) -> str:
    """Return the message for an expected loss of -inf. It suggests ``bounds`` only if the action lacks them."""
    remedy = " If the loss itself keeps falling as the action moves, check its sign, or give bounds."
    return (
        "The expected loss has no minimum: it is negative and infinite for some actions, where its integral diverges "
        f"or overflows. {HEAVY_TAIL_REMEDY}{'' if np.isfinite([bounds.low, bounds.high]).all() else remedy}"
    )


@contextmanager
def reindex_errors(elements: Array | range) -> Iterator[None]:
    """Replace the index in a ``NoBayesActionError``, which counts within a batch, by that entry of ``elements``."""
    try:
        yield
    except NoBayesActionError as error:
        error.element = int(elements[error.element])
        raise
