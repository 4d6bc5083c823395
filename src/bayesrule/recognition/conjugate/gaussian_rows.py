"""Stack the Normal priors and likelihoods of a conjugate model as the rows of one weighted least-squares problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesrule._types import Array
from bayesrule.recognition.errors import NoMatchError
from bayesrule.recognition.graph.array_ops import NUMPY_REWRITES, rewrite_copy
from bayesrule.recognition.graph.gaussian_terms import GaussianTerm, read_gaussian_terms, validate_scale
from bayesrule.recognition.graph.jacobian import compute_affine_map
from bayesrule.recognition.graph.monomials import Monomials, read_monomials
from bayesrule.recognition.graph.nodes import Node
from bayesrule.recognition.graph.reading import Graph


@dataclass(frozen=True, eq=False)
class GaussianRows:
    """Each row of ``(matrix @ coefficients - target) / scale`` is standard normal. ``is_data`` is False for a prior."""

    matrix: Any
    target: Array
    scale: Monomials
    is_data: Array


def read_gaussian_rows(graph: Graph, nodes: list[Node], coefficients: list[Node], noise: list[Node]) -> GaussianRows:
    """Return the rows of ``nodes``, whose means must be affine in ``coefficients`` and scales monomial in ``noise``."""
    for node in nodes:
        mean, scale = node.parameters
        if mean in graph.structure.non_affine:
            raise NoMatchError(f"the mean of {node.name!r} is not affine in the unknowns")
        if scale in graph.structure.non_monomial:
            raise NoMatchError(f"the scale of {node.name!r} is not a product of powers of the unknowns")
    terms = [term for node in nodes for term in read_gaussian_terms(graph, node) or ()]
    scales = [_read_scale(graph, term, noise) for term in terms]
    # Data are added afterwards, since they may be so large that a finite difference would lose its digits beside them.
    outputs = [term.mean if term.node in graph.observed else term.mean - term.value for term in terms]
    data = [node.value.ravel() if node in graph.observed else np.zeros(node.axes.size) for node in nodes]
    unknowns = {node.value: node.axes.shape for node in coefficients}
    matrix, offset = compute_affine_map(graph, outputs, [term.shape for term in terms], unknowns)
    target = np.concatenate(data) - offset
    if any(term.unit_cholesky is not None for term in terms):
        decorrelator = sparse.block_diag([_build_decorrelator(graph, term) for term in terms], format="csr")
        matrix, target = decorrelator @ matrix, decorrelator @ target
    if not (np.isfinite(matrix.data).all() and np.isfinite(target).all()):
        raise ValueError("The model's means are not finite. Look for NaN or infinity in its data.")
    scale = Monomials(
        np.concatenate([part.constant for part in scales]),
        np.concatenate([part.element for part in scales]),
        np.concatenate([part.power for part in scales]),
    )
    is_data = np.concatenate([np.full(node.axes.size, node in graph.observed) for node in nodes])
    return GaussianRows(matrix, target, scale, is_data)


def _read_scale(graph: Graph, term: GaussianTerm, noise: list[Node]) -> Monomials:
    is_correlated = term.unit_cholesky is not None
    output = rewrite_copy([term.scale], NUMPY_REWRITES)[0] if is_correlated else term.scale
    scale = read_monomials(graph, output, term.shape, noise)
    if scale is None:
        raise NoMatchError(f"the scale of {term.node.name!r} is not a constant times a power of one noise variable")
    if is_correlated and np.isnan(scale.constant).any():
        raise NoMatchError(f"the covariance of {term.node.name!r} is not positive definite at unit noise")
    validate_scale(term, scale.constant)
    return scale


def _build_decorrelator(graph: Graph, term: GaussianTerm) -> Any:
    """Return the sparse block-diagonal matrix that makes the rows of ``term`` independent."""
    size = term.node.axes.size
    if term.unit_cholesky is None:
        return sparse.eye_array(size, format="csr")
    inverse = np.tril(np.linalg.inv(graph.evaluate_constant(*rewrite_copy([term.unit_cholesky], NUMPY_REWRITES))))
    length = term.shape[-1]
    blocks = np.broadcast_to(inverse, (*term.shape, length)).reshape(-1, length, length)
    return sparse.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1)), shape=(size, size))
