"""The distribution of the difference, or the log ratio, between each independent group and a baseline.

Its CDF is the mean of the wider distribution's CDF under the narrower one. Where both are smooth, the trapezoid rule
in the normal score of the narrower one is accurate and fast. A second rule with interleaved nodes must confirm it, and
otherwise an adaptive Riemann-Stieltjes integral is used.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.decision.groups.coordinates import EDGES, MAX_LOG_VALUE, GroupCoordinates, validate_errors
from bayesrule.decision.groups.options import Columns, ComparisonOptions
from bayesrule.distributions.marginals import Marginals
from bayesrule.distributions.quantiles import compute_finite_normal_score, compute_normal_score
from bayesrule.numerics.quadrature.stieltjes import integrate_stieltjes
from bayesrule.numerics.roots import find_increasing_roots

# The error allowed in a normal score, and so in a quantile, in scales of the difference.
TOLERANCE = 2e-9
# At this step, the error of the trapezoid rule for two normal distributions of equal width is 1e-11.
STEP = 0.62
# The nodes extend until the omitted mass is this fraction of the smallest requested tail.
OMITTED_FRACTION = 1e-9
# The nodes are offset by this fraction of their spacing. Two symmetric rules could have equal errors.
NODE_OFFSET = 0.2
# The adaptive integral allows each panel this fraction of that tail. Its error estimate is far above the true error.
PANEL_ERROR_FRACTION = 1e-8
# A CDF may have a power singularity at a bound. Initial panels graded toward it save many rounds of refinement.
GRADED_OFFSETS = np.append(0, np.outer([-1, 1], 3.0 ** -np.arange(11)))


def integrate_differences(
    marginals: Marginals, coordinates: GroupCoordinates, options: ComparisonOptions, has_lift: bool
) -> Columns:
    """Return the columns that compare each group with the baseline. The lift requires positive groups."""
    half_count = int(-special.ndtri(OMITTED_FRACTION * options.tail) / STEP) + 1
    scores = (np.arange(-2 * half_count, 2 * half_count) + NODE_OFFSET) * STEP / 2
    quantiles = marginals.from_normal(scores[:, None]).T
    build_differences = partial(_Differences, marginals, coordinates, options, scores, quantiles)
    differences = build_differences(use_logs=False)
    columns = {"difference": options.subtract_baseline(marginals.mean())}
    columns["difference_lower"], columns["difference_upper"] = differences.find_quantiles(
        [options.tail, options.tail], [False, True]
    )
    if has_lift:
        # The logarithms also give the more accurate sign, since they distinguish values that round to zero.
        differences = build_differences(use_logs=True)
        log_ratios = differences.find_quantiles([0.5, options.tail, options.tail], [False, False, True])
        columns["lift"], columns["lift_lower"], columns["lift_upper"] = np.expm1(log_ratios)
    probabilities = differences.compute_tail_at_zero(upper=options.highest_is_best)
    return {
        "prob_beats_baseline": options.insert_baseline(probabilities, np.nan),
        **{name: options.insert_baseline(values) for name, values in columns.items()},
    }


class _ConditionalTail(NamedTuple):
    """Given the narrower group's value, a tail of the difference is this tail of ``wider`` at value + ``offset``."""

    wider: Marginals
    offset: Array
    upper: Array


class _Differences:
    """Each other group minus the baseline, or the same for their logarithms if ``use_logs``.

    ``quantiles`` (group, score) are at the normal ``scores``, of which the even ones are the nodes of one trapezoid
    rule and the odd ones those of the other. A ``pair`` is an index among the groups other than the baseline.
    """

    def __init__(
        self,
        marginals: Marginals,
        coordinates: GroupCoordinates,
        options: ComparisonOptions,
        scores: Array,
        quantiles: Array,
        use_logs: bool,
    ) -> None:
        self._marginals = marginals
        self._coordinates = coordinates
        self._use_logs = use_logs
        self._shift_unconstrained = coordinates.shift_log_value if use_logs else coordinates.shift_value
        self._panel_tolerance = PANEL_ERROR_FRACTION * options.tail
        values = np.log(quantiles) if use_logs else quantiles
        # The scales are measured at the requested tails, since a skewed distribution may have no width further in.
        tail_score = -special.ndtri(options.tail / 2)
        points = values[:, np.searchsorted(scores, [-tail_score, 0, tail_score])].T
        low, medians, high = np.clip(points, -MAX_LOG_VALUE, MAX_LOG_VALUE) if use_logs else points
        scales = np.where(high > low, (high - low) / (2 * tail_score), 1.0)
        baseline = options.baseline
        assert baseline is not None
        others = np.delete(np.arange(len(marginals)), baseline)
        self._centres = options.subtract_baseline(medians)
        self._scales = np.hypot(scales[others], scales[baseline])
        self._is_baseline_wider = scales[others] < scales[baseline]
        self._narrower = np.where(self._is_baseline_wider, others, baseline)
        self._wider = np.where(self._is_baseline_wider, baseline, others)
        self._nodes = values[self._narrower]
        self._weights = np.exp(-(scores**2) / 2)
        # Nodes that have rounded to one value, or overflowed, are unusable.
        even_nodes = self._nodes[:, ::2]
        self._has_distinct_nodes = (np.diff(even_nodes) > 0).all(axis=1) & np.isfinite(even_nodes).all(axis=1)

    def compute_tail_at_zero(self, upper: bool) -> Array:
        """Return the probability that each difference is above zero if ``upper``, and otherwise below zero."""
        pair = np.arange(len(self._centres))
        zero, is_upper = np.zeros(len(pair)), np.full(len(pair), upper)
        even, odd = (self._apply_trapezoid_rule(parity, zero, is_upper, pair) for parity in range(2))
        tail = (even + odd) / 2
        if len(unconfirmed := np.flatnonzero(~((np.abs(even - odd) < TOLERANCE) & self._has_distinct_nodes))):
            tail[unconfirmed] = self._integrate_adaptively(zero[unconfirmed], is_upper[unconfirmed], unconfirmed)
        return np.clip(tail, 0, 1)

    def find_quantiles(self, tails: list[float], uppers: list[bool]) -> Array:
        """Return the quantiles with the probabilities ``tails`` on the sides ``uppers``, as (tail, pair)."""
        pair = np.tile(np.arange(len(self._centres)), len(tails))
        upper = np.repeat(uppers, len(self._centres))
        target = compute_normal_score(np.repeat(tails, len(self._centres)), upper)
        centre, scale = self._centres[pair], self._scales[pair]

        def compute_residual(compute_tail: Callable[..., Array], queries: Array, v: Array, subset: Any) -> Array:
            rows = queries[subset]
            tail = compute_tail(centre[rows] + scale[rows] * v, upper[rows], pair[rows])
            return compute_finite_normal_score(tail, upper[rows]) - target[rows]

        even_rule, odd_rule = (partial(self._apply_trapezoid_rule, parity) for parity in range(2))
        roots = target.copy()
        usable = np.flatnonzero(self._has_distinct_nodes[pair])
        residual = partial(compute_residual, even_rule, usable)
        roots[usable] = find_increasing_roots(residual, target[usable], TOLERANCE, assume_smooth=True)
        is_confirmed = np.abs(compute_residual(odd_rule, usable, roots[usable], slice(None))) < TOLERANCE
        if len(unconfirmed := np.delete(np.arange(len(pair)), usable[is_confirmed])):
            logger.debug(
                "compare_groups: %d quantiles are unconfirmed, so adaptive quadrature is used", len(unconfirmed)
            )
            residual = partial(compute_residual, self._integrate_adaptively, unconfirmed)
            # The secant step that follows a residual of this size leaves an error far under TOLERANCE.
            roots[unconfirmed] = find_increasing_roots(residual, roots[unconfirmed], 5 * TOLERANCE)
        return (centre + scale * roots).reshape(len(tails), -1)

    def _get_conditional_tail(self, difference: Array, upper: Array, pair: Array) -> _ConditionalTail:
        is_reversed = self._is_baseline_wider[pair]
        return _ConditionalTail(
            wider=self._marginals.take(self._wider[pair, None]),
            offset=np.where(is_reversed, -difference, difference)[:, None],
            upper=(upper ^ is_reversed)[:, None],
        )

    def _apply_trapezoid_rule(self, parity: int, difference: Array, upper: Array, pair: Array) -> Array:
        """Return the tail of each ``pair`` at ``difference``, from the even nodes (``parity`` 0) or the odd nodes."""
        conditional = self._get_conditional_tail(difference, upper, pair)
        tail = conditional.wider.compute_tail_from_log if self._use_logs else conditional.wider.compute_tail
        weights = self._weights[parity::2]
        return tail(self._nodes[pair, parity::2] + conditional.offset, conditional.upper) @ (weights / weights.sum())

    def _integrate_adaptively(self, difference: Array, upper: Array, pair: Array) -> Array:
        """Return the tail of each ``pair`` at ``difference``, as an integral against the narrower group's CDF."""
        coordinates = self._coordinates
        narrower = self._narrower[pair, None]

        def evaluate_functions(t: Array, rows: Array) -> tuple[Array, Array]:
            y = coordinates.apply_transform(t, narrower[rows])
            # In the upper panels the CDF minus 1 replaces the CDF, which changes no integral and keeps precision.
            is_upper_panel = t[:, :1] >= 0
            narrower_tail = coordinates.compute_tail(self._marginals.take(narrower[rows]), y, is_upper_panel)
            conditional = self._get_conditional_tail(difference[rows], upper[rows], pair[rows])
            wider_y = self._shift_unconstrained(y, conditional.offset)
            wider_tail = coordinates.compute_tail(conditional.wider, wider_y, conditional.upper)
            return wider_tail[:, None], np.where(is_upper_panel, -narrower_tail, narrower_tail)[:, None]

        # The integrand has a kink where the wider group reaches a bound of its support.
        bounds = coordinates.to_unconstrained(np.array(self._marginals.support()))
        offset = self._get_conditional_tail(difference, upper, pair).offset
        kinks = coordinates.invert_transform(self._shift_unconstrained(bounds, -offset), narrower)
        graded_edges = (kinks[..., None] + GRADED_OFFSETS).reshape(len(pair), -1)
        edges = np.sort(np.hstack([np.tile(EDGES, (len(pair), 1)), graded_edges]), axis=1)
        integrals = integrate_stieltjes(evaluate_functions, edges, 1, self._panel_tolerance)
        validate_errors(integrals.error)
        return integrals.value[:, 0]
