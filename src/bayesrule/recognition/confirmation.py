"""Confirm a posterior against PyMC's log density of the model, near its centre and over the range of the prior."""

from collections.abc import Callable, Collection

import numpy as np

from bayesrule._types import Array
from bayesrule.models.named import NamedPosterior
from bayesrule.models.unconstrained import UnconstrainedSpace
from bayesrule.numerics.lattice.integral import MAX_MODE_BOUND_FRACTION
from bayesrule.posteriors.base import SUM_ROUNDING_ERROR, Posterior
from bayesrule.posteriors.integrated.posterior import IntegratedPosterior
from bayesrule.posteriors.product import Product, build_slices
from bayesrule.recognition.errors import build_unsolvable_error
from bayesrule.recognition.graph.reading import Graph
from bayesrule.recognition.graph.transforms import ACCURATE_RANGES, DEFAULT_TRANSFORMS, constrain_array

# The probe points have random normal scores with these sds, clipped at MAX_NORMAL_SCORE.
PROBE_SCALES = np.geomspace(0.3, 3, 8)
MAX_NORMAL_SCORE = 5
# The two log densities may differ by these fractions of their drop from the centre, and of their magnitude.
DROP_TOLERANCE = 1e-7
MAGNITUDE_TOLERANCE = 1e-11
# At this many more points the integrated parameters span their prior. There the densities may differ by this fraction
# of their drop, plus this multiple of the largest change that a relative perturbation of the point makes in that.
PRIOR_POINT_COUNT = 12
PRIOR_DROP_TOLERANCE = 1e-5
ROUNDING_MULTIPLE = 30.0
PERTURBATIONS = np.array([-1e-6, -1e-9, 1e-9, 1e-6])
# The posterior's density may underflow to zero where the model's log density is this far under its peak.
UNDERFLOW_DROP = 750.0
MISMATCH_REASON = "its log density differs from that of the model that was read from its graph"


def generate_probe_scores(dimension: int) -> Array:
    """Return fixed normal scores (point, dimension), at which to confirm what was read from a graph."""
    scores = np.random.default_rng(0).standard_normal((len(PROBE_SCALES), dimension))
    return (PROBE_SCALES[:, None] * scores).clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)


def confirm_log_density(graph: Graph, named: NamedPosterior, integrated: Collection[str]) -> float:
    """Return the model's log density minus that of ``named``, and raise if that difference is not constant.

    The variables ``integrated`` have the model's own transforms. The others have PyMC's default transforms.
    """
    space, model_log_density = UnconstrainedSpace(named), graph.compile_log_density()
    transforms = {node: None if node.name in integrated else DEFAULT_TRANSFORMS.get(node.family) for node in graph.free}
    ranges = [ACCURATE_RANGES.get(transform or "", (-np.inf, np.inf)) for transform in transforms.values()]
    lower, upper = np.repeat(ranges, space.sizes, axis=0).T
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):  # a heavy tail may overflow
        points = np.clip(space.from_normal(generate_probe_scores(space.normal_count)), lower, upper)
    points = points[np.isfinite(points).all(axis=1)]

    def compute_model_logp(point: Array) -> float:
        values, total = [], 0.0
        for node, span in zip(graph.free, build_slices(space.sizes), strict=True):
            missing_transform = None if node.transform else transforms[node]
            value, log_jacobian = constrain_array(missing_transform, point[span], graph.unconstrained_shapes[node.name])
            values.append(value)
            total += log_jacobian
        return model_log_density(*values) + total

    actual, expected = space.logp(points), np.array([compute_model_logp(point) for point in points])
    is_possible = ~(np.isneginf(actual) & np.isneginf(expected))  # a point may lie just outside the support
    actual, expected = actual[is_possible], expected[is_possible]
    tolerances = DROP_TOLERANCE * (1 + np.abs(actual - actual[:1])) + MAGNITUDE_TOLERANCE * np.abs(actual)
    if not integrated:  # the effect of rounding the coordinates
        tolerances += [
            SUM_ROUNDING_ERROR * np.abs(space.compute_gradient(point)) @ np.abs(point) for point in points[is_possible]
        ]
    tolerance = tolerances.max(initial=0) + named.posterior.estimate_rounding_error()
    differences = expected - actual
    if len(differences) < 2 or not np.ptp(differences) <= tolerance < np.inf:
        hint = ", as can happen when data are a billion times their noise and need centring" if integrated else ""
        raise build_unsolvable_error(MISMATCH_REASON + hint)
    constant = float(differences[0])
    if integrated:
        prior_points = _build_prior_points(named, points[0])
        _validate_prior_range(
            lambda points: space.logp(points) + constant, compute_model_logp, prior_points, expected[0], tolerance
        )
    return 0.0 if abs(constant) <= tolerance else constant


def _build_prior_points(named: NamedPosterior, centre: Array) -> Array:
    """Return copies of ``centre``, with the integrated coordinates in a Latin hypercube over their prior."""
    posterior = named.posterior
    order = np.concatenate(
        [posterior.get_unconstrained_index(named.parameters[name].index) for name in named.free_names]
    )
    quantiles = _stack_prior_quantiles(posterior)[:, order]
    return np.where(np.isnan(quantiles), centre, np.random.default_rng(0).permuted(quantiles, axis=0))


def _stack_prior_quantiles(posterior: Posterior) -> Array:
    """Return an array (point, unconstrained coordinate), which is NaN for the coordinates that are not integrated."""
    if isinstance(posterior, Product):
        return np.hstack([_stack_prior_quantiles(factor) for factor in posterior.factors])
    quantiles = np.full((PRIOR_POINT_COUNT, posterior.unconstrained_size), np.nan)
    if isinstance(posterior, IntegratedPosterior) and posterior.parameters.dim:
        parameters, levels = posterior.parameters, np.linspace(0, 1, PRIOR_POINT_COUNT)
        bounds = MAX_MODE_BOUND_FRACTION * parameters.bounds
        quantiles[:, : parameters.dim] = np.quantile(parameters.candidates, levels, axis=0).clip(-bounds, bounds)
    return quantiles


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # either density may be 0 or NaN in the prior's tails
def _validate_prior_range(
    posterior_logp: Callable[[Array], Array],
    model_logp: Callable[[Array], float],
    points: Array,
    peak: float,
    base_tolerance: float,
) -> None:
    """Raise if the log densities differ at ``points`` by more than ``base_tolerance`` and their rounding errors.

    ``peak`` is their value near the centre of the posterior.
    """
    for point, actual in zip(points, posterior_logp(points), strict=True):
        expected = model_logp(point)
        tolerance = base_tolerance + PRIOR_DROP_TOLERANCE * (1 + abs(peak - expected))
        if not np.isfinite(expected) or abs(expected - actual) <= tolerance:
            continue
        if not np.isfinite(actual) and expected < peak - UNDERFLOW_DROP:
            continue
        perturbed = point * (1 + PERTURBATIONS[:, None])
        differences = np.array(list(map(model_logp, perturbed))) - posterior_logp(perturbed)
        rounding_error = np.nan_to_num(np.abs(differences - (expected - actual))).max()
        if not abs(expected - actual) <= tolerance + ROUNDING_MULTIPLE * rounding_error:
            raise build_unsolvable_error(f"{MISMATCH_REASON}, in part of the range of its prior")
