"""The probability that each independent group is best, and its expected regret, by Riemann-Stieltjes integrals.

If F is the CDF of a group and H is the product of the other CDFs, the probability is the integral of H dF. The mean
of the best value is the integral of x dG, where G is the product of all the CDFs.
"""

import numpy as np

from bayesrule._types import Array
from bayesrule.decision.groups.coordinates import EDGES, MAX_ERROR, GroupCoordinates, validate_errors
from bayesrule.decision.groups.options import Columns, ComparisonOptions
from bayesrule.distributions.marginals import Marginals
from bayesrule.numerics.quadrature.stieltjes import integrate_stieltjes

# The error allowed in each panel: in a probability, and in the mean of the best value relative to the widest group.
TOLERANCE = 1e-10
MIN_PROBABILITY = np.finfo(float).tiny


def integrate_best(marginals: Marginals, coordinates: GroupCoordinates, options: ComparisonOptions) -> Columns:
    """Return the columns ``prob_best`` and ``expected_regret``. A regret is NaN if it cannot be computed accurately."""
    leader = np.argmax(options.sign * coordinates.medians, keepdims=True)
    sds = np.sqrt(marginals.var())
    unit = np.where(np.isfinite(sds), sds, coordinates.scales).max()
    column = marginals.take(np.s_[:, None])

    def compute_gain(x: Array) -> Array:
        """Return the advantage of ``x`` over the leader's median, in scales of the widest group."""
        return options.sign * (x - coordinates.medians[leader]) / unit

    mean_gains = compute_gain(marginals.mean())
    best_has_mean = (mean_gains < np.inf).all() and np.isfinite(mean_gains.max())

    def evaluate_functions(t: Array, rows: Array) -> tuple[Array, Array]:
        """Return H and F, as (panel, group + 1, node), at the leader's coordinate. A higher ``t`` is better.

        The last pair of functions is the gain and G.
        """
        y = coordinates.apply_transform(options.sign * t, leader)[:, None]
        upper = y > coordinates.to_unconstrained(coordinates.medians)[:, None]
        tails = np.clip(coordinates.compute_tail(column, y, upper), 0, np.nextafter(1, 0))
        log_cdfs = np.where(upper == options.highest_is_best, np.log1p(-tails), np.log(tails + MIN_PROBABILITY))
        log_best_cdf = log_cdfs.sum(axis=1, keepdims=True)
        # In the upper panels G - 1 replaces G, which keeps the precision of a heavy tail.
        best_cdf = np.where(t[:, None, :1] >= 0, np.expm1(log_best_cdf), np.exp(log_best_cdf))
        gain = compute_gain(coordinates.from_unconstrained(y)) if best_has_mean else np.zeros(y.shape)
        return np.hstack([np.exp(log_best_cdf - log_cdfs), gain]), np.hstack([np.exp(log_cdfs), best_cdf])

    def estimate_truncation_error() -> float:
        """Return about the contribution to the mean gain from beyond the outermost edges."""
        gains, tails = (values[:, -1, 0] for values in evaluate_functions(EDGES[[[0], [-1]]], np.zeros(2, dtype=int)))
        has_mass = np.abs(tails) > len(marginals) * MIN_PROBABILITY
        return np.abs(gains * tails)[has_mass].sum()

    integrals = integrate_stieltjes(evaluate_functions, EDGES[None], len(marginals) + 1, TOLERANCE)
    probabilities = integrals.value[0, :-1]
    validate_errors(np.append(integrals.error[0, :-1], abs(probabilities.sum() - 1)))
    if not best_has_mean:
        # A group with an infinite mean makes every other regret infinite. This method cannot compute its own regret.
        is_only_infinite = (mean_gains == np.inf) & (np.sum(~(mean_gains < np.inf)) == 1)
        regret = np.where(is_only_infinite, np.nan, np.inf)
    elif integrals.error[0, -1] + estimate_truncation_error() <= MAX_ERROR:
        regret = unit * np.maximum(integrals.value[0, -1] - mean_gains, 0)
    else:
        regret = np.full(len(marginals), np.nan)
    return {"prob_best": np.clip(probabilities, 0, 1), "expected_regret": regret}
