"""Minimax rules, with lower and upper bounds on the minimax risk."""

from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Bounds
from bayesrule._warnings import warn_at_call_site
from bayesrule.decision.bounds import read_action_bounds
from bayesrule.decision.losses.base import LossLike, read_loss
from bayesrule.decision.losses.catalogue import Squared
from bayesrule.decision.scalar import exact
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.distributions.families.univariate import Beta
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.minimax.bounded import BoundedProblem
from bayesrule.frequentist.minimax.result import Minimax
from bayesrule.frequentist.risk.bayes import bayes_rule
from bayesrule.frequentist.rules.base import mle
from bayesrule.inputs.axes import Axes


def minimax(experiment: Experiment, loss: LossLike, bounds: Bounds | None = None) -> Minimax:
    """Return the rule that minimises the maximum risk, with a least favourable prior.

    Parameters
    ----------
    experiment : Binomial, NormalMean or Linear
        A normal mean needs bounds, unless the loss is a symmetric, bowl-shaped one from the catalogue.
    loss : callable
        Convex in the action.
    bounds : (low, high), optional
        The range that theta is known to lie in.

    Returns
    -------
    Minimax

    Examples
    --------
    >>> result = br.minimax(br.experiments.NormalMean(sigma=1), br.losses.Squared(), bounds=(-1, 1))
    >>> round(result.upper, 6), result.prior.atoms.values
    (0.4496, array([-1.,  1.]))
    """
    limits, parsed_loss = read_action_bounds(bounds, Axes()), read_loss(loss)
    min_theta, max_theta = read_experiment(experiment).support
    low = min_theta if np.isinf(limits.low[0]) else float(limits.low[0])
    high = max_theta if np.isinf(limits.high[0]) else float(limits.high[0])
    if low < min_theta or high > max_theta:
        raise ValueError(f"bounds must lie within [0, 1] for a binomial rate, but are {bounds!r}.")
    if experiment.is_discrete and bounds is None and parsed_loss == Squared():
        return _solve_binomial_squared_error(experiment)
    if np.isinf([low, high]).all() and parsed_loss.bowl:
        return _solve_unbounded_normal(experiment, parsed_loss)
    if np.isinf([low, high]).any() or not experiment.is_scalar:
        raise ValueError(
            "Without two finite bounds, minimax is known only for a symmetric, bowl-shaped loss from br.losses, "
            "such as Squared(), with no bounds at all. With bounds it takes a Binomial or NormalMean experiment."
        )
    if parsed_loss.action_shape or not parsed_loss.is_elementwise:
        raise TypeError(f"minimax needs a loss with one number for its action, not {type(loss).__name__}.")
    if low == high:
        raise ValueError(f"bounds {bounds!r} fix theta, so there is nothing to estimate.")
    # Every stage evaluates the user's loss up to the bounds, where it may be infinite. The certificate detects that.
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        result = BoundedProblem(experiment, loss, low, high).solve_game()
    if not result.converged:
        warn_at_call_site(f"The minimax bracket did not close: it is [{result.lower:.6g}, {result.upper:.6g}].")
    return result


def _solve_binomial_squared_error(experiment: Experiment) -> Minimax:
    """Return the Bayes rule for Beta(√n / 2, √n / 2), whose risk is constant (Hodges and Lehmann 1950)."""
    logger.debug("minimax: a formula, because the loss is squared error and the binomial rate has no bounds")
    sqrt_n = experiment.n**0.5
    prior, value = Beta(sqrt_n / 2, sqrt_n / 2), 1 / (4 * (sqrt_n + 1) ** 2)
    rule = bayes_rule(experiment, prior, Squared())
    return Minimax(rule, prior, value, value, True, experiment, Squared(), experiment.support)


def _solve_unbounded_normal(experiment: Experiment, loss: Any) -> Minimax:
    """Return least squares, whose risk is constant and is the limit of the Bayes risks of ever wider priors."""
    logger.debug("minimax: least squares, because the loss is bowl-shaped and theta has no bounds")
    aligned_loss, zero = loss.align_parameters(experiment.axes), np.zeros(experiment.axes.size)
    if aligned_loss.is_elementwise:
        errors = Normals(zero, experiment.compute_standard_errors(zero)[0])
        value = float(exact.compute_exact_loss(errors, aligned_loss, None, zero).sum())
    else:
        factor = experiment.compute_covariance_factor(zero)[0]
        value = aligned_loss.compute_loss_from_moments(zero, factor @ factor.T, zero)
    return Minimax(mle(experiment), Flat(), value, value, True, experiment, loss, experiment.support)
