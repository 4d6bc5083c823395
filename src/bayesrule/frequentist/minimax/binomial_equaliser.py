"""The minimax rule for a binomial rate under a linear loss, as an equaliser rule found by Remez's exchange algorithm.

The risk has a kink at each action, and a local maximum between each two kinks. The minimax rule makes those maxima
equal, and the least favourable prior has an atom at each. That is too many atoms for a linear program, so each
iteration locates the maxima and takes a Newton step towards equal risks.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy  # its linear algebra loads on first use
from scipy import special

from bayesrule._types import Array
from bayesrule.frequentist.minimax.game import Game, Strategy
from bayesrule.frequentist.minimax.linear_loss import LinearLoss
from bayesrule.numerics.optimize.local_maxima import find_highest_maxima
from bayesrule.numerics.tracing.breakpoints import fit_parabola

# Three to eight steps are usual.
MAX_NEWTON_STEPS = 30
# Near 0 and 1 a count is very improbable at the rate that it estimates, so oscillating actions hardly change the risk,
# and the Jacobian is nearly singular. This ridge, relative to the gradient of the loss, regularises it.
RIDGE = 1e-5
# As in Levenberg's method, the ridge is raised by this fraction of the relative range of the maxima.
DAMPING = 3e-3
# A maximum is located by two parabolic interpolations, whose points are these fractions of its interval apart.
PARABOLA_STEPS = (1 / 4, 1 / 50)
# An atom stays this fraction of its interval away from each kink, so that the second parabola spans no kink.
KINK_MARGIN = PARABOLA_STEPS[-1]
# An interval of more grid steps than this (at most half a standard error) is searched from this many points instead.
MAX_PARABOLA_WIDTH, SEARCH_POINT_COUNT = 6, 33


def equalise_binomial_risk(game: Game, loss: LinearLoss, tolerance: float) -> tuple[Strategy, Array]:
    """Return a prior and an action per count with a relative duality gap within ``tolerance``, or the last iterate."""
    actions = _initialise_actions(game, loss)
    for _ in range(MAX_NEWTON_STEPS):
        atoms = _find_risk_maxima(game, actions)
        risks = game.compute_risk(atoms, actions)
        # The count whose action is between each two atoms. If an end interval has none, the nearest clipped count.
        counts = np.searchsorted(actions, atoms[:-1], side="right")
        counts[0] = np.searchsorted(actions, atoms[1]) - 1
        jacobian = game.compute_probabilities(atoms)[:, counts] * loss.compute_gradients(len(counts))
        ridge = (RIDGE + DAMPING * np.ptp(risks) / risks.max()) * (loss.under + loss.over)
        masses, step = _compute_newton_step(risks, jacobian, ridge)
        prior = Strategy(atoms, masses).prune_atoms()
        max_risk = max(risks.max(), game.compute_risk(np.union1d(game.grid, actions), actions).max())
        if game.compute_lower_bound(prior) >= (1 - tolerance) * max_risk:
            break
        actions = _extend_actions(game, counts, actions[counts] + step)
    return prior, actions


def _initialise_actions(game: Game, loss: LinearLoss) -> Array:
    """Return ``x / n``, shrunk until its bias at each bound costs the asymptotic maximum risk."""
    low, high = game.grid[[0, -1]]
    standard_error = game.experiment.compute_covariance_factor(np.clip([1 / 2], low, high)).item()
    density = np.exp(-(special.ndtri(loss.quantile_level) ** 2) / 2) / np.sqrt(2 * np.pi)
    risk = (loss.under + loss.over) * density * standard_error
    estimate_range = [low - risk / loss.over, high + risk / loss.under]
    return np.interp(game.experiment.compute_mle(game.outcomes), estimate_range, [low, high])


def _find_risk_maxima(game: Game, actions: Array) -> Array:
    """Return the theta that maximises the risk in each interval between kinks."""
    risk, bounds = partial(game.compute_risk, actions=actions), game.grid[[0, -1]]
    kinks = np.union1d(bounds, actions)
    left, right = kinks[:-1], kinks[1:]
    # A wide interval may have several local maxima, and an end interval often has its maximum at the bound.
    is_searched = np.diff(np.searchsorted(game.grid, kinks)) > MAX_PARABOLA_WIDTH
    is_searched[[0, -1]] = True
    maxima = [_interpolate_maxima(risk, left[~is_searched], right[~is_searched])]
    for start, stop in zip(left[is_searched], right[is_searched], strict=True):
        margins = KINK_MARGIN * (stop - start) * (np.array([start, stop]) != bounds)
        grid = np.linspace(start + margins[0], stop - margins[1], SEARCH_POINT_COUNT)
        maxima.append(find_highest_maxima(risk, grid, risk(grid), 1)[0])
    # An action at a bound can be Bayes only if that bound is an atom.
    return np.union1d(np.concatenate(maxima), np.intersect1d(bounds, actions))


def _interpolate_maxima(risk: Callable[[Array], Array], left: Array, right: Array) -> Array:
    """Return the maximiser of ``risk`` in each interval [left, right], by successive parabolic interpolation."""
    width = right - left
    fraction = np.full(len(left), 1 / 2)
    for step in PARABOLA_STEPS:
        probes = fraction[:, None] + step * np.arange(-1, 2)
        risks = np.column_stack([risk(left + probe * width) for probe in probes.T])
        vertex, curvature = fit_parabola(probes, risks)
        fraction = np.where(curvature < 0, vertex, fraction).clip(KINK_MARGIN, 1 - KINK_MARGIN)
    return left + fraction * width


def _compute_newton_step(risks: Array, jacobian: Array, ridge: float) -> tuple[Array, Array]:
    """Return the masses for which the rule is stationary, and the step in the actions that equalises ``risks``.

    Both are ridge least-squares problems in ``jacobian`` (atom, action). The masses sum to 1 and minimise the norm of
    ``masses @ jacobian``. The step has the minimum norm for which ``risks + jacobian @ step`` is the Bayes risk.
    """
    factor = scipy.linalg.cho_factor(jacobian @ jacobian.T + ridge**2 * np.eye(len(risks)))
    masses = scipy.linalg.cho_solve(factor, np.ones(len(risks)))
    masses /= masses.sum()
    return masses, scipy.linalg.cho_solve(factor, masses @ risks - risks) @ jacobian


def _extend_actions(game: Game, counts: Array, actions: Array) -> Array:
    """Return an action for every count, given those at ``counts``. Linear extrapolation releases clipped actions."""
    low, high = game.grid[[0, -1]]
    actions = np.sort(actions)
    increments = np.diff(actions) if len(actions) > 1 else np.array([high - low])
    before = increments[0] * np.minimum(game.outcomes - counts[0], 0)
    after = increments[-1] * np.maximum(game.outcomes - counts[-1], 0)
    return np.clip(np.interp(game.outcomes, counts, actions) + before + after, low, high)
