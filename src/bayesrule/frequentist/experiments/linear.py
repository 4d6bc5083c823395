"""The normal linear model with known variance, whose sufficient statistic is the least-squares estimate."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesrule._types import Array, Numbers
from bayesrule.distributions.covariance import Covariance
from bayesrule.distributions.families.continuous import Normals
from bayesrule.frequentist.experiments.base import Experiment
from bayesrule.inputs.arrays import LabelledArray, copy_read_only, read_array, read_number
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.regression import read_design_matrix
from bayesrule.models.base import get_named_posterior
from bayesrule.models.families.linear import LinearModel
from bayesrule.models.priors.gaussian import RegressionPrior, align_coefficient_prior, read_regression_priors
from bayesrule.posteriors.gaussian.least_squares import Fit
from bayesrule.posteriors.gaussian.posterior import GaussianPosterior

# Risks are compared at these signed distances from a centre along each ray, in standard errors.
RADII = np.array([-30, -4, -1, 0.5, 2, 8, 100])
# The range of a plot, in standard errors.
PLOT_RANGE = 4


@dataclass(frozen=True, eq=False)
class PosteriorUpdate:
    """A normal posterior with a constant ``covariance``, and a mean that is affine in the least-squares estimate."""

    intercept: Array
    gain: Array
    covariance: Covariance

    def mean(self, statistic: Array) -> Array:
        return self.intercept + statistic @ self.gain


class Linear(Experiment):
    """``y ~ Normal(X @ theta, sigma)``. A rule receives the least-squares vector, on the last axis.

    Parameters
    ----------
    X : matrix or data frame
        A design of full column rank.
    sigma : float
        The noise standard deviation.
    """

    X: Array
    sigma: float
    # The least-squares estimate is theta + covariance_factor @ z, for standard normal z. The factors are inverses.
    precision_factor: Array
    covariance_factor: Array
    estimate_name = "least squares"

    def __init__(self, X: Numbers, sigma: float) -> None:
        design, sigma = read_design_matrix(X).require_finite(), read_number("sigma", sigma, positive=True)
        n = len(design.values)
        try:
            fit = _get_fit(LinearModel(X, np.zeros(n), sigma))
        except ValueError as error:
            raise ValueError(f"X must have full column rank, or least squares is not defined. {error}") from None
        self._set_attributes(
            X=copy_read_only(design.values),
            sigma=sigma,
            n=n,
            axes=design.axes[1:].rename_dims("coef"),
            precision_factor=fit.precision_factor[0],
            covariance_factor=fit.inverse_factor[0],
        )

    def read_theta(self, theta: Numbers) -> tuple[Array, Axes]:
        argument = read_array("theta", theta).require_finite()
        leading = argument.axes[:-1].rename_dims("theta") if argument.values.ndim == 2 else argument.axes[:-1]
        return argument.align_axes(leading + self.axes, "the experiment").values.reshape(
            -1, self.axes.size
        ).copy(), leading

    def read_statistic(self, statistic: Numbers) -> LabelledArray:
        argument = super().read_statistic(statistic)
        if not argument.axes.dims:
            raise ValueError(f"This rule takes a vector of {self.axes.size} coefficients.")
        return argument.align_axes(argument.axes[:-1] + self.axes, "the experiment")

    def read_conjugate_prior(self, prior: Any) -> Any:
        return align_coefficient_prior(read_regression_priors(prior, sigma=1.0).coefficient_prior, self.axes)

    def compute_covariance_factor(self, theta: Array) -> Array:
        return self.covariance_factor[None]

    def compute_principal_axes(self) -> tuple[Array, Array]:
        """Return the standard errors along the principal axes, largest first, and those axes as columns."""
        directions, errors, _ = np.linalg.svd(self.covariance_factor)
        return errors, directions

    def compute_log_likelihood(self, statistic: Array, theta: Array) -> Array:
        return -0.5 * np.sum(((statistic[:, None] - theta) @ self.precision_factor.T) ** 2, axis=-1)

    def compute_update(self, prior: RegressionPrior) -> PosteriorUpdate:
        # The likelihood is that of a regression on ``precision_factor`` with unit noise.
        fit = _get_fit(LinearModel(self.precision_factor, np.zeros(self.axes.size), 1, prior))
        factor = fit.inverse_factor[0]
        gain = self.precision_factor.T @ (self.precision_factor @ factor) @ factor.T
        return PosteriorUpdate(fit.mean[0], gain, Covariance(factor))

    def compute_posterior(self, prior: Any, statistic: Array) -> Normals:
        update = self.compute_update(prior)
        return Normals(update.mean(statistic).ravel(), np.tile(update.covariance.std(), len(statistic)))

    def simulate_statistic(self, theta: Array, z: Array) -> Array:
        return theta + z @ self.covariance_factor.T

    def simulate_sample(self, statistic: Array, z: Array) -> Array:
        basis = self.X @ self.covariance_factor / self.sigma  # orthonormal columns that span those of X
        return statistic @ self.X.T + self.sigma * (z - z @ basis @ basis.T)

    def build_comparison_grid(self, centres: Array, fine: bool) -> Array:
        """Return points along the first, middle and last principal axes, the sum of all axes, and the diagonal."""
        errors, directions = self.compute_principal_axes()
        size = self.axes.size
        principal = (directions * errors).T
        indices = np.unique([0, (size - 1) // 2, size - 1])
        rays = np.vstack([principal[indices], principal.sum(axis=0) / size**0.5, np.full(size, errors[0])])
        # The norm of the estimation error is about sqrt(size) standard errors.
        offsets = np.multiply.outer(RADII * max(1.0, size**0.5 / 2), rays).reshape(-1, size)
        origins = np.vstack([np.zeros(size), centres.reshape(-1, size)])
        return (origins[:, None] + np.vstack([np.zeros(size), offsets])).reshape(-1, size)

    def build_plot_grid(self, count: int) -> Array:
        return np.outer(np.linspace(0, PLOT_RANGE, count), np.linalg.norm(self.covariance_factor, axis=1))

    def _get_key(self) -> tuple[Any, ...]:
        return self.sigma, self.X.shape, self.X.tobytes()

    def __repr__(self) -> str:
        return f"Linear(X=<{self.n} x {self.axes.size}>, sigma={self.sigma:g})"


def _get_fit(model: LinearModel) -> Fit:
    posterior = get_named_posterior(model).posterior
    assert isinstance(posterior, GaussianPosterior)
    return posterior.fit
