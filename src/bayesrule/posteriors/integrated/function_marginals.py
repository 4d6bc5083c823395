"""The marginals of smooth functions of the integrated parameters, including those parameters themselves."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.bijectors import Bijector
from bayesrule.distributions.derived.heterogeneous import Constants, HeterogeneousMarginals
from bayesrule.distributions.derived.tabulated import CholeskyDiagonalMarginal, TabulatedMarginal
from bayesrule.distributions.marginals import Marginals
from bayesrule.numerics.lattice.averages import KnownValues
from bayesrule.numerics.lattice.charts import SinhChart
from bayesrule.numerics.lattice.density_table import DensityTable
from bayesrule.numerics.lattice.errors import IntegrationError
from bayesrule.numerics.lattice.integral import Integral
from bayesrule.posteriors.base import SUM_ROUNDING_ERROR
from bayesrule.posteriors.integrated.forms import (
    NOT_MONOTONE,
    CurvedForm,
    Function,
    find_curved_form,
    fit_linear_form,
    select_trial_nodes,
)
from bayesrule.posteriors.integrated.parameter_posterior import ParameterPosterior
from bayesrule.posteriors.integrated.parameters import MAX_LOG_COORDINATE

# A sinh transform widens a spike at zero until its unresolved mass is this fraction of the tolerance.
UNRESOLVED_SPIKE_FRACTION = 0.1
# The row index of marginals with one element.
SINGLE_ROW = np.zeros(1, dtype=int)


def compute_function_marginals(
    posterior: ParameterPosterior, compute_values: Callable[[Array], Array], max_curved_count: int
) -> Marginals | None:
    """Return the marginals of the columns of ``compute_values(points)``, which is (point, function).

    A function with no linear form needs a new integral. Return None if more than ``max_curved_count`` do.
    """
    lattice, parameters = posterior.integral.lattice, posterior.parameters
    nodes = select_trial_nodes(lattice)
    trial_values = compute_values(parameters.chart.to_points(nodes)).T
    lattice_values = compute_values(parameters.chart.to_points(lattice.points)).T
    is_constant = np.ptp(lattice_values, axis=1) <= SUM_ROUNDING_ERROR * np.abs(trial_values).max(axis=1)
    varying = np.flatnonzero(~is_constant)
    fits = {index: fit_linear_form(nodes, trial_values[index], parameters.chart_bijectors) for index in varying}
    forms = [
        form if form and form.is_accurate(lattice, lattice_values[index]) else None for index, form in fits.items()
    ]
    logger.debug(
        "%d of %d functions of the integrated parameters are nonlinear (max_curved_count=%d)",
        forms.count(None),
        len(forms),
        max_curved_count,
    )
    if forms.count(None) > max_curved_count:
        return None
    marginals: list[Marginals] = []
    for index, form in zip(varying.tolist(), forms, strict=True):
        function = partial(_evaluate_column, compute_values, index)
        average = posterior.average_conditionals(partial(_evaluate_point_masses, function), 1)
        moments = average.mean[0], average.variance[0]
        # The diagonal of a 2 x 2 correlation factor is sqrt(1 - x**2), for an earlier element x.
        earlier_values = trial_values[varying[: len(marginals)]]
        is_complement = np.isclose(earlier_values**2, 1 - trial_values[index] ** 2).all(axis=1)
        if form is not None:
            table = posterior.tabulate_density(form.direction)
            marginals.append(TabulatedMarginal(SINGLE_ROW, posterior.is_multimodal, table, form.bijector, *moments))
        elif is_complement.any():
            base = marginals[is_complement.argmax()]
            marginals.append(CholeskyDiagonalMarginal(SINGLE_ROW, posterior.is_multimodal, base, *moments))
        else:
            table, bijector = _tabulate_curved(posterior, function)
            marginals.append(TabulatedMarginal(SINGLE_ROW, posterior.is_multimodal, table, bijector, *moments))
    constants = Constants(np.median(trial_values[is_constant], axis=1))
    return HeterogeneousMarginals.from_parts([constants, *marginals], [np.flatnonzero(is_constant), *varying[:, None]])


def _evaluate_column(compute_values: Callable[[Array], Array], column: int, points: Array) -> Array:
    return compute_values(points)[:, column]


def _evaluate_point_masses(function: Function, points: Array) -> KnownValues:
    """Return the conditional distribution of ``function`` given each point, which is a point mass."""
    return KnownValues(function(points)[None])


def _tabulate_curved(posterior: ParameterPosterior, function: Function) -> tuple[DensityTable, Bijector]:
    """Integrate in a chart with an axis for ``function``. Return the axis's density and its map to the function."""
    original, original_chart = posterior.integral, posterior.parameters.chart
    starts = np.vstack([[mode.point for mode in original.modes], select_trial_nodes(original.lattice)])
    with posterior.guard_integration():
        if form := _find_spike_form(posterior, function):
            charts, starts = [form.chart], original_chart.to_points(starts)
        else:
            form = find_curved_form(
                lambda coordinates: function(original_chart.to_points(coordinates)), original.lattice
            )
            charts = [form.chart, original_chart]
        direction = np.eye(posterior.parameters.dim)[form.axis]
        bounds = np.where((direction > 0) & (form.bijector != Bijector()), MAX_LOG_COORDINATE, np.inf)
        log_density = partial(posterior.compute_chart_log_density, charts=charts)
        integral = Integral(
            log_density, lambda coordinates: coordinates[:, direction > 0], form.chart.to_coordinates(starts), bounds
        )
        # A chart that is not injective loses mass.
        if not abs(integral.lattice.log_integral - original.lattice.log_integral) <= original.accuracy.tolerance:
            raise IntegrationError(NOT_MONOTONE)
        return integral.tabulate_projection(direction), form.bijector


def _find_spike_form(posterior: ParameterPosterior, function: Function) -> CurvedForm | None:
    """Return a form if ``function`` is an off-diagonal entry of a Cholesky factor, and otherwise None.

    Such an entry tends to 0 with the sd of its row, so its density may have a spike there.
    """
    lattice = posterior.integral.lattice
    unresolved_mass = UNRESOLVED_SPIKE_FRACTION * posterior.integral.accuracy.tolerance
    points = posterior.parameters.chart.to_points(lattice.points)
    for row in posterior.parameters.cholesky_rows:
        for axis in row.off_diagonal:
            if np.array_equal(function(points), points[:, axis]):
                diagonal = np.exp(points[:, row.diagonal])
                width = np.quantile(diagonal, unresolved_mass, weights=lattice.weights, method="inverted_cdf")
                return CurvedForm(SinhChart(axis, width), axis, Bijector("sinh", scale=width))
    return None
