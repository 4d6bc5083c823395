"""Detect an infinite expected loss in a simulation of an exact distribution.

Importance sampling follows a divergent tail until a few huge losses absorb all the others in rounding. The minimiser of
that average is arbitrary.
"""

import warnings
from collections.abc import Callable

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.bounds import ActionBounds
from bayesrule.decision.errors import INFINITE_LOSS_MESSAGE, NoBayesActionError, explain_negative_infinity
from bayesrule.decision.sources.sampling_error import ThinTailWarning
from bayesrule.decision.sources.source import Sample

# Distances from the origin in normal scores, up to where the density underflows.
RADII = np.linspace(0, 37, 257)


def has_thin_tail_warning(caught: list[warnings.WarningMessage]) -> bool:
    return any(issubclass(warning.category, ThinTailWarning) for warning in caught)


@np.errstate(all="ignore")  # the user's loss and the model's graph, out to where the density underflows
def validate_tail_decay(
    sample: Sample, compute_losses: Callable[[Sample], Array], bounds: ActionBounds, element: int = 0
) -> None:
    """Raise ``NoBayesActionError`` if loss times density diverges along a ray through the most influential draws.

    It diverges if it peaks at the last finite point of the ray, and there exceeds every loss in ``sample``.
    """
    if (simulation := sample.simulation) is None:
        return

    def evaluate_normal_scores(normal_scores: Array) -> Array:
        return compute_losses(simulation.from_normal(normal_scores[None])).ravel()

    max_loss = np.abs(compute_losses(sample)).max()
    proposal = simulation.normals.adapt_proposal(
        lambda normal_scores: [evaluate_normal_scores(normal_scores)], np.random.default_rng(0)
    )
    terms = np.nan_to_num(evaluate_normal_scores(proposal.flat) * proposal.weights.ravel())
    for normal_scores in proposal.flat[[terms.argmin(), terms.argmax()]]:
        ray = np.outer(RADII, normal_scores / np.linalg.norm(normal_scores))
        integrand = evaluate_normal_scores(ray) * np.exp(-(RADII**2) / 2)
        integrand = integrand[np.isfinite(integrand)]
        if len(integrand) and abs(integrand[-1]) >= np.abs(integrand).max() > max_loss:
            raise NoBayesActionError(
                INFINITE_LOSS_MESSAGE if integrand[-1] > 0 else explain_negative_infinity(bounds), element
            ) from None
