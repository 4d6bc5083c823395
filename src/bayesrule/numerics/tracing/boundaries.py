"""Find points on the switching surfaces of a function of a vector, by Gauss-Newton steps on its traced comparisons.

A *record* is an array on the tape that crosses zero where one comparison changes its result.
"""

from collections.abc import Callable

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.tracing.traced_array import Tape

# A function that makes more comparisons than this is looping over its data, and the rest are ignored.
MAX_RECORDS = 24
# On a squared distance each step halves the distance to the surface, so this many cover a billion units.
MAX_GAUSS_NEWTON_STEPS = 40
# The step of a forward difference, as a fraction of the distance from the origin or of one unit.
DIFFERENCE_STEP = 1e-6
# The iteration stops after a step shorter than this.
STEP_TOLERANCE = 1e-2


# The function is evaluated at distant trial points, where it and its records may be infinite or NaN.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def find_boundary_points(function: Callable[[Array], object], start: Array) -> Array:
    """Return (comparison, dimension): for each comparison in ``function``, a point where its two sides are closest.

    Each search starts from the previous point and takes minimum-norm steps, so that conditions which must hold
    together tend to do so. The coordinates should have a scale of about 1.
    """

    def compute_records(x: Array) -> list[Array]:
        tape = Tape()
        function(tape.trace_array(x.copy()))
        return [np.ravel(record) for record in tape.signs]

    points, x = list[Array](), start
    while len(points) < min(len(compute_records(x)), MAX_RECORDS):
        x = _minimise_record(compute_records, len(points), x)
        points.append(x)
    return np.reshape(points, (-1, len(start)))


def _minimise_record(compute_records: Callable[[Array], list[Array]], index: int, x: Array) -> Array:
    """Return a point near ``x`` at which the record with this ``index`` has a locally minimal norm."""
    residual = compute_records(x)[index]

    def compute_residual(point: Array) -> Array:
        """Return NaN on a branch that does not make this comparison."""
        records = compute_records(point)
        return records[index] if index < len(records) and records[index].shape == residual.shape else residual * np.nan

    for _ in range(MAX_GAUSS_NEWTON_STEPS):
        spacing = DIFFERENCE_STEP * max(1.0, float(np.abs(x).max()))
        changes = [compute_residual(point) - residual for point in x + spacing * np.eye(len(x))]
        jacobian = np.column_stack(changes) / spacing
        if not np.isfinite(jacobian).all():
            break
        step = np.linalg.lstsq(jacobian, -residual)[0]
        new_residual = compute_residual(x + step)
        if np.linalg.norm(new_residual) >= np.linalg.norm(residual):
            break
        x, residual = x + step, new_residual
        if np.linalg.norm(step) < STEP_TOLERANCE:
            break
    return x
