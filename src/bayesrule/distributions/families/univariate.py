"""The public distributions of one number, or of a batch of independent numbers."""

from typing import ClassVar, Self

import numpy as np
import xarray as xr
from scipy import special

from bayesrule._types import Array, Numbers, Value
from bayesrule.distributions.base import ContinuousDistribution, DiscreteDistribution, Parameter
from bayesrule.distributions.families.continuous import Betas, Normals, StudentTs
from bayesrule.distributions.families.discrete import Atoms, BetaBinomials
from bayesrule.distributions.families.gammas import Gammas, LogGammas, PowerGammas, build_sqrt_inverse_gammas
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes


def _read_positive(name: str, value: Numbers) -> LabelledArray:
    return read_array(name, value).require_positive()


class Beta(ContinuousDistribution):
    """Density proportional to ``x**(alpha - 1) * (1 - x)**(beta - 1)`` on [0, 1].

    Parameters
    ----------
    alpha, beta : float or array
        Positive shapes.

    Examples
    --------
    >>> br.Beta(3, 9).mean()
    0.25
    """

    marginals: Betas
    alpha, beta = Parameter(), Parameter()
    _parameter_names = ("alpha", "beta")

    def __init__(self, alpha: Numbers, beta: Numbers) -> None:
        self._set_parameters(Betas, _read_positive("alpha", alpha), _read_positive("beta", beta))


class Normal(ContinuousDistribution):
    """Density proportional to ``exp(-(x - mu)**2 / (2 * sigma**2))``.

    Parameters
    ----------
    mu : float or array
        The mean. A dict or Series gives one for each label.
    sigma : float or array
        The standard deviation.
    """

    marginals: Normals
    mu, sigma = Parameter(), Parameter()
    _parameter_names = ("mu", "sigma")

    def __init__(self, mu: Numbers, sigma: Numbers) -> None:
        self._set_parameters(Normals, read_array("mu", mu), _read_positive("sigma", sigma))


class StudentT(ContinuousDistribution):
    """Density proportional to ``(1 + ((x - mu) / sigma)**2 / nu)**(-(nu + 1) / 2)``.

    Parameters
    ----------
    nu : float or array
        Degrees of freedom.
    mu, sigma : float or array
        Location and scale. The scale is less than the standard deviation.
    """

    marginals: StudentTs
    nu, mu, sigma = Parameter(), Parameter(), Parameter()
    _parameter_names = ("nu", "mu", "sigma")

    def __init__(self, nu: Numbers, mu: Numbers = 0.0, sigma: Numbers = 1.0) -> None:
        self._set_parameters(StudentTs, _read_positive("nu", nu), read_array("mu", mu), _read_positive("sigma", sigma))


class GeneralizedGamma(ContinuousDistribution):
    """The distribution of ``scale * G**power`` for G ~ Gamma(alpha, 1). A noise precision has power 1.

    Parameters
    ----------
    alpha, scale : float or array
        Positive shape and scale.
    power : float or array
        Not zero.
    """

    marginals: PowerGammas
    alpha, scale, power = Parameter(), Parameter(), Parameter()
    _parameter_names: ClassVar[tuple[str, ...]] = ("alpha", "scale", "power")

    def __init__(self, alpha: Numbers, scale: Numbers, power: Numbers) -> None:
        self._set_parameters(
            PowerGammas, _read_positive("alpha", alpha), _read_positive("scale", scale), _read_power(power)
        )


class Gamma(GeneralizedGamma):
    """Density proportional to ``x**(alpha - 1) * exp(-beta * x)``.

    Parameters
    ----------
    alpha, beta : float or array
        Positive shape and rate. The mean is ``alpha / beta``.

    Examples
    --------
    >>> br.Gamma(10, 4).mean()
    2.5
    """

    marginals: Gammas
    beta = Parameter()
    _parameter_names = ("alpha", "beta")

    def __init__(self, alpha: Numbers, beta: Numbers) -> None:
        self._set_parameters(Gammas.from_shape_and_rate, _read_positive("alpha", alpha), _read_positive("beta", beta))


class InverseGamma(GeneralizedGamma):
    """Density proportional to ``x**(-alpha - 1) * exp(-beta / x)``.

    Parameters
    ----------
    alpha, beta : float or array
        Positive shape and scale.
    """

    _parameter_names = ("alpha", "beta")

    def __init__(self, alpha: Numbers, beta: Numbers) -> None:
        self._set_parameters(PowerGammas, _read_positive("alpha", alpha), _read_positive("beta", beta), _read_power(-1))

    @property
    def beta(self) -> Value:
        return self.scale


class SqrtInverseGamma(GeneralizedGamma):
    """The distribution of a standard deviation whose square is ``InverseGamma(alpha, beta)``.

    Parameters
    ----------
    alpha, beta : float or array
        Shape and scale of the distribution of the square.
    """

    _parameter_names = ("alpha", "beta")

    def __init__(self, alpha: Numbers, beta: Numbers) -> None:
        self._set_parameters(build_sqrt_inverse_gammas, _read_positive("alpha", alpha), _read_positive("beta", beta))

    @property
    def beta(self) -> Value:
        return self.scale**2


class LogGamma(ContinuousDistribution):
    """The distribution of ``shift + power * log(G)`` for G ~ Gamma(alpha, 1), such as that of log sigma.

    Parameters
    ----------
    alpha : float or array
        Positive shape.
    shift, power : float or array
        The power is not zero.
    """

    marginals: LogGammas
    alpha, shift, power = Parameter(), Parameter(), Parameter()
    _parameter_names = ("alpha", "shift", "power")

    def __init__(self, alpha: Numbers, shift: Numbers, power: Numbers) -> None:
        self._set_parameters(LogGammas, _read_positive("alpha", alpha), read_array("shift", shift), _read_power(power))


def _read_power(value: Numbers) -> LabelledArray:
    power = read_array("power", value)
    power.reject_values(power.values == 0, "other than zero")
    return power


class BetaBinomial(DiscreteDistribution):
    """The count of successes in ``n`` trials that have one common rate, drawn from ``Beta(alpha, beta)``.

    Parameters
    ----------
    n : int or array
        The number of trials.
    alpha, beta : float or array
        Shapes of the distribution of the rate.
    """

    marginals: BetaBinomials
    n, alpha, beta = Parameter(), Parameter(), Parameter()
    _parameter_names = ("n", "alpha", "beta")

    def __init__(self, n: Numbers, alpha: Numbers, beta: Numbers) -> None:
        self._set_parameters(
            BetaBinomials,
            read_array("n", n).require_finite().require_counts(),
            _read_positive("alpha", alpha),
            _read_positive("beta", beta),
        )


class Discrete(DiscreteDistribution):
    """A distribution on finitely many points.

    Parameters
    ----------
    atoms : array
        The points: numbers, or the rows of a matrix for a distribution of vectors.
    weights : array, optional
        Their masses, which are scaled to sum to one. Equal by default.

    Examples
    --------
    >>> br.Discrete([0, 10], [3, 1]).mean()
    2.5
    """

    marginals: Atoms
    _points: LabelledArray
    _masses: Array
    _parameter_names = ("atoms", "weights")
    is_independent = False
    normal_count = 1

    def __init__(self, atoms: Numbers, weights: Numbers = 1.0) -> None:
        points = read_array("atoms", atoms).require_finite()
        if points.values.ndim not in (1, 2) or not points.values.size:
            raise ValueError(f"atoms must be a list of numbers or of vectors, but has shape {points.values.shape}.")
        unnormalized = (
            read_array("weights", weights)
            .require_finite()
            .align_axes(points.axes[:1], "atoms")
            .require_nonnegative()
            .values
        )
        if not unnormalized.any():
            raise ValueError("weights must not all be zero.")
        masses = unnormalized / unnormalized.sum()
        values = points.values.copy()
        marginals = Atoms.from_unsorted(values.reshape(len(masses), -1).T, masses)
        self._set_attributes(
            marginals=marginals,
            axes=points.axes[1:],
            _points=LabelledArray("atoms", values, points.axes),
            _masses=masses,
        )

    @property
    def atoms(self) -> xr.DataArray:
        return (self._points.axes[:1].rename_dims("atom") + self.axes).to_data_array(self._points.values.copy())

    @property
    def weights(self) -> xr.DataArray:
        return self._points.axes[:1].rename_dims("atom").to_data_array(self._masses.copy())

    @property
    def _flat_points(self) -> Array:
        """The points, as (atom, element)."""
        return self._points.values.reshape(len(self._masses), -1)

    def select_elements(self, index: Array, axes: Axes) -> Self:
        values = self._flat_points[:, index].reshape(-1, *axes.shape)
        points = LabelledArray("atoms", values, self._points.axes[:1] + axes)
        return self._replace(marginals=self.marginals.take(index), axes=axes, _points=points)

    def compute_covariance(self) -> Array:
        return np.atleast_2d(np.cov(self._points.values.T, aweights=self._masses, bias=True))

    def enumerate_joint_atoms(self, max_value_count: int) -> tuple[Array, Array]:
        return self._flat_points, self._masses

    def from_normal(self, z: Array) -> Array:
        # Accumulate the masses from the nearer tail, so that a small mass at either end is not lost to rounding.
        tail = special.ndtr(-np.abs(z[..., 0]))
        index_from_first = np.searchsorted(np.cumsum(self._masses)[:-1], tail, side="right")
        index_from_last = np.searchsorted(np.cumsum(self._masses[::-1])[:-1], tail, side="right")
        return self._flat_points[np.where(z[..., 0] > 0, -1 - index_from_last, index_from_first)]
