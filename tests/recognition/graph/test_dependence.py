"""Traced dependence patterns, against the elements that change when each unknown is perturbed."""

import numpy as np
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from scipy import sparse

from bayesrule.mcmc.interpreter import build_interpreter
from bayesrule.recognition.graph.dependence import Dependence, DependenceTracer

SIZE = 6
DESIGN = np.array([[1.0, 0, 0, 2, 0, 0], [0, 0, 3, 0, 0, 0], [0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 4]])
INDICES = np.array([4, 0, 0, 2])


def compute_patterns(function):
    """Return the traced pattern, and the union of the changes at 20 random points."""
    x = pt.vector(shape=(None,))
    output = function(x)
    points = np.random.default_rng(0).normal(size=(20, SIZE))
    tracer = DependenceTracer({x: Dependence.from_matrix(np.eye(SIZE), (SIZE,))}, {x: points[0]}, SIZE)
    evaluate = build_interpreter([x], [output])
    changes = [[evaluate(point + step)[0] != evaluate(point)[0] for step in np.eye(SIZE)] for point in points]
    return tracer.trace_outputs([output])[0].matrix.toarray(), np.any(changes, axis=0).reshape(SIZE, -1).T


EXACT = {
    "index": lambda x: pt.exp(x[INDICES]) + x[5],
    "slices": lambda x: x[1:] - x[:-1],
    "mask": lambda x: x * DESIGN,
    "constant switch": lambda x: pt.switch(np.arange(SIZE) < 2, x, x[::-1] ** 2),
    "variable switch": lambda x: pt.switch(x[:3] > 0, x[3:], 1),
    "design on the left": lambda x: DESIGN @ x,
    "design on the right": lambda x: x.reshape((3, 2)) @ DESIGN[:2],
    "sparse design": lambda x: pytensor.sparse.structured_dot(sparse.csr_matrix(DESIGN), x[:, None]),
    "sparse design and vector": lambda x: pytensor.sparse.dot(sparse.csr_matrix(DESIGN), x),
    "sparse design on the right": lambda x: pytensor.sparse.dot(x[:4], sparse.csr_matrix(DESIGN)),
    "matrix and sparse design": lambda x: pytensor.sparse.dot(x.reshape((3, 2)), sparse.csr_matrix(DESIGN[:2])),
    "batched product": lambda x: x.reshape((3, 1, 2)) @ x[::-1].reshape((3, 2, 1)),
    "diagonal product": lambda x: pt.diag(x[:2]) @ x[2:].reshape((2, 2)),
    "einsum": lambda x: pt.einsum("ij,j->i", DESIGN, x),
    "sum": lambda x: x.reshape((2, 3)).T.sum(axis=-1),
    "join": lambda x: pt.concatenate([x, np.ones(2), x]) * pt.stack([x[0], 1.0]).repeat(7),
    "set": lambda x: x[:2].set(x[5]),
    "repeated increments": lambda x: pt.zeros(5)[INDICES].inc(x[:4]),
    "shape": lambda x: pt.ones_like(x) * x.shape[0] * x[0],
    "softmax": lambda x: pt.special.softmax(x.reshape((2, 3)), axis=1),
}
CONSERVATIVE = {
    "cumulative sum": lambda x: x.reshape((2, 3)).cumsum(axis=1),
    "sort": lambda x: pt.sort(x),
    "variable index": lambda x: x[:2][(x[2:] > 0).astype(int)],
    "empty mask": lambda x: x[:3][x[3:] > 1].sum(),
    "length of a mask": lambda x: x[x > 1].shape[0] * 1.0,
    "batched solve": lambda x: pt.linalg.solve(np.eye(2) + x[:2, None, None] ** 2, x[2:].reshape((2, 2)), b_ndim=1),
    "scan": lambda x: pytensor.scan(lambda step, total: total / 2 + step, x, x[0], return_updates=False),
}


@pytest.mark.parametrize("name", EXACT)
def test_trace_is_exact_for_known_operations(name):
    np.testing.assert_array_equal(*compute_patterns(EXACT[name]))


@pytest.mark.parametrize("name", CONSERVATIVE)
def test_trace_includes_every_dependence_of_other_operations(name):
    traced, observed = compute_patterns(CONSERVATIVE[name])
    assert observed.any()
    assert (traced >= observed).all()


def test_trace_keeps_dependence_that_underflows():
    traced, observed = compute_patterns(lambda x: x[:3] * pt.exp(-((x[3:] - 100) ** 2)))
    assert not observed.any()
    np.testing.assert_array_equal(traced, np.hstack([np.eye(3), np.eye(3)]))


def test_trace_raises_if_pattern_exceeds_entry_limit():
    size, x = 40_000, pt.vector()
    source = Dependence.from_matrix(sparse.eye_array(size), (size,))
    with pytest.raises(ValueError, match="1,600,000,000 dependencies on unknowns, over the limit"):
        DependenceTracer({x: source}, {x: np.zeros(size)}, size).trace_outputs([x - x.mean()])
