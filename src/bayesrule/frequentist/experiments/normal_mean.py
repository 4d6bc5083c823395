"""The normal mean with known variance, whose expectations are computed by adaptive quadrature."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.noise_priors import Flat
from bayesrule.distributions.families.univariate import Normal
from bayesrule.frequentist.experiments.base import BreakpointFinder, Expect, Experiment
from bayesrule.inputs.arrays import read_integer, read_number
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature.adaptive import QUADRATURE_ROWS_PER_CHUNK, Quadrature
from bayesrule.numerics.tracing.breakpoints import RowFunction

# The integrand under a prior is itself a numerical integral, so the outer tolerance is larger.
TOLERANCE, TOLERANCE_UNDER_PRIOR = 1e-11, 1e-10
# An integral over a wide prior is split at these distances from each breakpoint, in standard errors.
SPLIT_DISTANCES = 8.0 ** np.arange(12)
# The quadrature's nodes resolve any feature whose width is this fraction of the distribution's sd.
RESOLVED_FRACTION = 0.1
# Exact and simulated risks are compared at these offsets from a centre, in standard errors.
FINE_OFFSETS = np.concatenate([np.sinh(np.linspace(0, 3, 51)), np.geomspace(12, 1e4, 20)])
COARSE_OFFSETS = np.concatenate([np.sinh(np.linspace(0, 3, 5)), [12, 1e4]])
# The half-width of a plot, in standard errors.
PLOT_RANGE = 5
# The probability beyond this many sds from the mean is under 1e-13.
TAIL_BOUND = 7.5
# Probabilities are kept above exp(-600), since underflow is slow.
MAX_SQUARED_SCORE = 1200


class NormalMean(Experiment):
    """``n`` observations from ``Normal(theta, sigma)``. A rule receives their mean.

    Parameters
    ----------
    sigma : float
        The standard deviation of one observation.
    n : int
        The number of observations.
    """

    sigma: float
    estimate_name = "sample mean"

    def __init__(self, sigma: float, n: int = 1) -> None:
        self._set_attributes(sigma=read_number("sigma", sigma, positive=True), n=read_integer("n", n))

    @property
    def standard_error(self) -> float:
        return self.sigma / self.n**0.5

    def read_conjugate_prior(self, prior: Any) -> Any:
        return self._validate_scalar_prior(prior, Normal, Flat)

    def compute_covariance_factor(self, theta: Array) -> Array:
        return np.full((1, 1, 1), self.standard_error)

    def compute_log_likelihood(self, statistic: Array, theta: Array) -> Array:
        return -0.5 * ((statistic[:, None] - theta) / self.standard_error) ** 2

    def compute_posterior(self, prior: Any, statistic: Array) -> Normals:
        errors = np.full(len(statistic), self.standard_error)
        if isinstance(prior, Flat):
            return Normals(statistic, errors)
        mu, sigma = prior.marginals.mu, prior.marginals.sigma
        predictive_sd = np.hypot(sigma, errors)
        return Normals(
            (sigma / predictive_sd) ** 2 * statistic + (errors / predictive_sd) ** 2 * mu,
            sigma / predictive_sd * errors,
        )

    def simulate_statistic(self, theta: Array, z: Array) -> Array:
        return theta + self.standard_error * z[:, 0]

    def simulate_sample(self, statistic: Array, z: Array) -> Array:
        return statistic[..., None] + self.sigma * (z - z.mean(axis=-1, keepdims=True))

    def build_comparison_grid(self, centres: Array, fine: bool) -> Array:
        offsets = self.standard_error * (FINE_OFFSETS if fine else COARSE_OFFSETS)
        return np.unique(np.add.outer(np.append(0, centres), [-offsets, offsets]))

    def build_plot_grid(self, count: int) -> Array:
        return self.standard_error * np.linspace(-PLOT_RANGE, PLOT_RANGE, count)

    def iterate_expectations(self, theta: Array) -> Iterator[tuple[slice, Expect]]:
        def integrate_batch(quadrature: Quadrature, function: RowFunction) -> Array:
            return quadrature.integrate(function, quadrature.mesh.elements, TOLERANCE).value

        for batch in slice_chunks(len(theta), max_values=QUADRATURE_ROWS_PER_CHUNK):
            means = theta[batch]
            yield batch, partial(integrate_batch, Quadrature(Normals(means, np.full(len(means), self.standard_error))))

    def compute_predictive(self, prior: Any) -> Normals:
        return Normals(prior.marginals.mu, np.hypot(prior.marginals.sigma, self.standard_error))

    def compute_prior_expectation(
        self, function: Callable[[Array], Array], prior: Any, find_breakpoints: BreakpointFinder
    ) -> float:
        predictive = self.compute_predictive(prior)
        centre, sd = predictive.mu.item(), predictive.sigma.item()
        split_points = np.empty(0)
        distances = self.standard_error * SPLIT_DISTANCES
        if len(distances := distances[distances < RESOLVED_FRACTION * sd]):
            breakpoints = find_breakpoints(centre - TAIL_BOUND * sd, centre + TAIL_BOUND * sd)
            split_points = np.add.outer(breakpoints, [-distances, distances]).ravel()

        def evaluate_integrand(x: Array, _: Array) -> Array:
            if len(split_points):
                np.isin(x, split_points)  # the tracer records this comparison, and the quadrature splits there
            return function(x)

        return float(
            Quadrature(predictive).integrate(evaluate_integrand, np.zeros(1, int), TOLERANCE_UNDER_PRIOR).value[0]
        )

    def count_standard_errors(self, low: float, high: float) -> float:
        return (high - low) / self.standard_error

    def discretise_statistic(self, low: float, high: float, spacing: float) -> tuple[Array, Callable[[Array], Array]]:
        steps_per_side = int((self.count_standard_errors(low, high) / 2 + TAIL_BOUND) / spacing)
        means = (low + high) / 2 + self.standard_error * spacing * np.arange(-steps_per_side, steps_per_side + 1)

        def compute_probabilities(theta: Array) -> Array:
            squared_scores = np.minimum(((means - theta[:, None]) / self.standard_error) ** 2, MAX_SQUARED_SCORE)
            return np.exp(-squared_scores / 2) * (spacing / (2 * np.pi) ** 0.5)

        return means, compute_probabilities

    def _get_key(self) -> tuple[Any, ...]:
        return self.sigma, self.n

    def __repr__(self) -> str:
        return f"NormalMean(sigma={self.sigma:g}, n={self.n})"
