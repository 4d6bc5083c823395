"""The conditional posterior of Gaussian coefficients, whose design and scales depend on the integrated parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Normals
from bayesrule.distributions.families.special import LOG_2PI
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.posteriors.base import SUM_ROUNDING_ERROR, ImproperPosteriorError
from bayesrule.posteriors.gaussian.rank import MAX_CONDITION
from bayesrule.posteriors.integrated.conditional import ConditionalPosterior
from bayesrule.posteriors.integrated.elimination import BlockAngularQR, TriangularFactor
from bayesrule.posteriors.integrated.varying_rows import Layout, VaryingRows, compress_rows

# A QR factorisation does this many operations in the time of one NumPy pass over one value.
QR_OPERATIONS_PER_STEP = 50
# If the data are this many times their noise scale, that noise is only their rounding error.
MAX_SIGNAL_TO_NOISE = 1e14


@dataclass(frozen=True, eq=False)
class LinearFunctions:
    """``count`` affine functions of the coefficients, as a sparse matrix whose last column is the constant.

    ``compute_entries(points)`` returns the entries at ``row`` and ``column``, as (entry, point or 1).
    """

    count: int
    row: Array
    column: Array
    compute_entries: Callable[[Array], Array]


class ConditionalGaussian(ConditionalPosterior):
    """The posterior of the coefficients of ``rows``, which are the block's unconstrained coordinates.

    ``compute_features(points)`` returns (feature, point), and feature 0 is 1. ``get_names`` returns the names of the
    parameters, which are ``basis @ coefficients``. The sparse ``basis`` has orthonormal columns, and has more rows than
    columns if some parameters sum to zero. ``determined`` then marks one parameter per constraint.
    """

    def __init__(
        self,
        rows: VaryingRows,
        compute_features: Callable[[Array], Array],
        get_names: Callable[[], list[str]],
        basis: Any = None,
        determined: Array | None = None,
    ) -> None:
        self._basis = sparse.eye_array(rows.width, format="csr") if basis is None else basis
        self._width, self.size = rows.width, self._basis.shape[0]
        self._compute_features, self._get_names = compute_features, get_names
        self._determined = np.zeros(self.size, dtype=bool) if determined is None else determined
        self._layout = layout = Layout.from_rows(rows)
        entries, scale = compress_rows(rows, layout)
        # Only the features in use are kept, and they are renumbered.
        self._feature_ids = feature_ids = np.unique(np.concatenate([[0], entries.feature, rows.scale]))
        entries = replace(entries, feature=np.searchsorted(feature_ids, entries.feature))
        self._qr = BlockAngularQR(entries, np.searchsorted(feature_ids, scale), layout, len(feature_ids))
        self._scale_counts = np.bincount(np.searchsorted(feature_ids, rows.scale), rows.count, len(feature_ids))
        self._log_constant = float(rows.log_constant.sum()) + rows.width * LOG_2PI / 2
        self.steps_per_point = self._qr.values_per_point * (1 + layout.shared_count // QR_OPERATIONS_PER_STEP)
        logger.debug(
            "Gaussian block: %d rows compressed to %d, with %d groups of %d local coefficients and %d shared ones.",
            len(rows.scale),
            len(scale),
            layout.group_count,
            layout.local_count,
            layout.shared_count,
        )

    @property
    def determined(self) -> Array:
        return self._determined

    def _iterate_factors(self, points: Array, system_count: int = 1) -> Iterator[tuple[slice, TriangularFactor, Array]]:
        """Yield each chunk of ``points``, its factor, and the sum of the log scales of all the normal terms.

        The chunks leave room to solve ``system_count`` systems at each point.
        """
        features = self._compute_features(points)[self._feature_ids]
        is_scale = self._scale_counts > 0
        log_scales = self._scale_counts[is_scale] @ np.log(features[is_scale])
        for chunk in slice_chunks(len(points), max(self._qr.values_per_point, system_count * self._width)):
            yield chunk, self._qr.compute_factor(np.ascontiguousarray(features[:, chunk])), log_scales[chunk]

    @cached_property
    def _positions(self) -> Array:
        """The index of each coefficient in the flattened (local slot, group), followed by the shared slots."""
        layout = self._layout
        group, slot = layout.group[:-1], layout.slot[:-1]
        shared_position = layout.local_count * layout.group_count + slot - layout.local_count
        return np.where(group >= 0, slot * layout.group_count + group, shared_position)

    def _split_coefficients(self, values: Array) -> tuple[Array, Array]:
        """Split ``values`` (point, coefficient) into (local slot, group, point) and (shared slot, point)."""
        layout = self._layout
        padded = np.zeros((layout.local_count * layout.group_count + layout.shared_count, len(values)))
        padded[self._positions] = values.T
        local, shared = np.split(padded, [layout.local_count * layout.group_count])
        return local.reshape(layout.local_count, layout.group_count, len(values)), shared

    def _join_coefficients(self, local: Array, shared: Array) -> Array:
        """Invert ``_split_coefficients``, with any leading axes, and return (..., coefficient, point)."""
        flat_local = local.reshape(*local.shape[:-3], local.shape[-3] * local.shape[-2], local.shape[-1])
        return np.concatenate([flat_local, shared], axis=-2)[..., self._positions, :]

    def compute_log_evidence(self, points: Array) -> Array:
        log_evidence = np.empty(len(points))
        for chunk, factor, log_scales in self._iterate_factors(points):
            log_evidence[chunk] = self._log_constant - log_scales - factor.log_determinant - factor.squared_residual / 2
        return log_evidence

    def map_normal_to_unconstrained(self, points: Array, z: Array) -> Array:
        x = np.empty(z.shape)
        for chunk, factor, _ in self._iterate_factors(points):
            z_local, z_shared = self._split_coefficients(z[chunk])
            local, shared = factor.solve_coefficients(z_local[None], z_shared[None], np.ones(1))
            x[chunk] = self._join_coefficients(local[0], shared[0]).T
        return x

    def from_unconstrained(self, points: Array, x: Array) -> Array:
        return (self._basis @ x.T).T if self._determined.any() else x

    def from_normal(self, points: Array, z: Array) -> Array:
        return self.from_unconstrained(points, self.map_normal_to_unconstrained(points, z))

    def _whiten_coefficients(self, points: Array, x: Array) -> tuple[Array, Array]:
        """Return the normal scores of ``x`` (point, coefficient), and the log Jacobian of that map."""
        z, log_jacobian = np.empty(x.shape), np.empty(len(points))
        for chunk, factor, _ in self._iterate_factors(points):
            z[chunk] = self._join_coefficients(*factor.to_normal(*self._split_coefficients(x[chunk]))).T
            log_jacobian[chunk] = factor.log_determinant
        return z, log_jacobian

    def to_normal(self, points: Array, parameters: Array) -> Array:
        x = (self._basis.T @ parameters.T).T
        scores = parameters - (self._basis @ x.T).T
        scores[:, ~self._determined] = self._whiten_coefficients(points, x)[0]
        return scores

    def compute_log_density(self, points: Array, x: Array) -> Array:
        z, log_jacobian = self._whiten_coefficients(points, x)
        return log_jacobian - (np.vecdot(z, z) + self._width * LOG_2PI) / 2

    def compute_marginals(self, points: Array, index: Array) -> Normals:
        if self._determined.any():
            basis = sparse.coo_array(self._basis[index])
            return self.compute_function_marginals(
                points, LinearFunctions(len(index), basis.row, basis.col, lambda _: basis.data[:, None])
            )
        mean, sd = np.empty((2, len(index), len(points)))
        for chunk, effects in self.iterate_effects(points):
            mean[:, chunk] = effects[0, index]
            sd[:, chunk] = np.sqrt(np.einsum("cip,cip->ip", effects[1:], effects[1:])[index])
        return Normals(mean, sd)

    def build_weighted_sum(self, weights: Array, compute_constant: Callable[[Array], Array]) -> LinearFunctions | None:
        """Return the function ``weights @ parameters + compute_constant(points)``, whose constant is (1, point or 1).

        Return None if the parameters cancel, as they do in the sum of a zero-sum vector.
        """
        slopes = weights @ self._basis
        index = np.flatnonzero(np.abs(slopes) > SUM_ROUNDING_ERROR * np.abs(weights).max())

        def compute_entries(points: Array) -> Array:
            constant = compute_constant(points)
            return np.vstack([np.tile(slopes[index, None], constant.shape), constant])

        columns = np.append(index, self._width)
        return LinearFunctions(1, np.zeros_like(columns), columns, compute_entries) if len(index) else None

    def iterate_effects(self, points: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each chunk of ``points``, with the coefficients' mean and loadings as (effect, coefficient, point).

        Effect 0 is the mean. Next come the loadings on the normal score of each shared slot. Last come those on each
        local slot, where every group has a separate normal score.
        """
        shared_count = self._layout.shared_count
        identity = np.eye(1 + shared_count + self._layout.local_count)
        constant, z_shared, z_local = np.split(identity, [1, 1 + shared_count], axis=1)
        for chunk, factor, _ in self._iterate_factors(points, len(identity)):
            local, shared = factor.solve_coefficients(z_local[..., None, None], z_shared[..., None], constant[:, 0])
            yield chunk, self._join_coefficients(local, shared)

    def compute_function_marginals(self, points: Array, functions: LinearFunctions) -> Normals:
        """Return the conditional marginals of ``functions``, as (function, point)."""
        layout, row, column = self._layout, functions.row, functions.column
        entries_to_functions = _build_summation_matrix(row, functions.count)
        # A function's variance is a sum over the shared normal scores, and over those of each (function, group) pair.
        pairs, pair_codes = np.unique(row * (layout.group_count + 1) + layout.group[column] + 1, return_inverse=True)
        entries_to_pairs = _build_summation_matrix(pair_codes, len(pairs))
        pairs_to_functions = _build_summation_matrix(pairs // (layout.group_count + 1), functions.count)
        values = np.broadcast_to(functions.compute_entries(points), (len(row), len(points)))
        mean, variance = np.zeros((2, functions.count, len(points)))
        for chunk, effects in self.iterate_effects(points):
            for index, effect in enumerate(effects):
                terms = values[:, chunk] * np.vstack([effect, np.full(effect.shape[1], index == 0)])[column]
                if index == 0:
                    mean[:, chunk] = entries_to_functions @ terms
                elif index <= layout.shared_count:
                    variance[:, chunk] += (entries_to_functions @ terms) ** 2
                else:
                    variance[:, chunk] += pairs_to_functions @ (entries_to_pairs @ terms) ** 2
        return Normals(mean, np.sqrt(variance))

    # A zero column gives 0 / 0, and an extreme scale overflows. Either counts as singular.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def validate_rank(self, point: Array) -> None:
        """Compare each diagonal entry of the factor with the norm of its column."""
        ((_, factor, _),) = self._iterate_factors(point[None])
        local_count, shared_rows = self._layout.local_count, factor.shared_rows[0]
        local_squares = np.square(factor.local_rows).sum(axis=0)
        shared_norms = np.sqrt(np.square(shared_rows).sum(axis=0) + local_squares[local_count:].sum(axis=(1, 2)))[:-1]
        local_ratios = np.einsum("iigp->igp", factor.local_rows[:, :local_count]) / np.sqrt(local_squares[:local_count])
        ratios = self._join_coefficients(local_ratios, (np.diagonal(shared_rows) / shared_norms)[:, None])[:, 0]
        if (is_singular := ~(ratios > 1 / MAX_CONDITION)).any():
            name = np.array(self._get_names())[~self._determined][is_singular.argmax()]
            raise ImproperPosteriorError(
                f"The posterior is improper: {name} is not identified given the other coefficients. "
                "Give it a proper prior, or drop it."
            )

    # A noise scale at the mode may be almost zero.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def validate_residual(self, mode: Array) -> None:
        ((_, factor, _),) = self._iterate_factors(mode[None])
        scaled_data = np.append(factor.local_rows[:, -1], factor.shared_rows[..., -1])
        if (np.abs(scaled_data) > MAX_SIGNAL_TO_NOISE).any():
            raise ImproperPosteriorError(
                "The posterior is improper: the data are fitted exactly, with no residual, so a standard deviation "
                "would be zero. Give it a known value, or a prior that keeps it from zero, such as InverseGamma."
            )


def _build_summation_matrix(labels: Array, label_count: int) -> Any:
    """Return the sparse matrix (label, row) that sums the rows with each label."""
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), shape=(label_count, len(labels)))
