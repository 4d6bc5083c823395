"""Detect an improper density by evaluating it very far out along each coordinate.

A plateau makes the integral infinite even if it is so low that no lattice reaches it.
"""

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.lattice.errors import NotIntegrableError, PlateauError
from bayesrule.numerics.lattice.modes import LogDensity, Mode, evaluate_batch

# Test values for a log-scale coordinate. Three are beyond any real scale but do not overflow, and the last overflows.
LOG_SCALE_VALUES = np.array([60.0, 100.0, 140.0, 1e4])
# Test distances for a location coordinate, in sds.
LOCATION_DISTANCES = np.array([1e12, 1e16, 1e20])
# A plateau of a location with a larger log drop has no mass within the range of floating point. Clipping a
# probability, as Bambi does, creates such a plateau.
MAX_PLATEAU_DROP = 750.0
# On a ridge with a larger ratio of length to width, only rounding has stopped the Newton ascent.
MAX_CONDITION_NUMBER = 1e9
# Log densities that differ by less than this are treated as equal.
TOLERANCE = 1e-4


@np.errstate(invalid="ignore")  # differences of log densities that are both -inf
def validate_propriety(log_density: LogDensity, mode: Mode, bounds: Array) -> None:
    """Raise ``NotIntegrableError`` if ``mode`` is on a ridge, or ``PlateauError`` if a tail does not decay.

    A coordinate is on a log scale if its entry of ``bounds`` is finite, or if the density vanishes at 1e4.
    """
    if np.linalg.cond(mode.sqrt_covariance / mode.sd[:, None]) > MAX_CONDITION_NUMBER:
        raise NotIntegrableError
    directions = np.vstack([np.eye(len(bounds)), -np.eye(len(bounds))])[:, None]
    log_scale_points = mode.point * (directions == 0) + LOG_SCALE_VALUES[:, None] * directions
    location_points = mode.point + LOCATION_DISTANCES[:, None] * mode.sd * directions
    log_densities = evaluate_batch(log_density, np.concatenate([log_scale_points, location_points], axis=1))
    near, middle, far, overflowed = log_densities[:, : len(LOG_SCALE_VALUES)].T
    at_locations = log_densities[:, len(LOG_SCALE_VALUES) :]
    is_log_scale = np.tile(np.isfinite(bounds), 2) | ~np.isfinite(overflowed)
    is_nondecreasing = (far - middle > -TOLERANCE) & (np.abs(near - 2 * middle + far) < TOLERANCE)
    # An integrable tail decays faster than 1 / distance.
    decays_slowly = (np.diff(at_locations + np.log(LOCATION_DISTANCES)) > -TOLERANCE).all(axis=1)
    has_mass = (at_locations > mode.log_density - MAX_PLATEAU_DROP).all(axis=1)
    if np.where(is_log_scale, is_nondecreasing, decays_slowly & has_mass).any():
        raise PlateauError
