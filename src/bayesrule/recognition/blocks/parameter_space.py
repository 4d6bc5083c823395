"""The integrated parameters, as one vector of PyMC's unconstrained values, and the density outside the block.

``points`` are arrays (point, coordinate) of that vector. An *element* is one constrained value of a variable.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from scipy import sparse

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.bijectors import SATURATED_COORDINATE, Bijector
from bayesrule.mcmc.interpreter import INTERPRETER_MODE, build_interpreter
from bayesrule.numerics.lattice.charts import CholeskyRow
from bayesrule.posteriors.product import build_slices
from bayesrule.recognition.graph.batched import BatchedFunction
from bayesrule.recognition.graph.dependence import Dependence, DependenceTracer, trace_pattern
from bayesrule.recognition.graph.nodes import Node, compute_slices
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.structure import Structure

# The search for modes starts from this many draws of the prior, and from this many points between them.
PRIOR_DRAW_COUNT = 32
INTERPOLATED_POINT_COUNT = 256
# If a prior cannot be sampled, as a flat one cannot, random points with scales in this range replace its draws.
FALLBACK_SCALE_RANGE = (0.1, 100.0)
# Some points have these scales, since a larger slope overflows with a predictor such as a year or a timestamp.
SMALL_SCALES = np.array([1e-3, 1e-6, 1e-9, 1e-12])
# Candidates for the reference point are evaluated this many at a time.
REFERENCE_BATCH_SIZE = 4
# This many of a graph's elementwise operations take about as long as one step of a block's factorisation.
OPERATIONS_PER_STEP = 8
STANDARD_BIJECTORS = {None: Bijector(), "log": Bijector("exp"), "logodds": Bijector("logistic")}
CHOLESKY_TRANSFORM = "cholesky-cov-packed"


class ParameterSpace:
    """The ``size`` coordinates of ``nodes``, and the log densities of the variables and Potentials ``term_names``.

    A variable is ``coupled`` if its transform is not elementwise, as an ordering is not. ``bijectors`` maps each
    coordinate to its element, and is None for the coordinates of such a variable.
    """

    def __init__(self, graph: Graph, nodes: list[Node], term_names: list[str]) -> None:
        self.graph, self.nodes, self.term_names = graph, nodes, term_names
        bijectors = {node: _read_bijectors(graph, node) for node in nodes}
        self.bijectors = [bijector for node in nodes for bijector in bijectors[node]]
        self.size = len(self.bijectors)
        self.coupled = [node for node in nodes if None in bijectors[node]]
        self.coordinate_slices = dict(zip(nodes, build_slices(map(len, bijectors.values())), strict=True))
        self._element_slices = compute_slices(nodes)
        self.element_names = [name for node in nodes for name in node.axes.format_element_names(node.name)]
        # Every other free variable of the graph is held at zero.
        self._inputs = {node.name: node.value for node in nodes}
        self.other_inputs = {name: tensor for name, tensor in graph.inputs.items() if name not in self._inputs}
        self._zeros = {name: np.zeros(graph.shapes[name]) for name in self.other_inputs}
        self._unconstrained_zeros = {name: np.zeros(graph.unconstrained_shapes[name]) for name in self.other_inputs}
        varying = {name: graph.unconstrained_inputs[name] for name in self._inputs}
        fixed = {name: graph.unconstrained_inputs[name] for name in self.other_inputs}
        self._log_terms = BatchedFunction(varying, fixed, graph.get_log_terms(term_names))
        prior_names = [name for name in term_names if name in varying]
        self._log_priors = BatchedFunction(varying, fixed, graph.get_log_terms(prior_names))
        self._constrain = BatchedFunction(varying, fixed, list(map(graph.build_constrained_value, self.coupled)))
        unconstrained = list(map(graph.build_unconstrained_value, self.coupled))
        self._unconstrain = BatchedFunction(self._inputs, self.other_inputs, unconstrained)

    def _split_points(self, points: Array) -> dict[str, Array]:
        """Return the unconstrained values of each variable, as (point, *shape)."""
        shapes = self.graph.unconstrained_shapes
        slices = self.coordinate_slices
        return {node.name: points[:, span].reshape(-1, *shapes[node.name]) for node, span in slices.items()}

    @cached_property
    def _coordinates_by_bijector(self) -> dict[Bijector, Array]:
        bijectors = np.array(self.bijectors)
        return {bijector: np.flatnonzero(bijectors == bijector) for bijector in set(self.bijectors) if bijector}

    def compute_values(self, points: Array) -> dict[str, Array]:
        """Return the constrained values of each variable, as (point, *shape)."""
        mapped = points.copy()
        for bijector, coordinates in self._coordinates_by_bijector.items():
            mapped[:, coordinates] = bijector.apply(points[:, coordinates])
        coupled_values = self._constrain(self._split_points(points), self._unconstrained_zeros)
        return self._split_points(mapped) | {
            node.name: batch for node, batch in zip(self.coupled, coupled_values, strict=True)
        }

    def to_elements(self, points: Array) -> Array:
        """Return the constrained values, as (point, element)."""
        return _concatenate_batches(len(points), self.compute_values(points).values())

    def to_points(self, elements: Array) -> Array:
        """The inverse of ``to_elements``. A coordinate is not finite if its element is outside the support."""
        points = elements[:, ~self.is_determined]
        for bijector, coordinates in self._coordinates_by_bijector.items():
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                points[:, coordinates] = bijector.invert(points[:, coordinates])
        slices = self._element_slices
        values = {node.name: elements[:, span].reshape(len(points), *node.axes.shape) for node, span in slices.items()}
        for node, batch in zip(self.coupled, self._unconstrain(values, self._zeros), strict=True):
            points[:, self.coordinate_slices[node]] = batch.reshape(len(points), -1)
        return points

    @cached_property
    def is_determined(self) -> Array:
        """The mask of the elements that the others fix: in each variable any constants, and then the last ones."""
        mask = np.ones(len(self.element_names), dtype=bool)
        is_constant = np.ptp(self.to_elements(np.random.default_rng(0).standard_normal((2, self.size))), axis=0) == 0
        for node, span in self._element_slices.items():
            coordinate_count = math.prod(self.graph.unconstrained_shapes[node.name])
            mask[span.start + np.argsort(is_constant[span], kind="stable")[:coordinate_count]] = False
        return mask

    def find_elements(self, coordinates: Array) -> Array:
        """Return the indices of the elements of ``coordinates``, which have all or none of a coupled variable's."""
        element_counts = np.array([node.axes.size for node in self.nodes], dtype=int)
        coordinate = np.repeat([span.start for span in self.coordinate_slices.values()], element_counts)
        coordinate[~self.is_determined] = np.arange(self.size)
        return np.flatnonzero(np.isin(coordinate, coordinates))

    def list_cholesky_rows(self, coordinates: Array) -> list[CholeskyRow]:
        """Return the rows after the first of each packed Cholesky factor, by their positions in ``coordinates``."""
        rows = []
        for node, span in self.coordinate_slices.items():
            if node.transform == CHOLESKY_TRANSFORM and span.start in coordinates:
                for row in range(1, math.isqrt(2 * node.axes.size)):
                    start = int(np.searchsorted(coordinates, span.start)) + row * (row + 1) // 2
                    rows.append(CholeskyRow(start + row, tuple(range(start, start + row))))
        return rows

    def compile_function(self, outputs: Sequence[Any]) -> Callable[..., list[Array]]:
        """Return a function of ``points``, and optionally of values for ``other_inputs``, that gives ``outputs``."""
        function = BatchedFunction(self._inputs, self.other_inputs, outputs)

        def evaluate_outputs(points: Array, other_values: dict[str, Array] | None = None) -> list[Array]:
            batches = function(self.compute_values(points), self._zeros | (other_values or {}))
            return [np.broadcast_to(batch, (len(points), *batch.shape[1:])) for batch in batches]

        return evaluate_outputs

    @cached_property
    def reference_inputs(self) -> dict[Any, Array]:
        """The value of each of the graph's ``inputs`` at ``reference_point``."""
        batches = self.compute_values(self.reference_point[None])
        values = self._zeros | {name: batch[0] for name, batch in batches.items()}
        return {placeholder: np.asarray(values[name]) for name, placeholder in self.graph.inputs.items()}

    def trace_dependence(self, outputs: list[Any], shapes: list[tuple[int, ...]]) -> Any:
        """Return the sparse pattern (element, coordinate) of ``outputs``, broadcast to ``shapes`` and concatenated."""
        identity = sparse.eye_array(self.size, format="csr")
        seeds = {node.value: identity[span] for node, span in self.coordinate_slices.items()}
        for node in self.coupled:
            seeds[node.value] = np.tile(seeds[node.value].sum(axis=0), (node.axes.size, 1))
        return trace_pattern(outputs, shapes, self.reference_inputs, seeds, self.size)

    def trace_factors(self) -> Any:
        """Return the sparse pattern (factor, coordinate) of the factors of the density outside the block.

        The first factors are the columns of ``compute_log_terms``. The others are PyMC's checks of parameters, and
        the transforms that act on several coordinates jointly.
        """
        graph, identity = self.graph, sparse.eye_array(self.size, dtype=bool, format="csr")
        batches = self._split_points(self.reference_point[None])
        values = self._unconstrained_zeros | {name: batch[0] for name, batch in batches.items()}
        inputs = {placeholder: np.asarray(values[name]) for name, placeholder in graph.unconstrained_inputs.items()}
        sources = {
            graph.unconstrained_inputs[node.name]: Dependence.from_matrix(identity[span], values[node.name].shape)
            for node, span in self.coordinate_slices.items()
        }
        terms, constraints = [identity[:0]], []
        for name in self.term_names:
            tracer = DependenceTracer(sources, inputs, self.size, separates_checks=name not in graph.potentials)
            terms += [dependence.matrix for dependence in tracer.trace_outputs(graph.get_log_terms([name]))]
            constraints += tracer.checks
        scopes = [[node.name, *graph.find_parents(node)] for node in self.coupled]
        scopes += [[node.name] for node in self.nodes if node.transform == CHOLESKY_TRANSFORM]
        constraints += [sparse.csr_array(np.isin(self.coordinate_names, scope)[None]) for scope in scopes]
        return sparse.vstack(terms + constraints, format="csr")

    @property
    def coordinate_names(self) -> Array:
        """The name of the variable that each coordinate belongs to."""
        return np.array(
            [node.name for node, span in self.coordinate_slices.items() for _ in range(span.start, span.stop)]
        )

    def compute_log_terms(self, points: Array) -> Array:
        """Return the log density of each element of the terms, as (point, term element)."""
        return _concatenate_batches(len(points), self._log_terms(self._split_points(points), self._unconstrained_zeros))

    def compute_log_prior(self, points: Array) -> Array:
        """Return the sum of the terms of ``nodes``. A prior that depends on the block is not among the terms."""
        batches = self._log_priors(self._split_points(points), self._unconstrained_zeros)
        return _concatenate_batches(len(points), batches).sum(axis=1)

    @cached_property
    def term_element_count(self) -> int:
        return self.compute_log_terms(self.reference_point[None]).shape[1]

    @property
    def steps_per_point(self) -> int:
        """The approximate cost of ``compute_log_terms``, in steps on one number."""
        return self.term_element_count + sum(self._log_terms.intermediate_sizes) // OPERATIONS_PER_STEP

    @cached_property
    def candidates(self) -> Array:
        """Points from which to search for modes: prior draws, points between them, tiny ones and standard normals."""
        rng = np.random.default_rng(0)
        prior_draws = (_sample_prior(self.graph, node) for node in self.nodes)
        draws = self.to_points(_concatenate_batches(PRIOR_DRAW_COUNT, prior_draws))
        fallback = rng.standard_normal(draws.shape)
        fallback *= rng.permutation(np.geomspace(*FALLBACK_SCALE_RANGE, PRIOR_DRAW_COUNT))[:, None]
        is_transformed = np.array([bijector != Bijector() for bijector in self.bijectors], dtype=bool)
        draws = np.where(np.isfinite(draws), draws, np.where(is_transformed, np.arcsinh(fallback), fallback))
        interpolated = _interpolate_points(draws, INTERPOLATED_POINT_COUNT, rng)
        normals = rng.standard_normal((PRIOR_DRAW_COUNT, self.size))
        return np.vstack([draws, interpolated, normals[: len(SMALL_SCALES)] * SMALL_SCALES[:, None], normals])

    @cached_property
    def reference_point(self) -> Array:
        """A random point of moderate size, at which the density is positive if it is at any candidate."""
        pool = np.vstack([self.candidates[-PRIOR_DRAW_COUNT:] / 2, self.candidates[:PRIOR_DRAW_COUNT]])
        for points in np.split(pool, len(pool) // REFERENCE_BATCH_SIZE):
            if (is_valid := np.isfinite(self.compute_log_terms(points)).all(axis=1)).any():
                return points[is_valid.argmax()]
        return pool[0]


def _concatenate_batches(point_count: int, batches: Iterable[Array]) -> Array:
    """Return arrays (point, *shape) as one array (point, element)."""
    return np.hstack([np.empty((point_count, 0)), *(batch.reshape(point_count, -1) for batch in batches)])


def _interpolate_points(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return ``count`` points, each coordinate of which lies between those of two random ``points``."""
    shape = count, points.shape[1]
    first, second = (np.take_along_axis(points, rng.integers(len(points), size=shape), axis=0) for _ in range(2))
    return first + rng.uniform(0, 1, shape) * (second - first)


def _read_bijectors(graph: Graph, node: Node) -> list[Bijector | None]:
    """Return the transform of each coordinate of ``node``, or None for each if the transform is not elementwise."""
    if node.transform in STANDARD_BIJECTORS:
        return [STANDARD_BIJECTORS[node.transform]] * node.axes.size
    shapes = graph.unconstrained_shapes
    output = graph.build_constrained_value(node)
    if node.transform != "interval" or Structure([output], graph.unconstrained_inputs).get_unknowns(output) != {
        node.name
    }:
        return [None] * math.prod(shapes[node.name])
    function = build_interpreter(list(graph.unconstrained_inputs.values()), [output])
    # The inputs other than that of ``node`` supply only their shapes.
    results = (
        function(*(np.full(shape, x) for shape in shapes.values()))
        for x in (-SATURATED_COORDINATE, 0.0, SATURATED_COORDINATE)
    )
    return list(map(_build_interval_bijector, *(values.ravel().tolist() for (values,) in results), strict=True))


def _build_interval_bijector(low: float, middle: float, high: float) -> Bijector:
    """Return PyMC's interval transform, from its values at coordinates far below zero, at zero and far above."""
    if math.isinf(high):
        return Bijector("exp", low, middle - low)
    return (
        Bijector()
        if (low, middle, high) == (-SATURATED_COORDINATE, 0, SATURATED_COORDINATE)
        else Bijector("logistic", low, high - low)
    )


def _sample_prior(graph: Graph, node: Node) -> Array:
    """Return draws (draw, *shape). They are NaN if the prior, or one that it depends on, cannot be sampled."""
    rv = graph.model[node.name]
    try:
        output = _equalise_mixture_weights(rv.values if hasattr(rv.type, "dims") else rv)
        sampler = pm.compile([], output, mode=INTERPRETER_MODE, random_seed=0)
        with np.errstate(all="ignore"):  # the model's graph, at trial points
            return np.array([sampler() for _ in range(PRIOR_DRAW_COUNT)], dtype=float)
    except (NotImplementedError, ValueError, TypeError, ZeroDivisionError) as error:
        logger.debug("Seeking modes of %r from generic points: its prior raised %s", node.name, type(error).__name__)
        return np.full((PRIOR_DRAW_COUNT, *node.axes.shape), np.nan)


def _equalise_mixture_weights(rv: Any) -> Any:
    """A rare component of a mixture may hold all of the posterior, so it is sampled as often as the others."""
    all_weights = [node.inputs[1] for node in toposort([rv]) if type(node.op).__name__ == "MixtureRV"]
    equal = {weights: (pt.ones_like(weights) / weights.shape[-1]).astype(weights.dtype) for weights in all_weights}
    return graph_replace(rv, equal) if equal else rv
