"""The minimax rule for a bounded normal mean under a linear loss, as an equaliser rule found by Newton's method.

The least favourable prior has a density between atoms at the two bounds, and is approximated by evenly spaced atoms.
Its Bayes rule is then a step function, which moves to the next atom as the sample mean passes a threshold. Newton's
method finds the thresholds that give every atom the same risk. Lengths are in standard errors, from the range's centre.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # its linear algebra and splines load on first use
from scipy import special

from bayesrule._types import Array
from bayesrule.frequentist.minimax.linear_loss import LinearLoss

# Each grid of atoms initialises the next. The last has a relative duality gap of about spacing**2 / 25.
SPACINGS = (0.5, 0.12, 0.03)
# On a narrow range the gap depends on the number of atoms, so a grid has at least as many as this width needs.
MIN_WIDTH = 3.0
# The relative tolerance of equal risks, which is far below that gap.
RISK_TOLERANCE = 1e-6
# Two to six steps are usual.
MAX_NEWTON_STEPS = 30
# A longer step would leave the range in which the density at a threshold is nearly constant.
MAX_STEP = 0.5
# Normal scores are clipped to this. Their tails are then 1e-33, and smaller numbers would underflow slowly in LAPACK.
MAX_SCORE = 12.0


@dataclass(frozen=True, eq=False)
class Equaliser:
    """A prior on ``atoms``, the ``thresholds`` of its Bayes rule, and its Bayes risk."""

    atoms: Array
    masses: Array
    thresholds: Array
    bayes_risk: float

    def invert_rule(self, actions: Array) -> Array:
        """Return the sample means that give ``actions``, on the spline through the midpoint of each step."""
        return scipy.interpolate.CubicSpline(_compute_midpoints(self.atoms), self.thresholds)(actions)


def equalise_normal_risk(width: float, loss: LinearLoss) -> tuple[Equaliser, Array] | None:
    """Return the equaliser on a range of ``width``, and the sample mean at which the smooth rule equals each atom.

    Return None if the solution has a negative mass, or if the rule is not increasing.
    """
    solutions = list[Equaliser]()
    for spacing in SPACINGS:
        atoms = np.linspace(-width / 2, width / 2, 1 + int(max(width, MIN_WIDTH) / spacing))
        midpoints = _compute_midpoints(atoms)
        # The first grid starts from the Bayes rule for a flat prior.
        initial = solutions[-1].invert_rule(midpoints) if solutions else midpoints - special.ndtri(loss.quantile_level)
        solutions.append(_solve_thresholds(atoms, initial, loss))
    # The error of the thresholds is proportional to the squared spacing, and Richardson extrapolation removes it.
    coarse, fine = solutions[-2:]
    refinement = len(fine.thresholds) / len(coarse.thresholds)
    means = fine.invert_rule(fine.atoms)
    means += (means - coarse.invert_rule(fine.atoms)) / (refinement**2 - 1)
    return (fine, means) if (fine.masses >= 0).all() and (np.diff(means) > 0).all() else None


def _solve_thresholds(atoms: Array, thresholds: Array, loss: LinearLoss) -> Equaliser:
    """Return the equaliser on ``atoms``, from initial ``thresholds``.

    The rule is always Bayes for the returned masses, so their Bayes risk is exact even without convergence.
    """
    step = np.zeros(len(thresholds))
    for _ in range(MAX_NEWTON_STEPS):
        thresholds = thresholds + step / max(1, np.abs(step).max() / MAX_STEP)
        risks, jacobian = _compute_risks(atoms, thresholds, loss)
        # Differences between neighbouring atoms eliminate the unknown common risk.
        factor = scipy.linalg.lu_factor(np.diff(jacobian, axis=0), overwrite_a=True)
        if np.ptp(risks) <= RISK_TOLERANCE * risks.max():
            break
        step = scipy.linalg.lu_solve(factor, -np.diff(risks))
    # The rule is Bayes for the masses that make the Bayes risk stationary in every threshold.
    upper_tail_masses = scipy.linalg.lu_solve(factor, -jacobian[0], trans=1)
    masses = -np.diff(upper_tail_masses, prepend=1, append=0)
    return Equaliser(atoms, masses, thresholds, float(masses @ risks))


def _compute_risks(atoms: Array, thresholds: Array, loss: LinearLoss) -> tuple[Array, Array]:
    """Return the risk at each atom, and its Jacobian (atom, threshold).

    The action starts at the last atom, and falls by one atom for each threshold that the sample mean is below.
    """
    scores = np.clip(thresholds - atoms[:, None], -MAX_SCORE, MAX_SCORE)
    loss_changes = loss.compute_gradients(len(thresholds)) * -np.diff(atoms)
    risks = loss.over * (atoms[-1] - atoms) + np.vecdot(loss_changes, special.ndtr(scores))
    return risks, loss_changes * np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)


def _compute_midpoints(values: Array) -> Array:
    return (values[1:] + values[:-1]) / 2
