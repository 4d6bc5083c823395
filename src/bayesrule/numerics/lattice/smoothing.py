"""A mixture of the conditional distributions at the nodes of a lattice, with aliasing removed from its CDF.

Where a group's sd is near zero, a conditional distribution is narrower than the change of its mean between nodes, and
the CDF of the plain mixture is a step function. Such a component is widened by 1, 2, 3, ... times a variance that
spans the step, and Richardson extrapolation takes the added variance back to zero.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.numerics.lattice.grid import Lattice

# A normal CDF whose sd is this fraction of the step is summed with an error of about 1e-7.
MIN_SD_PER_STEP = 0.9
# The number of added variances. It is odd, so that the widest component has a positive weight and tails are positive.
EXTRAPOLATION_ORDER = 7
# Components are not widened at the nodes whose aliasing errors sum to less than this.
NEGLIGIBLE_ALIASING_ERROR = 2e-9


@dataclass(frozen=True, eq=False)
class NodeMixture:
    """``components`` is (element, component). ``weights`` sum to one, and some may be negative.

    ``weight_errors`` is the difference from the weights of an extrapolation of one order less. ``aliasing_errors``
    is the error of the plain mixture along each axis of the lattice. Both are zero if nothing was widened.
    """

    components: Any
    weights: Array
    weight_errors: Array | float = 0.0
    aliasing_errors: Array | float = 0.0


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # a step may be zero, and a moment infinite
def build_mixture(lattice: Lattice, conditionals: Any, nodes: Array, smooth: bool) -> NodeMixture:
    """Return the mixture of ``conditionals`` (element, node) over ``nodes``. If ``smooth``, narrow ones are widened."""
    weights = lattice.weights[nodes] / lattice.weights[nodes].sum()
    components = conditionals.take(np.s_[:, nodes])
    if not smooth:
        return NodeMixture(components, weights)
    means, variances = conditionals.mean(), components.var()
    max_squared_steps = np.zeros((len(means), len(nodes)))
    aliasing_errors = np.empty((lattice.index.shape[1], len(nodes)))
    neighbours = lattice.find_neighbours(nodes)
    for axis in range(len(aliasing_errors)):
        # A missing neighbour is replaced by the node itself, which gives a one-sided difference.
        forward, backward = np.where(neighbours[:, axis] < 0, nodes, neighbours[:, axis])
        distances = np.where((forward == nodes) | (backward == nodes), 1, 2)
        squared_steps = ((means[:, forward] - means[:, backward]) / distances) ** 2
        max_squared_steps = np.fmax(max_squared_steps, squared_steps)
        aliasing_errors[axis] = weights * np.fmax.reduce(np.exp(-2 * np.pi**2 * variances / squared_steps), initial=0)
    node_errors = aliasing_errors.max(axis=0)
    order = np.argsort(node_errors)
    narrow = order[np.cumsum(node_errors[order]) > NEGLIGIBLE_ALIASING_ERROR]
    if not len(narrow):
        return NodeMixture(components, weights)

    wide = np.setdiff1d(np.arange(len(nodes)), narrow)
    deficits = np.maximum(MIN_SD_PER_STEP**2 * max_squared_steps[:, narrow] - variances[:, narrow], 0)
    multiples = np.arange(1, EXTRAPOLATION_ORDER + 1)
    added_variances = np.hstack([np.zeros((len(means), len(wide))), *(multiple * deficits for multiple in multiples)])
    repeated = components.take(np.s_[:, np.concatenate([wide, np.tile(narrow, EXTRAPOLATION_ORDER)])])

    def compute_weights(extrapolation_order: int) -> Array:
        coefficients = -((-1.0) ** multiples) * special.comb(extrapolation_order, multiples)
        return np.concatenate([weights[wide], np.outer(coefficients, weights[narrow]).ravel()])

    return NodeMixture(
        components=repeated.inflate_variance(added_variances),
        weights=compute_weights(EXTRAPOLATION_ORDER),
        weight_errors=compute_weights(EXTRAPOLATION_ORDER) - compute_weights(EXTRAPOLATION_ORDER - 1),
        aliasing_errors=aliasing_errors.sum(axis=1),
    )
