"""The marginal posterior of the integrated parameters: their prior times the block's evidence, on a lattice.

The lattice lies in the *coordinates* of the parameters' chart. Those equal their unconstrained *points*, except for the
entries of Cholesky factors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesrule._display import format_items
from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.distributions.derived.averaged import AveragedMarginals
from bayesrule.distributions.derived.averaged_mgf import Integrator
from bayesrule.distributions.marginals import Marginals
from bayesrule.numerics.lattice.averages import Conditionals
from bayesrule.numerics.lattice.charts import Chart
from bayesrule.numerics.lattice.density_table import DensityTable
from bayesrule.numerics.lattice.errors import IntegrationError, NotIntegrableError, PlateauError
from bayesrule.numerics.lattice.gauss_rule import compute_gauss_average
from bayesrule.numerics.lattice.integral import ConvergedAverage, Integral
from bayesrule.numerics.lattice.modes import LogDensity
from bayesrule.numerics.lattice.transport import Transport
from bayesrule.posteriors.base import ImproperPosteriorError, NotConjugateError
from bayesrule.posteriors.integrated.budget import EvaluationBudget
from bayesrule.posteriors.integrated.conditional import ConditionalPosterior
from bayesrule.posteriors.integrated.parameters import IntegratedParameters

# Maps points to the conditional distributions of some elements, as (element, point).
type ConditionalsFunction = Callable[[Array], Conditionals]

# The memory limit on the conditional distributions of a variable, of which there is one per element and node.
MAX_CONDITIONALS = 60_000_000
# Fewer take a few hundredths of a second on the lattice, so a Gauss rule would save no time.
MIN_GAUSS_RULE_CONDITIONALS = 300_000
# A log integrand above this has too few digits to be integrated, and is assumed to diverge.
DIVERGENT_LOG_INTEGRAND = 1e10
# A block that is singular at the median of the candidates is tested again at every n-th of them.
RANK_CHECK_STRIDE = 10


class ParameterPosterior:
    """The posterior of ``parameters`` with ``block`` integrated out. The lattice is built on first use."""

    def __init__(self, parameters: IntegratedParameters, block: ConditionalPosterior) -> None:
        self.parameters, self._block = parameters, block
        self.budget = EvaluationBudget(parameters.steps_per_point + block.steps_per_point, parameters.dim)
        self._average_errors: list[float] = []
        self._tables: dict[bytes, DensityTable] = {}

    @contextmanager
    def guard_integration(self) -> Iterator[None]:
        """Enforce the budget, and translate an ``IntegrationError`` into a public exception."""
        names = format_items(self.parameters.names)
        try:
            # The searches visit trial points with a log density of -inf, and values that overflow.
            with self.budget.track_query(), np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                yield
        except PlateauError:
            raise ImproperPosteriorError(
                f"The posterior of {names} is improper: its density does not decay to zero. Use proper priors."
            ) from None
        except IntegrationError as error:
            if isinstance(error, NotIntegrableError) and not self.parameters.has_proper_priors:
                raise ImproperPosteriorError(
                    f"The posterior of {names} is improper, or very nearly so: {error}. Use proper priors."
                ) from None
            count = f"{self.parameters.dim} unknowns" if self.parameters.dim > 1 else "1 unknown"
            raise NotConjugateError(
                f"The posterior of the {count} left to integrate, {names}, cannot be found accurately, since {error}; "
                "sample the model, and pass its trace in place of the model."
            ) from None

    @np.errstate(all="ignore")  # the model's graph is evaluated at trial points
    def compute_log_density(self, points: Array) -> Array:
        """Return the unnormalised log density at ``points``, with -inf wherever it is not finite."""
        values = self.budget.evaluate_chunks(
            lambda chunk: self.parameters.compute_log_density(chunk) + self._block.compute_log_evidence(chunk), points
        )
        return np.where(np.isfinite(values), values, -np.inf)

    def compute_chart_log_density(self, coordinates: Array, charts: Sequence[Chart] = ()) -> Array:
        """Return the log density in the coordinates of the first of ``charts``, each of which maps into the next.

        The default is the lattice's chart.
        """
        log_jacobian = np.zeros(len(coordinates))
        for chart in charts or [self.parameters.chart]:
            coordinates, chart_log_jacobian = chart.apply_with_jacobian(coordinates)
            log_jacobian += chart_log_jacobian
        return np.where(np.isfinite(log_jacobian), self.compute_log_density(coordinates) + log_jacobian, -np.inf)

    @cached_property
    def integral(self) -> Integral:
        """The modes, and a lattice on which the means and sds of the parameters have converged."""
        parameters, chart = self.parameters, self.parameters.chart

        def compute_log_prior(coordinates: Array) -> Array:
            points, log_jacobian = chart.apply_with_jacobian(coordinates)
            return parameters.compute_log_prior(points) + log_jacobian

        logger.debug(
            "Integrating %s on a lattice; conditional posterior: %s", parameters.names, type(self._block).__name__
        )
        with self.guard_integration():
            self.budget.validate_minimum_cost()
            self._validate_block_rank()
            # Some values are constant, as the upper triangle of a Cholesky factor is.
            random_points = np.random.default_rng(0).standard_normal((2, parameters.dim))
            is_varying = np.ptp(parameters.to_values(random_points), axis=0) != 0
            return Integral(
                self.compute_chart_log_density,
                lambda coordinates: parameters.to_values(chart.to_points(coordinates))[:, is_varying],
                chart.to_coordinates(parameters.candidates),
                parameters.bounds,
                lambda mode: self._block.validate_residual(chart.to_points(mode[None])[0]),
                compute_log_prior,
                self.budget.screening_knot_count,
            )

    def _validate_block_rank(self) -> None:
        """Raise if the block is improper at all the points tried. At some, its design may merely overflow."""
        median = np.median(self.parameters.candidates, axis=0)
        for point in [median, *self.parameters.candidates[::RANK_CHECK_STRIDE]]:
            with suppress(ImproperPosteriorError):
                return self._block.validate_rank(point)
        self._block.validate_rank(median)

    @property
    def node_count(self) -> int:
        return len(self.integral.lattice.index)

    @cached_property
    def log_evidence(self) -> float:
        return self.integral.lattice.log_integral

    @property
    def is_multimodal(self) -> bool:
        return len(self.integral.modes) > 1

    @property
    def integration_error(self) -> float:
        """The maximum error, in posterior sds, of the means and sds that have been computed so far."""
        return max([self.integral.value_average.error, *self._average_errors])

    def _evaluate_conditionals(self, function: ConditionalsFunction, element_count: int, coordinates: Array) -> Any:
        """Return ``function`` at lattice ``coordinates``, within the limits on memory and time."""
        if element_count * len(coordinates) > MAX_CONDITIONALS:
            raise IntegrationError(
                f"{element_count:,} elements at {len(coordinates):,} nodes exceed the limit of "
                f"{MAX_CONDITIONALS:,} conditional distributions"
            )
        self.budget.charge_nodes(len(coordinates))
        return function(self.parameters.chart.to_points(coordinates))

    def average_conditionals(self, compute_conditionals: ConditionalsFunction, element_count: int) -> ConvergedAverage:
        """Average conditional distributions over the lattice, which is refined until their moments converge."""
        integral = self.integral  # building it is a separate query, with a separate budget
        with self.guard_integration():
            average = integral.average_conditionals(
                partial(self._evaluate_conditionals, compute_conditionals, element_count)
            )
        self._average_errors.append(average.error)
        return average

    def compute_marginals(self, compute_conditionals: ConditionalsFunction, element_count: int) -> Marginals:
        """Return the marginals of some elements, as mixtures of their conditional distributions."""
        marginals = self.apply_gauss_rule(compute_conditionals, element_count)
        return marginals or self.apply_lattice_rule(compute_conditionals, element_count)

    def apply_gauss_rule(self, compute_conditionals: ConditionalsFunction, element_count: int) -> Marginals | None:
        """Return the marginals from a Gauss rule, which has fewer nodes. Return None if it does not apply or fails."""
        conditional_count = max(element_count, self._block.size) * self.node_count
        if self.is_multimodal or conditional_count < MIN_GAUSS_RULE_CONDITIONALS:
            return None
        with self.guard_integration():
            function = partial(self._evaluate_conditionals, compute_conditionals, element_count)
            average = compute_gauss_average(self.integral, self.parameters.chart_bijectors, function)
        logger.debug(
            "Gauss rule for %d conditionals: %s.", conditional_count, "failed" if average is None else "converged"
        )
        if average is None:
            return None
        self._average_errors.append(average.error)
        return AveragedMarginals.from_average(average, has_several_modes=False)

    def apply_lattice_rule(self, compute_conditionals: ConditionalsFunction, element_count: int) -> Marginals:
        """Return the marginals as mixtures over all the nodes of the lattice."""
        logger.debug("Averaging %d elements over the lattice, without a Gauss rule.", element_count)
        integrator = Integrator(compute_conditionals, self.compute_log_expectation)
        return AveragedMarginals.from_average(
            self.average_conditionals(compute_conditionals, element_count), self.is_multimodal, integrator
        )

    def compute_log_expectation(self, log_function: LogDensity, starts: Array) -> float:
        """Return log E exp(log_function(points)), from a separate lattice, or raise ``IntegrationError``.

        The mode search begins at the posterior's modes and at ``starts``, which are lattice coordinates.
        """

        def compute_log_integrand(coordinates: Array) -> Array:
            values = self.compute_chart_log_density(coordinates)
            if (is_finite := np.isfinite(values)).any():
                values[is_finite] += log_function(self.parameters.chart.to_points(coordinates[is_finite]))
            if (values > self.log_evidence + DIVERGENT_LOG_INTEGRAND).any():
                raise NotIntegrableError
            return np.where(np.isnan(values), -np.inf, values)

        starts = np.vstack([[mode.point for mode in self.integral.modes], starts])
        # The same conditions are expected as in guard_integration.
        with self.budget.track_query(), np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            integral = Integral(compute_log_integrand, lambda coordinates: coordinates, starts, self.parameters.bounds)
        return integral.lattice.log_integral - self.log_evidence

    def tabulate_density(self, direction: Array) -> DensityTable:
        """Return the marginal density of ``coordinates @ direction``. It is cached."""
        if (key := direction.tobytes()) not in self._tables:
            with self.guard_integration():
                self._tables[key] = self.integral.tabulate_projection(direction)
        return self._tables[key]

    @cached_property
    def _transport(self) -> Transport:
        lattice = self.integral.lattice  # building it is a separate query, with a separate budget
        with self.guard_integration():
            return Transport(lattice)

    def from_normal(self, z: Array) -> Array:
        """Map normal scores to points, by the inverse Rosenblatt transform."""
        return self.parameters.chart.to_points(self._transport.from_normal(z))

    def to_normal(self, points: Array) -> Array:
        """Map points to normal scores, by the Rosenblatt transform."""
        return self._transport.to_normal(self.parameters.chart.to_coordinates(points))

    def to_points(self, values: Array) -> Array:
        """Map ``values`` (draw, value) to points. A value on the boundary of its support maps to the outermost node."""
        nodes, points = self.parameters.chart.to_points(self.integral.lattice.points), self.parameters.to_points(values)
        return np.where(np.isinf(points), np.clip(points, nodes.min(axis=0), nodes.max(axis=0)), points)

    # A sampler's draws may be on the boundary of the support, outside it, or huge.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def count_missed_draws(self, values: Array) -> int:
        """Count the draws that are outside the lattice, but whose density is above its truncation threshold."""
        coordinates = self.parameters.chart.to_coordinates(self.to_points(values))
        outside = coordinates[~self.integral.lattice.contains_points(coordinates)]
        threshold = max(mode.log_density for mode in self.integral.modes) - self.integral.accuracy.max_drop
        return int(np.sum(self.compute_chart_log_density(outside) > threshold)) if len(outside) else 0


class EmptyParameterPosterior(ParameterPosterior):
    """The case of no integrated parameters, whose only point has no coordinates.

    It serves a Gaussian block that no conjugate matcher recognises, such as a random walk with known scales.
    """

    POINTS = np.empty((1, 0))
    integration_error = 0.0
    node_count = 1

    @cached_property
    def log_evidence(self) -> float:
        self._block.validate_rank(self.POINTS[0])
        return float(self._block.compute_log_evidence(self.POINTS)[0])

    def apply_gauss_rule(self, compute_conditionals: Callable[[Array], Any], element_count: int) -> Marginals:
        return compute_conditionals(self.POINTS).take(np.s_[:, 0])

    def from_normal(self, z: Array) -> Array:
        self._block.validate_rank(self.POINTS[0])
        return z

    def to_normal(self, points: Array) -> Array:
        return points

    def to_points(self, values: Array) -> Array:
        return values
