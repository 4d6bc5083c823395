"""The moment tests. Each tests whether a function of the normal scores has mean 0, as it does for standard normals.

Every such function has variance 1 for standard normals. The Legendre polynomials and cosines of the CDF are the
components of Neyman's (1937) smooth test. They are bounded, so that no single draw can decide a test.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array

# The fraction of the false-alarm rate for each kind of test. A wrong spread is the commonest fault, and hard to detect.
BONFERRONI_WEIGHTS = {
    "location": 0.19,
    "spread": 0.48,
    "shape": 0.025,
    "tails": 0.025,
    "outlier": 0.015,
    "fine": 0.025,
    "dependence": 0.24,
}
SQRT_TWO = 2**0.5


def compute_centred_cdf(z: Array) -> Array:
    """Return ``u = 2 * Phi(z) - 1``, which is uniform on [-1, 1] for standard normal ``z``."""
    return special.erf(z * np.float32(1 / SQRT_TWO))


def standardise_squares(z: Array) -> Array:
    return (z * z - 1) * (1 / SQRT_TWO)


def to_variance_ratio(mean_standardised_square: Array) -> Array:
    """Return the mean of z², given the mean of ``standardise_squares(z)``."""
    return 1 + SQRT_TWO * mean_standardised_square


def evaluate_legendre_2(u: Array) -> Array:
    return (u * u * 1.5 - 0.5) * 5**0.5


def evaluate_legendre_3(u: Array) -> Array:
    return (u * u * 2.5 - 1.5) * u * 7**0.5


def evaluate_legendre_4(u: Array) -> Array:
    square = u * u
    return ((square * 35 - 30) * square + 3) * 0.375


def evaluate_cosine(u: Array, frequency: Array) -> Array:
    """Return the cosine that has ``frequency`` half periods as ``u`` goes from -1 to 1."""
    return np.cos((u + 1) * (np.pi / 2 * frequency).astype(u.dtype)) * SQRT_TWO


def _bound_mean(margin: float, element_count: int) -> tuple[float, float]:
    return -margin, margin


def _bound_square(margin: float, element_count: int) -> tuple[float, float]:
    return (max(1 - margin, 0) ** 2 - 1) / SQRT_TWO, ((1 + margin) ** 2 + margin**2 - 1) / SQRT_TWO


def _bound_product(margin: float, element_count: int) -> tuple[float, float]:
    """The mean of a product is the correlation times both sds, plus the product of the means."""
    bound = margin * (1 + margin) ** 2 + margin**2
    return -bound, bound


def _bound_shape(margin: float, element_count: int) -> tuple[float, float]:
    """An error of location and one of scale each change a bounded function's mean by up to about ``margin``."""
    return -2 * margin, 2 * margin


def _bound_common_mean(margin: float, element_count: int) -> tuple[float, float]:
    """Equal errors in all elements accumulate, in a sum that is divided by ``sqrt(element_count)``."""
    return _bound_mean(margin * element_count**0.5, element_count)


def _bound_common_variance(margin: float, element_count: int) -> tuple[float, float]:
    low, high = _bound_square(margin, element_count)
    # Correlations of ``margin`` add up to ``element_count * margin`` to the variance of the standardised sum.
    correlation_term = element_count * margin / SQRT_TWO
    return low - correlation_term, high + correlation_term * (1 + margin)


def _bound_radius(margin: float, element_count: int) -> tuple[float, float]:
    low, high = _bound_square(margin, element_count)
    return low * element_count**0.5, high * element_count**0.5


def _bound_radius_spread(margin: float, element_count: int) -> tuple[float, float]:
    """The squared radius is scaled as a variance is, and is also shifted."""
    low, high = _bound_square((1 + margin) ** 2 - 1, element_count)
    return low, high + element_count * _bound_square(margin, element_count)[1] ** 2 / SQRT_TWO


@dataclass(frozen=True)
class MomentTest:
    """One test of the catalogue.

    ``kind`` is a key of ``BONFERRONI_WEIGHTS``. ``bound_mean(margin, element_count)`` returns the range of the series'
    mean if no element's mean, sd or correlation has an error over ``margin``. ``finding`` is the template of the
    message for a failure. ``is_square`` marks a series from ``standardise_squares``, whose sample mean is skewed.
    """

    kind: str
    bound_mean: Callable[[float, int], tuple[float, float]]
    finding: str
    is_square: bool = False


TESTS = {
    "mean": MomentTest("location", _bound_mean, "{name}: mean is {size:.2g} sd too {side} (location)"),
    "variance": MomentTest(
        "spread", _bound_square, "{name}: sd is {ratio:.3g} of the exact one (spread: too {width})", is_square=True
    ),
    "skew": MomentTest("shape", _bound_shape, "{name}: the skew is wrong (shape)"),
    "kurtosis": MomentTest("tails", _bound_shape, "{name}: the kurtosis is wrong (tails)"),
    "fine shape": MomentTest(
        "fine", _bound_shape, "{name}: the density of the draws has gaps or spikes that the posterior lacks (shape)"
    ),
    "outlier": MomentTest(
        "outlier",
        _bound_mean,
        "{name}: a draw is an outlier, at {size:.1f} sd of a normal (tails); were warm-up draws included?",
    ),
    "conditional mean": MomentTest(
        "location", _bound_mean, "{name}: given the other variables, it is {size:.2g} sd too {side} (dependence)"
    ),
    "conditional variance": MomentTest(
        "spread",
        _bound_square,
        "{name}: its spread about its exact conditional mean is {ratio:.3g} times the exact one (dependence)",
        is_square=True,
    ),
    "correlation": MomentTest(
        "dependence",
        _bound_product,
        "{name} and {other}: their correlation is too {side}, counting its sign (dependence)",
    ),
    "funnel": MomentTest("dependence", _bound_shape, "{other}: its spread depends wrongly on {name} (dependence)"),
    "tail dependence": MomentTest(
        "dependence", _bound_shape, "{name} and {other}: they are jointly extreme too {often} (dependence)"
    ),
    "radius": MomentTest(
        "spread", _bound_radius, "All variables together lie too {distance} the centre (joint spread)"
    ),
    "radius spread": MomentTest(
        "spread",
        _bound_radius_spread,
        "The joint distance from the centre varies {ratio:.2g} times as much as it should (dependence)",
        is_square=True,
    ),
    "common mean": MomentTest("location", _bound_common_mean, "All variables together lie too {side} (joint location)"),
    "common variance": MomentTest(
        "spread",
        _bound_common_variance,
        "The sum of the variables' normal scores has {ratio:.3g} times the sd that it should (dependence)",
        is_square=True,
    ),
}
