"""Random nonlinear regressions with one or two integrated parameters, and their posteriors on a dense grid."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import ndimage, special, stats

AMPLITUDE_SD = 10.0
# The grid has this many panels along the first parameter and the second. A location's panels end at every x.
PANEL_COUNTS = {1: (8000,), 2: (1000, 50)}
# Panels whose centre is this far under the highest, and whose neighbours' are too, have negligible mass.
MAX_DROP = 80.0


@dataclass(frozen=True)
class Prior:
    """``low`` and ``high`` enclose all but 1e-14 of ``distribution``."""

    declare: Callable
    distribution: object
    low: float
    high: float


def build_uniform(low, high):
    return Prior(lambda name: pm.Uniform(name, low, high), stats.uniform(low, high - low), low, high)


LOCATIONS = [build_uniform(0, 100), Prior(lambda name: pm.Normal(name, 50, 12), stats.norm(50, 12), -50, 150)]
RATES = [build_uniform(0, 1), Prior(lambda name: pm.HalfNormal(name, 0.2), stats.halfnorm(0, 0.2), 0, 1.6)]
FREQUENCIES = [build_uniform(0, 3), Prior(lambda name: pm.Normal(name, 0.3, 0.4), stats.norm(0.3, 0.4), -2.9, 3.5)]
WIDTHS, NOISE = build_uniform(0.5, 4), Prior(lambda name: pm.Gamma(name, 8, 8), stats.gamma(8, scale=1 / 8), 0, 7)

# Each has a function of (math module, x, first parameter, width), and the priors of its first parameter.
CURVES = {
    "peak": (lambda math, x, centre, width: math.exp(-(((x - centre) / width) ** 2) / 2), LOCATIONS),
    "lorentzian": (lambda math, x, centre, width: 1 / (1 + ((x - centre) / width) ** 2), LOCATIONS),
    "step": (lambda math, x, centre, width: math.tanh((x - centre) / width), LOCATIONS),
    "hinge": (lambda math, x, knot, width: math.maximum(x - knot, 0) / (20 + width * x / 10), LOCATIONS),
    "decay": (lambda math, x, rate, width: math.exp(-rate * x) + width / (4 + x), RATES),
    "sinusoid": (lambda math, x, frequency, phase: math.sin(frequency * x + phase), FREQUENCIES),
}


@dataclass(frozen=True)
class CurveProblem:
    """The keys of ``priors`` are "first", and at most one of "width" and "noise". ``known`` has the other values."""

    curve: str
    x: np.ndarray
    y: np.ndarray
    priors: dict[str, Prior]
    known: dict[str, float]

    @classmethod
    def generate(cls, seed, parameter_count):
        """The data have a second, weaker copy of the curve in half of the problems, which the model lacks."""
        rng = np.random.default_rng(seed)
        curve = list(CURVES)[seed % len(CURVES)]
        function, first_priors = CURVES[curve]
        priors = {"first": first_priors[rng.integers(2)]}
        if parameter_count == 2:
            priors |= {"width": WIDTHS} if rng.random() < 0.5 else {"noise": NOISE}
        x = np.sort(rng.choice(np.arange(501) / 5, rng.integers(8, 80), replace=False))
        known = {"width": rng.uniform(0.5, 4), "noise": 1.0, "amplitude": rng.uniform(1, 10)}
        first, decoy = priors["first"].distribution.rvs(2, random_state=rng)
        mean = function(np, x, first, known["width"]) + rng.choice([0, 0.7]) * function(np, x, decoy, known["width"])
        y = rng.normal(known["amplitude"] * mean, known["noise"])
        unknown = {*priors, "amplitude"} if rng.random() < 0.7 else set(priors)
        return cls(curve, x, y, priors, {name: value for name, value in known.items() if name not in unknown})

    def build_model(self):
        with pm.Model() as model:
            values = self.known | {name: prior.declare(name) for name, prior in self.priors.items()}
            amplitude = values["amplitude"] if "amplitude" in values else pm.Normal("amplitude", 0, AMPLITUDE_SD)
            shape = CURVES[self.curve][0](pm.math, self.x, values["first"], values["width"])
            pm.Normal("y", amplitude * shape, values["noise"], observed=self.y)
        return model

    def compute_log_density(self, points):
        """An unknown amplitude is integrated out by the matrix determinant lemma."""
        values = self.known | dict(zip(self.priors, points.T[..., None], strict=True))
        shape = CURVES[self.curve][0](np, self.x, values["first"], values["width"]) / values["noise"]
        residual = self.y / values["noise"] - values.get("amplitude", 0) * shape
        total = -(residual**2 / 2 + np.log(np.sqrt(2 * np.pi) * values["noise"])).sum(axis=1)
        if "amplitude" not in values:
            precision = np.vecdot(shape, shape) + AMPLITUDE_SD**-2
            total += (np.vecdot(shape, residual) ** 2 / precision - np.log(precision * AMPLITUDE_SD**2)) / 2
        return total + sum(prior.distribution.logpdf(values[name][:, 0]) for name, prior in self.priors.items())

    def integrate(self, node_count):
        """Return the log evidence, and the parameters' means and sds, from Gauss-Legendre panels."""
        counts = PANEL_COUNTS[len(self.priors)]
        low, high = np.array([(prior.low, prior.high) for prior in self.priors.values()]).T
        widths = (high - low) / counts
        centres = low + (np.indices(counts).reshape(len(counts), -1).T + 0.5) * widths
        at_centres = self.compute_log_density(centres).reshape(counts)
        centres = centres[ndimage.maximum_filter(at_centres, 3).ravel() > at_centres.max() - MAX_DROP]
        nodes, weights = np.polynomial.legendre.leggauss(node_count)
        indices = np.indices((node_count,) * len(counts)).reshape(len(counts), -1).T
        points = centres + nodes[indices][:, None] * widths / 2
        log_volumes = np.log(weights[indices] * widths / 2).sum(axis=1)
        log_terms = (np.array([self.compute_log_density(batch) for batch in points]) + log_volumes[:, None]).ravel()
        points, probabilities = points.reshape(-1, len(counts)), special.softmax(log_terms)
        means = probabilities @ points
        return special.logsumexp(log_terms), means, np.sqrt(probabilities @ (points - means) ** 2)
