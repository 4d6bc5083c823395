"""Posteriors by brute force, from dense covariance matrices and Gauss-Legendre grids."""

import itertools

import numpy as np
from scipy import optimize, special, stats


def build_grid(*axes):
    """Return the points (point, axis) and weights of a product rule. Each axis is (panel edges, nodes per panel)."""
    rules = []
    for edges, node_count in axes:
        x, w = np.polynomial.legendre.leggauss(node_count)
        half_widths = np.diff(edges)[:, None] / 2
        rules.append(((np.asarray(edges)[:-1, None] + half_widths * (x + 1)).ravel(), (half_widths * w).ravel()))
    points = np.array(list(itertools.product(*(x for x, _ in rules))))
    return points, np.prod(list(itertools.product(*(w for _, w in rules))), axis=1)


class GaussianOracle:
    """The posterior of a model that is linear and Gaussian given a few hyperparameters.

    ``build_conditional(*hyperparameters)`` returns their log prior, the design, the coefficients' prior mean and
    covariance, and the noise covariance. ``axes`` are those of ``build_grid``.
    """

    def __init__(self, build_conditional, y, *axes):
        self.points, volumes = build_grid(*axes)
        log_joints, means, covariances = [], [], []
        for point in self.points:
            log_prior, X, mean, covariance, noise_covariance = build_conditional(*point)
            y_covariance = X @ covariance @ X.T + noise_covariance
            gain = np.linalg.solve(y_covariance, X @ covariance).T
            residual = y - X @ mean
            quadratic_form = residual @ np.linalg.solve(y_covariance, residual)
            log_joints.append(log_prior - (np.linalg.slogdet(2 * np.pi * y_covariance).logabsdet + quadratic_form) / 2)
            means.append(mean + gain @ residual)
            covariances.append(covariance - gain @ X @ covariance)
        self.log_evidence = special.logsumexp(log_joints, b=volumes)
        self.weights = np.exp(log_joints - self.log_evidence) * volumes
        self.means = np.array(means)
        self.covariances = np.array(covariances)

    def compute_moments(self, values):
        """Return the posterior mean and sd of a function with these values at the grid points."""
        mean = self.weights @ values
        return mean, np.sqrt(self.weights @ (values - mean) ** 2)

    def summarise_contrast(self, row, noise_variance=0.0):
        """Return the mean, sd and central 95% interval of a linear function of the coefficients, plus any noise."""
        means = self.means @ row
        sds = np.sqrt(row @ self.covariances @ row + noise_variance)
        mean, sd_of_means = self.compute_moments(means)
        sd = np.sqrt(sd_of_means**2 + self.weights @ sds**2)

        def find_quantile(level):
            def compute_residual(x):
                return self.weights @ stats.norm.cdf(x, means, sds) - level

            return optimize.brentq(compute_residual, mean - 20 * sd, mean + 20 * sd, xtol=1e-12 * sd)

        return np.array([mean, sd, find_quantile(0.025), find_quantile(0.975)])


def compute_scaled_errors(actual, expected):
    """Return the errors of rows of (mean, sd, lower, upper), in units of the expected sd."""
    expected = np.asarray(expected)
    return np.abs(np.asarray(actual, dtype=float) - expected) / expected[..., 1:2]


def summarise_distribution(distribution):
    """Return rows of (mean, sd, lower, upper)."""
    return np.stack([distribution.mean(), distribution.std(), *distribution.interval()], axis=-1)
