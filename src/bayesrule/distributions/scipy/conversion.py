"""Convert a user's argument to a ``Distribution``, if it is one of ours or one of SciPy's."""

from typing import Any, Protocol

from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.distributions.scipy.frozen import from_scipy


class SciPyDistribution(Protocol):
    """A SciPy distribution with its parameters: a frozen one, or a random variable such as ``stats.Normal()``."""

    def cdf(self, x: Any, /) -> Any: ...


# A proper distribution, or the improper prior.
type PriorLike = Distribution | Flat


def to_distribution(candidate: object) -> Distribution | None:
    """Return ``candidate`` as a ``Distribution``, or None if it is not a distribution."""
    if isinstance(candidate, Flat):
        raise ValueError("Flat is improper, so it has no expected loss. Pass a model or a proper distribution.")
    return candidate if isinstance(candidate, Distribution) else from_scipy(candidate)
