"""The distribution of one variable given its parents, as a map from standard normals to draws and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
from scipy import special, stats

from bayesrule._types import Array
from bayesrule.distributions.marginals import MAX_NORMAL_SCORE, Countable, Marginals
from bayesrule.distributions.quantiles import CountInverse, Level
from bayesrule.distributions.scipy.frozen import from_scipy
from bayesrule.mcmc.graph_lock import lock_pytensor
from bayesrule.mcmc.interpreter import INTERPRETER_MODE
from bayesrule.recognition.graph.batched import BatchedFunction, flatten_batch
from bayesrule.recognition.graph.evaluation import Points
from bayesrule.recognition.graph.nodes import Node
from bayesrule.recognition.graph.reading import Graph, strip_transposes

# By the name of a family in a graph: its SciPy distribution, from the parameters in the graph's order.
SCIPY_FAMILIES: dict[str, Callable[..., Any]] = {
    "normal": stats.norm,
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "halfnormal": stats.halfnorm,
    "t": stats.t,
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "invgamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "exponential": lambda scale: stats.expon(scale=scale),
    "beta": stats.beta,
    "uniform": lambda lower, upper: stats.uniform(lower, upper - lower),
    "laplace": stats.laplace,
    "logistic": stats.logistic,
    "cauchy": stats.cauchy,
    "halfcauchy": lambda scale: stats.halfcauchy(scale=scale),
    "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "gumbel": stats.gumbel_r,
    "pareto": lambda shape, minimum: stats.pareto(shape, scale=minimum),
    "poisson": stats.poisson,
    "binomial": stats.binom,
    "bernoulli": lambda p: stats.binom(1, p),
    "negative_binomial": stats.nbinom,
    "beta_binomial": stats.betabinom,
    "geometric": stats.geom,
}


def has_quantile_function(node: Node) -> bool:
    return node.family in SCIPY_FAMILIES and not node.is_mixture and bool(node.parameters)


class QuantileSampler:
    """Inverse transform sampling, with one normal score for each element. Draws are (point, element)."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._node = node
        self._parameters = BatchedFunction(graph.inputs, {}, node.parameters)

    def build_marginals(self, points: Points) -> tuple[Marginals, Array]:
        """Return the distributions of the elements whose parameters are valid, and their mask (point, element)."""
        columns = [flatten_batch(batch, self._node.axes.shape) for batch in self._parameters(points, {})]
        family = SCIPY_FAMILIES[self._node.family]
        with np.errstate(invalid="ignore", over="ignore"):
            is_valid = np.isfinite(columns).all(axis=0) & ~np.isnan(family(*columns).support()[0])
        distribution = from_scipy(family(*(column[is_valid] for column in columns)))
        assert distribution is not None
        return distribution.marginals, is_valid

    def generate_draws(self, points: Points, scores: Array) -> Array:
        """Return draws (point, element) given the parents at ``points``. They are NaN at invalid parameters."""
        marginals, is_valid = self.build_marginals(points)
        draws = np.full(scores.shape, np.nan)
        if not is_valid.any():
            return draws
        if isinstance(marginals, Countable):
            draws[is_valid] = _find_count_quantiles(marginals, scores[is_valid])
        else:
            draws[is_valid] = marginals.from_normal(scores[is_valid])
        return draws

    def compute_normal_scores(self, points: Points, draws: Array) -> Array:
        """The inverse of ``generate_draws``. A count gets a randomised quantile residual (Dunn and Smyth, 1996)."""
        marginals, is_valid = self.build_marginals(points)
        scores = np.full(draws.shape, np.nan)
        values = draws[is_valid]
        if isinstance(marginals, Countable):
            mass = np.exp(marginals.logpdf(values))
            probability = marginals.cdf(values) - mass * np.random.default_rng(0).random(len(values))
            bounded = special.ndtri(probability.clip(0, 1)).clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
            scores[is_valid] = np.where(values == np.floor(values), bounded, np.nan)
        elif is_valid.any():
            scores[is_valid] = marginals.to_normal(values)
        return scores


def _find_count_quantiles(marginals: Countable, scores: Array) -> Array:
    """A search from the normal approximation takes a few CDF values, and is ten times as fast as SciPy's ``ppf``."""
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):  # SciPy also computes the higher moments
        initial_values = marginals.mean() + np.sqrt(marginals.var()) * scores
    inverse = CountInverse(
        lambda x, upper, row: marginals.take(row).compute_tail(x, upper), lambda tail, upper, row: initial_values[row]
    )
    return inverse(Level.from_normal_score(scores), np.arange(len(scores)), support=marginals.support())


class PyMCSampler:
    """PyMC's own random generator for any other family, one point at a time. Its one normal score is only a seed."""

    def __init__(self, graph: Graph, node: Node) -> None:
        rv = graph.model[node.name]
        # A copy of the operation, since ``to_tensor`` would replace the variable itself by its placeholder.
        generated = strip_transposes(rv)
        copy = generated.owner.clone().outputs[generated.index]
        self._output = graph.to_tensor(copy if generated is rv else copy.transpose(*rv.dims))
        self._inputs, self._size = graph.inputs, node.axes.size

    def generate_draws(self, points: Points, scores: Array) -> Array:
        """Return draws (point, element) given the parents at ``points``. They are NaN at invalid parameters."""
        seed = np.ascontiguousarray(scores).view(np.uint32).ravel()
        draws = np.full((len(scores), self._size), np.nan)
        with lock_pytensor():
            inputs = list(self._inputs.values())
            function = pm.compile(inputs, self._output, seed, mode=INTERPRETER_MODE, on_unused_input="ignore")
            for index in range(len(scores)):
                try:
                    draws[index] = np.ravel(function(*(points[name][index] for name in self._inputs)))
                except ValueError:  # how NumPy and SciPy reject a parameter
                    continue
        return draws
