"""Map draws to normal scores by the probability integral transform, randomised over each rounding interval.

The scores are standard normal if the draws are correct, even if the draws were stored with few digits.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.marginals import MAX_NORMAL_SCORE, Marginals

# A rounding error under this fraction of the distribution's local scale changes no test.
NEGLIGIBLE_ROUNDING = 1e-4
# The storage format is inferred from this many random values.
FORMAT_SAMPLE_SIZE = 512
# Fewer distinct values than this may be round numbers by chance.
MIN_DISTINCT_VALUES = 8
# Text is assumed to have fewer digits than this, and to be parsed within this relative error.
MAX_DIGITS, PARSING_ERROR = 13, 1e-15


@dataclass(frozen=True)
class Rounding:
    """The storage format of a variable: float32 or float64, and possibly text.

    Text has a fixed number of ``mantissa_decimals`` in scientific notation, or of ``decimals`` in fixed-point notation.
    """

    is_float32: bool
    mantissa_decimals: int | None
    decimals: int | None

    @classmethod
    def from_values(cls, values: Array) -> Rounding:
        """Infer the format from ``values`` (chain, draw, element)."""
        flat = values.reshape(-1, values.shape[-1])
        indices = np.random.default_rng(0).integers(flat.size, size=FORMAT_SAMPLE_SIZE)
        sample = np.unique(flat[np.divmod(indices, flat.shape[1])]).astype(float)
        sample = sample[np.isfinite(sample) & (sample != 0)]
        if len(sample) < MIN_DISTINCT_VALUES:
            return cls(values.dtype == np.float32, None, None)
        with np.errstate(over="ignore"):
            is_float32 = bool((sample.astype(np.float32) == sample).all())
        if is_float32:  # the shortest decimal representation is the text that the value was parsed from, if any
            sample = sample.astype(np.float32).astype(str).astype(float)
        return cls(is_float32, _count_decimals(sample, _floor_power_of_ten(sample)), _count_decimals(sample, 1.0))

    def compute_error_bounds(self, x: Array) -> tuple[Array, Array]:
        """Return how far below and above ``x`` the unrounded value may lie."""
        stored = x.astype(np.float32) if self.is_float32 else x
        down, up = (
            np.abs(np.nextafter(stored, stored.dtype.type(limit)) - stored).astype(float) for limit in (-np.inf, np.inf)
        )
        # Half a float64 step is not representable, so that interval extends to the neighbouring floats.
        down, up = (down / 2, up / 2) if self.is_float32 else (down, up)
        if self.mantissa_decimals is not None:
            half_step = 0.5 * 10.0**-self.mantissa_decimals
            down = np.maximum(down, half_step * _floor_power_of_ten(x - down * 2))
            up = np.maximum(up, half_step * _floor_power_of_ten(x + up * 2))
        if self.decimals is not None:
            down, up = (np.maximum(bound, 0.5 * 10.0**-self.decimals) for bound in (down, up))
        return down, up


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # values near the limits of float64 cannot be scaled
def _count_decimals(values: Array, unit: Array | float) -> int | None:
    """Return the fewest decimals that represent all of ``values / unit``, or None if they need ``MAX_DIGITS``."""
    scaled = np.abs(values / unit * 10.0 ** np.arange(MAX_DIGITS)[:, None])
    is_integer = (np.abs(scaled - np.rint(scaled)) <= PARSING_ERROR * scaled) & (scaled < 10.0**MAX_DIGITS)
    return next(map(int, np.flatnonzero(is_integer.all(axis=1))), None)


@np.errstate(divide="ignore")
def _floor_power_of_ten(x: Array) -> Array:
    return 10.0 ** np.floor(np.log10(np.abs(x)))


def compute_marginal_scores(
    x: Array, marginals: Marginals, rounding: Rounding, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return normal scores of ``x`` (draw, element), and each element's fraction of variance lost to rounding."""
    lost_variance = np.zeros(x.shape[1])
    if marginals.point_masses is not None:  # a draw's rounding interval includes any point mass at its value
        down, up = rounding.compute_error_bounds(x)
        z = _interpolate_scores(marginals.to_normal(x - down), marginals.to_normal(x + up), rng.random(x.shape))
        return z, lost_variance
    z = marginals.to_normal(x)
    low, high = marginals.support()
    minimum, maximum = x.min(axis=0), x.max(axis=0)
    lower_quartile, upper_quartile = marginals.ppf(np.array([[0.25], [0.75]]))
    scale = np.minimum(upper_quartile - lower_quartile, np.minimum(minimum - low, high - maximum))
    _, max_error = rounding.compute_error_bounds(np.maximum(-minimum, maximum))
    coarse = np.flatnonzero(max_error >= NEGLIGIBLE_ROUNDING * scale)
    if len(coarse):
        # A uniform position in the probability of the rounding interval makes the CDF value exactly uniform again.
        values, coarse_marginals = x[:, coarse], marginals.take(coarse)
        down, up = rounding.compute_error_bounds(values)
        below, above = coarse_marginals.to_normal(values - down), coarse_marginals.to_normal(values + up)
        if not rounding.is_float32:
            # Halve an interval that extends to the neighbouring floats. A draw on the boundary of the support
            # represents all the mass up to its neighbour, so its interval stays.
            is_halved = (up <= 2 * np.spacing(np.abs(values))) & (values != low) & (values != high)
            below, above = (np.where(is_halved, (z[:, coarse] + end) / 2, end) for end in (below, above))
        scores, replicate = (_interpolate_scores(below, above, rng.random(values.shape)) for _ in range(2))
        z[:, coarse] = scores
        lost_variance[coarse] = np.mean((scores - replicate) ** 2, axis=0) / 2
    return z, lost_variance


def _interpolate_scores(below: Array, above: Array, fraction: Array) -> Array:
    """Return the normal score at ``fraction`` of the probability between the scores ``below`` and ``above``."""
    sign = np.where(below + above > 0, -1.0, 1.0)  # the nearer tail keeps the precision
    start, stop = special.ndtr(sign * below), special.ndtr(sign * above)
    return np.clip(sign * special.ndtri(start + fraction * (stop - start)), -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
