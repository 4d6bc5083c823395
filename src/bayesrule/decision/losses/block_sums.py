"""Average a loss over many sorted draws by piecewise quadratic interpolation.

Most losses are linear or quadratic in theta between their kinks. Three values of the loss then give the exact sum over
a block of consecutive draws, from the block's first two moments. Only a block with a kink is summed term by term.
"""

from collections.abc import Callable

import numpy as np

from bayesrule._types import Array
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.quadrature.adaptive import EPS, Integrals

# A loss makes many temporary arrays. With the default chunk size in place of this one, sums take up to 4 times as long.
MAX_LOSS_CHUNK_SIZE = 16_000
# With fewer draws, the direct sum is as fast.
MIN_BLOCKED_DRAWS = 1000
# The loss is evaluated at these fractions of each block's range. The last node tests the parabola through the others.
NODE_FRACTIONS = np.array([0, 0.5, 1, 0.3])
_INVERSE_VANDERMONDE = np.linalg.inv(np.vander(NODE_FRACTIONS[:-1], increasing=True))
_RESIDUAL_WEIGHTS = np.append(NODE_FRACTIONS[-1] ** np.arange(3) @ _INVERSE_VANDERMONDE, -1)
# A residual under this multiple of the rounding error is not a kink.
MAX_ROUNDING_MULTIPLE = 1000


class BlockAverage:
    """Averages ``compute_losses(theta, action, element)`` over sorted ``points`` (element, point).

    It misses a feature of the loss that lies between two nodes of one block, so the caller must confirm its values.
    """

    def __init__(self, points: Array, compute_losses: Callable[[Array, Array, Array], Array]) -> None:
        self.compute_losses = compute_losses
        element_count, self.point_count = points.shape
        # At this length, all the nodes cost as much as one block that is summed term by term.
        length = int(np.sqrt(len(NODE_FRACTIONS) * self.point_count))
        blocked, self.remainder = np.split(points, [self.point_count // length * length], axis=1)
        self.blocks = blocked.reshape(element_count, -1, length)
        start, span = self.blocks[..., 0], self.blocks[..., -1] - self.blocks[..., 0]
        self.nodes = start[:, None] + NODE_FRACTIONS[:, None] * span[:, None]  # (element, node, block)
        sums, squares = np.empty((2, *start.shape))
        for rows in slice_chunks(element_count, self.point_count, MAX_LOSS_CHUNK_SIZE):
            offsets = self.blocks[rows] - start[rows, :, None]
            sums[rows], squares[rows] = offsets @ np.ones(length), np.vecdot(offsets, offsets)
        unit = np.where(span > 0, span, 1.0)
        power_sums = np.stack([np.full(start.shape, length), sums / unit, squares / unit**2], axis=1)
        self.weights = _INVERSE_VANDERMONDE.T @ power_sums

    def compute_expected_loss(self, element: Array, action: Array) -> Integrals:
        """Return the average loss of each pair of ``element`` and ``action``, and its rounding error."""
        chunks = slice_chunks(len(element), self.nodes[0].size, MAX_LOSS_CHUNK_SIZE)
        return Integrals.concatenate([self._average_chunk(element[rows], action[rows, None]) for rows in chunks])

    def _average_chunk(self, element: Array, action: Array) -> Integrals:
        nodes, length = self.nodes[element], self.blocks.shape[-1]
        values = self.compute_losses(nodes.reshape(len(nodes), -1), action, element).reshape(nodes.shape)
        sums = np.einsum("rnb,rnb->rb", self.weights[element], values[:, :-1])
        magnitude = np.abs(sums).mean(axis=1) / length
        is_quadratic = np.abs(_RESIDUAL_WEIGHTS @ values) <= MAX_ROUNDING_MULTIPLE * EPS * magnitude[:, None]
        kinked = np.argwhere(~is_quadratic)
        for chunk in slice_chunks(len(kinked), length, MAX_LOSS_CHUNK_SIZE):
            row, block = kinked[chunk].T
            losses = self.compute_losses(self.blocks[element[row], block], action[row], element[row])
            sums[row, block] = losses.sum(axis=1)
        total = sums.sum(axis=1)
        if self.remainder.size:
            total += self.compute_losses(self.remainder[element], action, element).sum(axis=1)
        return Integrals(total / self.point_count, 16 * EPS * magnitude)
