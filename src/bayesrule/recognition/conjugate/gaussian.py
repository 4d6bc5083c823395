"""Match the linear-Gaussian family, with at most one unknown noise scale in each independent regression."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.models.variables import Parameters
from bayesrule.posteriors.base import Posterior
from bayesrule.posteriors.gaussian.least_squares import GaussianPrior
from bayesrule.posteriors.gaussian.posterior import GaussianPosterior
from bayesrule.recognition.conjugate import matching
from bayesrule.recognition.conjugate.gamma import read_gamma_prior
from bayesrule.recognition.conjugate.gaussian_rows import read_gaussian_rows
from bayesrule.recognition.conjugate.matching import Match, Matcher
from bayesrule.recognition.conjugate.sparse_rows import compute_statistics
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.dependence import label_components
from bayesrule.recognition.graph.nodes import FLAT_FAMILIES, ConnectedComponent, Node, compute_slices, count_elements
from bayesrule.recognition.graph.reading import Graph

NORMAL_FAMILIES = ("normal", "multivariate_normal")
COEFFICIENT_PRIORS = (*NORMAL_FAMILIES, "flat")
NOISE_PRIORS = ("invgamma", "gamma", "exponential", *FLAT_FAMILIES)
# A noise variable is sigma**exponent. That is the reciprocal of a rounded power, so it is rounded to fewer decimals.
EXPONENT_DECIMALS = 8
VARIANCE_EXPONENT = 2.0
PRECISION_EXPONENT = -2.0


def _match_component(graph: Graph, component: ConnectedComponent) -> list[Match]:
    variables = component.free + component.observed
    normals = [node for node in variables if node.family in NORMAL_FAMILIES and not node.is_mixture]
    if not normals:
        raise NoMatchError("it has no Normal term")
    in_means = frozenset().union(*(graph.structure.get_unknowns(node.parameters[0]) for node in normals))
    in_scales = frozenset().union(*(graph.structure.get_unknowns(node.parameters[1]) for node in normals))
    if ambiguous := in_means & in_scales:
        raise NoMatchError(f"{sorted(ambiguous)} are in both a mean and a scale")
    for node in component.free:
        is_noise = node.name in in_scales
        if node.family not in (NOISE_PRIORS if is_noise else COEFFICIENT_PRIORS):
            raise NoMatchError(f"the prior of {node.name!r} is not conjugate for a {'scale' if is_noise else 'mean'}")
        if node.is_mixture and any(distribution.family != "normal" for distribution in node.distributions):
            raise NoMatchError(f"the mixture prior of {node.name!r} has a component that is not Normal")
    coefficients = [node for node in component.free if node.name not in in_scales]
    noise = [node for node in component.free if node.name in in_scales]
    return _Regressions(graph, normals, coefficients, noise).build_matches()


@dataclass(frozen=True, eq=False)
class _Batch:
    """Independent regressions of one shape, called groups.

    ``layout`` (group, coefficient or noise) has the indices of their parameters, and ``position`` is its flat inverse.
    ``rows`` are the indices of their rows, and ``group`` has the group of each of those.
    """

    layout: Array
    position: Array
    rows: Array
    group: Array


class _Regressions:
    """The densities of ``normals``. The parameters are the elements of ``coefficients``, then those of ``noise``."""

    def __init__(self, graph: Graph, normals: list[Node], coefficients: list[Node], noise: list[Node]) -> None:
        self.graph, self.noise, self.nodes = graph, noise, coefficients + noise
        self.rows = read_gaussian_rows(graph, normals, coefficients, noise)
        self.coefficient_count = count_elements(coefficients)
        self.slices = compute_slices(self.nodes)
        self.node_index = np.repeat(np.arange(len(self.nodes)), [node.axes.size for node in self.nodes])

    def build_matches(self) -> list[Match]:
        """Split the parameters into independent regressions, and batch those that share a variable."""
        element = self.rows.scale.element
        noisy_rows = np.flatnonzero(element >= 0)
        entries = np.ones(len(noisy_rows)), (noisy_rows, element[noisy_rows])
        noise_pattern = sparse.csr_array(entries, shape=(len(element), count_elements(self.noise)))
        row_regression, regression = label_components(sparse.hstack([self.rows.matrix, noise_pattern], format="csr"))
        node_batch, _ = label_components(sparse.coo_array((np.ones(len(regression)), (self.node_index, regression))))
        matches = []
        for label in np.unique(node_batch):
            parameters = np.flatnonzero(node_batch[self.node_index] == label)
            layout = self._arrange_parameters(parameters, regression[parameters])
            position = np.full(len(regression), -1)
            position[layout.ravel()] = np.arange(layout.size)
            group = np.full(len(regression) + len(row_regression), -1)
            group[regression[layout]] = np.arange(len(layout))[:, None]
            rows = np.flatnonzero(group[row_regression] >= 0)
            matches.append(self._match_batch(_Batch(layout, position, rows, group[row_regression[rows]])))
        return matches

    def _arrange_parameters(self, parameters: Array, regression: Array) -> Array:
        """Return the ``layout`` of ``parameters``. Regressions with known noise and unequal widths form one group."""
        is_noise = parameters >= self.coefficient_count
        _, group, sizes = np.unique(regression, return_inverse=True, return_counts=True)
        noise_counts = np.bincount(group, is_noise)
        if np.ptp(sizes) == 0 and np.ptp(noise_counts) == 0 and noise_counts[0] <= 1:
            return parameters[np.argsort(group, kind="stable")].reshape(len(sizes), -1)
        if not is_noise.any():
            return parameters[None]
        raise NoMatchError("one regression has two unknown scales, or its regressions differ in shape")

    def _match_batch(self, batch: _Batch) -> Match:
        group_count, stride = batch.layout.shape
        nodes = [self.nodes[index] for index in np.unique(self.node_index[batch.layout])]
        variables = {node.name: Parameters(node.axes, batch.position[self.slices[node]]) for node in nodes}
        noise = [node for node in nodes if node in self.noise]
        width = stride - bool(noise)
        prior = GaussianPrior.create_flat(group_count, width)
        if noise:
            shape, rate = np.zeros((2, group_count))
            for node in noise:
                groups = variables[node.name].index // stride
                exponent = self._find_exponent(node, batch.rows[np.isin(batch.group, groups)])
                shape[groups], rate[groups] = self._read_noise_prior(node, exponent)
                variables[node.name] = replace(variables[node.name], power=exponent, log=node.family == "flat")
            prior = replace(prior, shape=shape, rate=rate)
        posterior = self._build_posterior(batch, prior, width)
        if not any(node.is_mixture for node in nodes):
            return Match(posterior, variables)
        if stride > 1 or len(nodes) > 1:
            raise NoMatchError("a variable with a mixture prior shares its data with another unknown")
        return Match(self._apply_mixture_prior(nodes[0], posterior), variables)

    def _build_posterior(self, batch: _Batch, prior: GaussianPrior, width: int) -> GaussianPosterior:
        """``width`` is the number of coefficients in each group."""
        group_count, stride = batch.layout.shape
        matrix = self.rows.matrix[batch.rows]
        columns = batch.position[matrix.indices] % stride
        design = sparse.csr_array((matrix.data, columns, matrix.indptr), shape=(len(batch.rows), width))
        target, weight = self.rows.target[batch.rows], 1 / self.rows.scale.constant[batch.rows]
        is_data = self.rows.is_data[batch.rows]
        new_weight = None
        if width == 1:  # a normal mean, whose new observations can be simulated if all of a group's have one weight
            slopes = np.abs(design.sum(axis=1)) * weight
            new_weight = _find_common_values(slopes[is_data], batch.group[is_data], group_count)
        in_prior = np.flatnonzero(~is_data)
        return GaussianPosterior(
            prior,
            compute_statistics(design, target, weight, batch.group, group_count),
            get_names=matching.defer_element_names(self.nodes, batch.layout[:, : max(width, 1)].ravel()),
            new_weight=new_weight,
            compute_prior_rows=partial(
                compute_statistics,
                design[in_prior],
                target[in_prior],
                weight[in_prior],
                batch.group[in_prior],
                group_count,
            ),
        )

    def _apply_mixture_prior(self, node: Node, flat_posterior: GaussianPosterior) -> Posterior:
        """Return the posterior under the Normal mixture prior of ``node``, from the one under a flat prior."""
        components = []
        for distribution in node.distributions:
            mean, sd = matching.read_prior_parameters(self.graph, node, distribution)
            matching.validate_positive(node, sd)
            components.append(replace(flat_posterior, prior=GaussianPrior(mean[:, None], 1 / sd[:, None, None])))
        return matching.build_mixture(self.graph, node, components)

    def _find_exponent(self, node: Node, rows: Array) -> float:
        """Return the k for which ``node`` is sigma**k, where the scale of each of ``rows`` is a multiple of sigma."""
        powers = self.rows.scale.power[rows]
        if not len(rows) or not powers.all() or np.ptp(powers):
            raise NoMatchError(f"the terms of a regression do not all scale with one power of {node.name!r}")
        return float(np.round(1 / powers[0], EXPONENT_DECIMALS))

    def _read_noise_prior(self, node: Node, exponent: float) -> tuple[Array | float, Array | float]:
        """Return the shape and rate of the inverse gamma prior on sigma**2, where ``node`` is sigma**exponent."""
        if node.family in FLAT_FAMILIES:
            return -exponent / 2 if node.family == "half_flat" else 0.0, 0.0
        shape, rate = read_gamma_prior(self.graph, node, *node.distributions)
        if exponent != (VARIANCE_EXPONENT if node.family == "invgamma" else PRECISION_EXPONENT):
            raise NoMatchError(f"{node.name!r} is neither an InverseGamma variance nor a Gamma precision")
        return shape, rate


def _find_common_values(values: Array, group: Array, group_count: int) -> Array:
    """Return the value that all the rows of each group share, or NaN."""
    common = np.full(group_count, np.nan)
    common[group] = values
    common[group[common[group] != values]] = np.nan
    return common


MATCHER = Matcher("Gaussian", (*COEFFICIENT_PRIORS, *NOISE_PRIORS), NORMAL_FAMILIES, _match_component)
