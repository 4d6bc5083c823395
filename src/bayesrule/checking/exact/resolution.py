"""Power analysis of a check: its minimum detectable error, and the number of draws that a given tolerance needs."""

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.checking.exact.battery import Outcomes
from bayesrule.checking.exact.catalogue import SQRT_TWO, to_variance_ratio

POWER = 0.9
# At least this fraction of an error is assumed to remain detectable after rounding.
MIN_ATTENUATION = 0.01
# The recommended number of draws grows by this factor until it resolves this fraction of the tolerance. The rest of
# the tolerance allows for the next run's Monte Carlo error.
GROWTH_FACTOR, TOLERANCE_FRACTION = 1.25, 0.8
MAX_EXPONENT = 50


class PowerAnalysis:
    """The power of the tests of each element's mean and variance.

    Errors are shifts of a mean in posterior sds, or relative errors of an sd. ``lost_variance`` is the fraction of each
    parameter's variance that rounding has removed.
    """

    def __init__(self, outcomes: Outcomes, lost_variance: Array, false_alarm: float, margin: float) -> None:
        self._tests = tests = outcomes[np.isin(outcomes.test, ("mean", "variance"))]
        self._is_mean = tests.test == "mean"
        self._levels = false_alarm * tests.bonferroni_weight
        self._attenuation = np.maximum(1 - lost_variance[tests.first], MIN_ATTENUATION)
        sd_errors = np.sqrt(np.maximum(to_variance_ratio(tests.mean), 0)) - 1
        self.observed_errors = np.abs(np.where(self._is_mean, tests.mean, sd_errors))
        self._allowed_errors = np.minimum(self.observed_errors, margin)
        detectable_errors = self._compute_detectable_errors(1.0)
        self.resolution = float((self._allowed_errors + detectable_errors).max())
        # The part of each error that the margin allows and that is significant, so that more draws would not remove it.
        self.biases = np.clip(self.observed_errors - detectable_errors, 0, self._allowed_errors)

    def _compute_detectable_errors(self, draw_factor: float) -> Array:
        """Return each test's detectable error beyond the margin, with ``draw_factor`` times as many draws."""
        degrees_of_freedom = self._tests.degrees_of_freedom * draw_factor
        critical_value = -special.stdtrit(degrees_of_freedom, self._levels / 2)
        noncentrality = critical_value + special.ndtri(POWER) * np.sqrt(
            1 + critical_value**2 / (2 * degrees_of_freedom)
        )
        error = noncentrality / np.sqrt(self._tests.effective_draws * draw_factor) / self._attenuation
        return np.where(self._is_mean, error, np.expm1(np.minimum(error / SQRT_TWO, MAX_EXPONENT)))

    def find_draw_factor(self, tolerance: float) -> float:
        """Return the factor on the number of draws that brings the resolution within ``tolerance``.

        All ``biases`` must be under ``tolerance``. An insignificant error is assumed to shrink with the noise.
        """
        draw_factor = GROWTH_FACTOR
        while True:
            detectable_errors = self._compute_detectable_errors(draw_factor)
            resolutions = np.minimum(self._allowed_errors, detectable_errors) + detectable_errors
            if not (resolutions > TOLERANCE_FRACTION * (tolerance - self.biases)).any():
                return draw_factor
            draw_factor *= GROWTH_FACTOR
