"""A sinh-transformed lattice that grows from seed points by flood fill, until the density on it is negligible."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.numerics.lattice.errors import IntegrationError
from bayesrule.numerics.lattice.modes import LogDensity
from bayesrule.numerics.transforms import SinhTransform

# Maps points (point, coordinate) to the log of the largest ratio of a standardised integrand to the density.
type LogImportance = Callable[[Array], Array]

MAX_NODES = 3_000_000
# Only a discontinuous density needs more nodes in one dimension, or more rounds of growth.
MAX_NODES_IN_ONE_DIMENSION, MAX_ROUNDS = 100_000, 1_500
TOO_FINE_MESSAGE = "its narrowest feature, which may be a jump, is too small a fraction of its range"
# The limits of a lattice: the log drop of a term, and the argument of sinh, which is then at least 1e22 sds.
LOG_DROP_LIMIT, SINH_ARGUMENT_LIMIT = 150.0, 50.0
# By dimension. In one or two dimensions a layer of nodes is so small that the overhead of a call would dominate.
LAYERS_PER_ROUND = {1: 8, 2: 2}
# A node's index is packed into an integer key with this many bits.
KEY_BITS = 62
# If the density becomes zero beyond this log drop, far past the usual cutoff, the tail is taken to end there.
TRUNCATION_LOG_DROP = 28.0
# Multiples of this never repeat a fraction, so two lattices have no common node and their errors differ.
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class GridTransform:
    """Maps an index n to the point ``centre + matrix @ sinh_transform.apply(t)``, where t = (n + shift) * steps.

    Each vector has one entry for each axis. An index has the shape (node, axis).
    """

    centre: Array
    matrix: Array
    stretch: Array
    steps: Array
    shift: Array

    @cached_property
    def sinh_transform(self) -> SinhTransform:
        return SinhTransform(stretch=self.stretch)

    def to_t(self, index: Array) -> Array:
        return (index + self.shift) * self.steps

    def to_points(self, index: Array) -> Array:
        return self.centre + self.sinh_transform.apply(self.to_t(index)) @ self.matrix.T

    def to_whitened(self, points: Array) -> Array:
        return (points - self.centre) @ np.linalg.inv(self.matrix).T

    def to_index(self, points: Array) -> Array:
        """Return the fractional index of each of ``points``."""
        return self.sinh_transform.invert(self.to_whitened(points)) / self.steps - self.shift

    def compute_log_volume(self, index: Array) -> Array:
        """Return the log volume of the cell of each node."""
        log_jacobian = np.log(self.sinh_transform.compute_derivative(self.to_t(index))).sum(axis=-1)
        return log_jacobian + np.log(self.steps).sum() + np.linalg.slogdet(self.matrix)[1]

    def compute_limit_fraction(self, index: Array, points: Array, bounds: Array) -> Array:
        """Return each node's largest fraction of SINH_ARGUMENT_LIMIT on an axis, or of ``bounds`` on a coordinate."""
        along_axes = np.abs(self.to_t(index)) / self.stretch / SINH_ARGUMENT_LIMIT
        return np.maximum(along_axes, np.abs(points) / bounds).max(axis=1)

    def scale_steps(self, factor: Array | float) -> GridTransform:
        """Return the transform with ``steps`` multiplied by ``factor``, and with a new ``shift``."""
        shift = (self.shift + GOLDEN_RATIO * np.arange(1, len(self.shift) + 1)) % 1
        return replace(self, steps=self.steps * factor, shift=shift)


@dataclass(frozen=True, eq=False)
class Lattice:
    """The nodes with positive density. ``index`` and ``points`` are (node, axis), and the other arrays are (node).

    ``log_terms`` are the terms of the trapezoid rule. ``is_boundary`` marks the nodes whose neighbours were not added.
    ``limit_fraction`` is 1 at the limits beyond which the lattice cannot grow.
    """

    transform: GridTransform
    index: Array
    points: Array
    log_terms: Array
    is_boundary: Array
    limit_fraction: Array

    @cached_property
    def log_integral(self) -> float:
        return float(special.logsumexp(self.log_terms))

    @cached_property
    def weights(self) -> Array:
        return np.exp(self.log_terms - self.log_integral)

    @cached_property
    def log_drop(self) -> Array:
        """The largest log term minus that of each node."""
        return self.log_terms.max(initial=-np.inf) - self.log_terms

    def find_neighbours(self, nodes: Array) -> Array:
        """Return the positions of the neighbours of ``nodes``, as (forward or backward, axis, node), or else -1."""
        keys, positions = np.unique(_pack_keys(self.index), return_index=True)
        offsets = np.outer([1, -1], 1 << _get_key_shifts(self.index.shape[1]))
        target_keys = _pack_keys(self.index[nodes]) + offsets[..., None]
        nearest = np.searchsorted(keys[:-1], target_keys)
        return np.where(keys[nearest] == target_keys, positions[nearest], -1)

    @np.errstate(over="ignore", invalid="ignore")  # a point may be infinite
    def contains_points(self, points: Array) -> Array:
        """Return a mask of the ``points`` whose nearest node is in this lattice."""
        nearest = np.rint(self.transform.to_index(points))
        is_in_range = (np.abs(nearest) < _get_index_limit(nearest.shape[1])).all(axis=1)
        keys = _pack_keys(np.where(is_in_range[:, None], nearest, 0).astype(np.int64))
        return is_in_range & np.isin(keys, _pack_keys(self.index))


@dataclass(frozen=True, eq=False)
class LatticeBuilder:
    """Adds the neighbours of each node whose term, times its importance, is within exp(-max_drop) of the largest.

    ``bounds`` is the largest absolute value of each coordinate at which ``log_density`` can be evaluated.
    """

    log_density: LogDensity
    bounds: Array
    max_drop: float

    def build_lattice(self, transform: GridTransform, seeds: Array, log_importance: LogImportance) -> Lattice:
        """Return a lattice that is grown from the nodes around ``seeds`` (point, coordinate)."""
        no_values, no_points = np.empty(0), np.empty((0, len(self.bounds)))
        empty = Lattice(transform, no_points.astype(np.int64), no_points, no_values, no_values.astype(bool), no_values)
        lattice = self.extend_lattice(empty, seeds, log_importance)
        if not len(lattice.index):
            raise IntegrationError("its density is zero at every node around its mode")
        return lattice

    def extend_lattice(self, lattice: Lattice, seeds: Array, log_importance: LogImportance) -> Lattice:
        """Return ``lattice`` grown by flood fill from its boundary and from the nodes around ``seeds``."""
        lattice = replace(lattice, is_boundary=lattice.is_boundary.copy())
        neighbours = self._expand_nodes(lattice, np.flatnonzero(lattice.is_boundary), log_importance)
        candidates = np.append(neighbours, _list_nearby_nodes(lattice.transform, seeds))
        visited_keys = np.sort(_pack_keys(lattice.index))
        for _ in range(MAX_ROUNDS):
            keys = np.sort(candidates)
            keys = keys[np.diff(keys, prepend=-1) > 0]  # much faster than np.unique, which hashes integers
            keys = keys[np.append(visited_keys, -1)[np.searchsorted(visited_keys, keys)] != keys]
            if not len(keys):
                return self._limit_truncated_tails(lattice)
            if len(self.bounds) == 1 and len(visited_keys) > MAX_NODES_IN_ONE_DIMENSION:
                break
            if len(visited_keys) + len(keys) > MAX_NODES:
                raise IntegrationError(f"it would take more than the limit of {MAX_NODES:,} nodes")
            visited_keys = np.sort(np.concatenate([visited_keys, keys]), kind="stable")
            previous_count = len(lattice.index)
            lattice = self._append_nodes(lattice, _unpack_keys(keys, len(self.bounds)))
            candidates = self._expand_nodes(lattice, np.arange(previous_count, len(lattice.index)), log_importance)
        raise IntegrationError(TOO_FINE_MESSAGE)

    def _expand_nodes(self, lattice: Lattice, nodes: Array, log_importance: LogImportance) -> Array:
        """Clear ``is_boundary`` for the significant ones of ``nodes``, and return the keys of their neighbours."""
        nodes = nodes[lattice.limit_fraction[nodes] < 1]
        log_drop = lattice.log_drop[nodes]
        if (is_low := log_drop >= self.max_drop).any():
            log_drop[is_low] -= log_importance(lattice.points[nodes[is_low]])
        significant = nodes[~(log_drop >= self.max_drop)]
        lattice.is_boundary[significant] = False
        return _list_neighbours(lattice.index[significant])

    def _limit_truncated_tails(self, lattice: Lattice) -> Lattice:
        """Rescale ``limit_fraction`` if floating point truncates a tail, as where a probability rounds to 1."""
        nodes = np.flatnonzero(~lattice.is_boundary & (lattice.log_drop > TRUNCATION_LOG_DROP))
        if not len(nodes):
            return lattice
        is_present = np.isin(_list_neighbours(lattice.index[nodes]), _pack_keys(lattice.index))
        is_at_end = ~is_present.reshape(-1, len(nodes)).all(axis=0)
        log_drop_limit = lattice.log_drop[nodes[is_at_end]].min(initial=np.inf)
        return replace(lattice, limit_fraction=np.maximum(lattice.limit_fraction, lattice.log_drop / log_drop_limit))

    @np.errstate(over="ignore", invalid="ignore")  # sinh may overflow at a node beyond the limits
    def _append_nodes(self, lattice: Lattice, index: Array) -> Lattice:
        """Return ``lattice`` with those nodes of ``index`` that have positive density added as boundary nodes."""
        transform = lattice.transform
        points = transform.to_points(index)
        new_terms = self.log_density(points) + transform.compute_log_volume(index)
        has_mass = np.isfinite(new_terms)
        log_terms = np.append(lattice.log_terms, new_terms[has_mass])
        new_fractions = transform.compute_limit_fraction(index, points, self.bounds)[has_mass]
        drop_fractions = (log_terms.max(initial=-np.inf) - log_terms) / LOG_DROP_LIMIT
        return Lattice(
            transform,
            index=np.concatenate([lattice.index, index[has_mass]]),
            points=np.concatenate([lattice.points, points[has_mass]]),
            log_terms=log_terms,
            is_boundary=np.append(lattice.is_boundary, np.ones(has_mass.sum(), dtype=bool)),
            limit_fraction=np.maximum(drop_fractions, np.append(lattice.limit_fraction, new_fractions)),
        )


@np.errstate(invalid="ignore")  # an index that overflows int64 is rejected by _pack_keys
def _list_nearby_nodes(transform: GridTransform, points: Array) -> Array:
    """Return the keys of the nodes nearest to ``points``, and of their neighbours."""
    nearest = np.rint(transform.to_index(points)).astype(np.int64)
    return np.concatenate([_pack_keys(nearest), _list_neighbours(nearest)])


def _list_neighbours(index: Array) -> Array:
    """Return the keys within one round's layers of each node of ``index`` along the axes, from (offset, node)."""
    layers = np.arange(1, LAYERS_PER_ROUND.get(index.shape[1], 1) + 1)
    offsets = np.outer(np.append(layers, -layers), 1 << _get_key_shifts(index.shape[1]))
    return np.add.outer(offsets, _pack_keys(index)).ravel()


def _get_key_shifts(dimension: int) -> Array:
    """Return the position of the lowest bit of each axis in a key."""
    return KEY_BITS // dimension * np.arange(dimension, dtype=np.int64)


def _get_index_limit(dimension: int) -> int:
    """Return a strict bound on the absolute index. Every neighbour of a node within it also has a valid key."""
    return 2 ** (KEY_BITS // dimension - 1) - LAYERS_PER_ROUND.get(dimension, 1)


def _pack_keys(index: Array) -> Array:
    """Return a distinct non-negative integer for each node of ``index`` (node, axis)."""
    dimension = index.shape[1]
    if np.abs(index).max(initial=0) >= _get_index_limit(dimension):
        raise IntegrationError(TOO_FINE_MESSAGE)
    return (index + 2 ** (KEY_BITS // dimension - 1)) @ (1 << _get_key_shifts(dimension))


def _unpack_keys(keys: Array, dimension: int) -> Array:
    axis_size = 2 ** (KEY_BITS // dimension)
    return ((keys[:, None] >> _get_key_shifts(dimension)) & (axis_size - 1)) - axis_size // 2
