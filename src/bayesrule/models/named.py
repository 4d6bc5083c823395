"""A posterior with named variables: the view of a model that checks, decisions and plots use."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from bayesrule._logging import logger
from bayesrule._pickling import Cloudpickled
from bayesrule._types import Array
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.element_names import find_variable_name, resolve_name
from bayesrule.models.variables import Element, Parameters, Solver, Variable
from bayesrule.posteriors.base import ImproperPosteriorError, Posterior, UpdatablePosterior
from bayesrule.posteriors.product import has_interface, require_updatable


class PredictiveVariables(Protocol):
    """The variables on which no data depend, which are drawn from their priors given the others."""

    def solve_jointly(self) -> NamedPosterior:
        """Return the posterior in which they are parameters like the others."""

    def solve_dependencies(self, name: str) -> NamedPosterior | None:
        """Return the posterior in which those that ``name`` depends on are parameters. None if there is no such one."""

    def get_integration_error(self) -> float:
        """Return the largest error among the posteriors that their marginals have needed."""

    def select_testable(self, available: Collection[str], solvable: Collection[str]) -> TestableModel:
        """Return a posterior for draws of the ``available`` variables, which give only the ``solvable`` scores."""

    def compute_log_jacobian(self, parameters: Array) -> Array:
        """Return their log density minus that of their normal scores, at ``parameters`` (draw, parameter)."""


class TestableModel(NamedTuple):
    """A posterior without the predictive variables that cannot be tested. ``untested`` lists those in the draws."""

    named: NamedPosterior
    untested: list[str]


@dataclass(frozen=True, eq=False)
class NamedPosterior(Cloudpickled):
    """A ``posterior`` with its named variables.

    Attributes
    ----------
    variables
        Every variable by name, including Deterministics and other parameterisations of the noise.
    var_names
        Variables that together hold each parameter once.
    free_names
        Another such set: the free variables of ``to_pymc()``, in order.
    summary_names, trace_names
        The variables of a summary, and of a trace.
    default_name
        The variable to use when the user names none.
    flat_prior
        The description of an improper prior, if there is one.
    log_constant
        The log likelihood of any data that involve no parameter.
    display_names
        The user's name for an internal variable, such as Bambi's ``1|g`` for its offsets.
    optional_names
        The variables that a summary omits if they have no marginals.
    predictive
        The free variables on which no data depend. ``var_names`` and ``free_names`` have their normal scores instead.
    """

    posterior: Posterior
    variables: Mapping[str, Variable]
    var_names: tuple[str, ...]
    free_names: tuple[str, ...]
    summary_names: tuple[str, ...]
    trace_names: tuple[str, ...]
    default_name: str | None
    flat_prior: str | None = None
    log_constant: float = 0.0
    display_names: Mapping[str, str] = field(default_factory=dict)
    optional_names: frozenset[str] = frozenset()
    predictive: PredictiveVariables | None = None

    @classmethod
    def from_variable(
        cls, posterior: Posterior, name: str, variable: Parameters, flat_prior: str | None
    ) -> NamedPosterior:
        """Return the named posterior of a model with one variable."""
        names = (name,)
        return cls(posterior, {name: variable}, names, names, names, names, default_name=name, flat_prior=flat_prior)

    @cached_property
    def parameters(self) -> dict[str, Parameters]:
        """The variables that are invertible functions of parameters."""
        return {name: variable for name, variable in self.variables.items() if isinstance(variable, Parameters)}

    @property
    def log_integral(self) -> float:
        """The log of the integral of prior times likelihood, with the prior density as the model defines it."""
        return float(self.posterior.compute_log_evidence().sum()) + self.log_constant

    @property
    def integrated(self) -> tuple[str, ...]:
        """The variables that are integrated numerically."""
        index = self.posterior.integrated
        return tuple(name for name in self.var_names if np.isin(self.parameters[name].index[:1], index).any())

    def require_updatable(self) -> UpdatablePosterior:
        """Return the posterior for use by ``evsi``, or raise ``ValueError`` if the model is not conjugate."""
        return require_updatable(self.posterior)

    def get_display_names(self, names: Iterable[str]) -> tuple[str, ...]:
        """Return the user's name for each of ``names``."""
        return tuple(self.display_names.get(name, name) for name in names)

    def get_variable(self, name: str) -> Variable:
        """Return a variable, or one of its elements by the name that a summary prints."""
        if name in self.variables:
            return self.variables[name]
        if name not in self._element_cache:
            resolved = resolve_name(name, self.variables, self.get_axes, "The model")
            assert resolved.element is not None
            self._element_cache[name] = Element(Axes(), self.variables[resolved.variable], resolved.element.index)
        return self._element_cache[name]

    @cached_property
    def _element_cache(self) -> dict[str, Element]:
        """The elements that have been resolved. Resolving one formats the names of all the others."""
        return {}

    def get_axes(self, name: str) -> Axes:
        return self.get_variable(name).axes

    def compute_values(self, name: str, parameters: Array) -> Array:
        """Return the variable ``name`` (..., element) at ``parameters`` (..., parameter)."""
        return self.get_variable(name).compute_values(parameters)

    def find_marginals(self, name: str) -> Marginals | None:
        """Return the marginals of ``name``, or None if this posterior has no exact form for them."""
        return self.get_variable(name).compute_marginals(self.posterior)

    def compute_marginals(self, name: str) -> Marginals:
        """Return the marginals of ``name``, by a further integration if needed, or raise ``ValueError``."""
        if (marginals := self.find_marginals(name)) is not None:
            return marginals
        return self._solve_predictive(name).compute_marginals(name)

    def build_distribution(self, name: str) -> Distribution:
        """Return the joint distribution of ``name``, by a further integration if needed, or raise ``ValueError``."""
        if name not in self.parameters and self.find_marginals(name) is None:
            return self._solve_predictive(name).build_distribution(name)
        return self.get_variable(name).build_distribution(self.posterior)

    def _solve_predictive(self, name: str) -> NamedPosterior:
        """Return a posterior that includes the predictive variables that ``name`` needs. This may be slow."""
        logger.debug("%r has no direct marginal: trying a joint integration with the predictive variables.", name)
        variable_name = find_variable_name(name, self.variables)
        joint = self.predictive.solve_dependencies(variable_name) if self.predictive and variable_name else None
        if joint is None or joint.find_marginals(name) is None:
            raise ValueError(
                f"{name!r} has no exact marginal here. Use exact_draws(), or pass the model to bayes_estimate."
            )
        return joint

    def find_prior_marginals(self, name: str) -> Marginals | None:
        """Return the prior marginals of ``name``, or None if they are improper or the model is not conjugate."""
        if not has_interface(self.posterior, UpdatablePosterior):
            return None
        try:
            return self.get_variable(name).compute_marginals(self.require_updatable().remove_data())
        except ImproperPosteriorError:
            return None

    def list_summary_names(self) -> list[str]:
        """Return the variables that a summary has rows for. This computes the marginals of the optional ones."""
        return [
            name
            for name in self.summary_names
            if name not in self.optional_names or self.find_marginals(name) is not None
        ]

    def list_parameter_names(self) -> list[str]:
        """Return the element name of each parameter, in order."""
        names = np.empty(self.posterior.size, dtype=object)
        for name in self.var_names:
            names[self.parameters[name].index] = self.get_axes(name).format_element_names(name)
        return list(names)

    def get_integration_error(self) -> float:
        """Return an upper estimate, in posterior sds, of the error of the means and sds computed so far."""
        return max(
            self.posterior.get_integration_error(), self.predictive.get_integration_error() if self.predictive else 0
        )

    def are_independent(self, names: list[str]) -> bool:
        """Return whether all the elements of these variables, which have marginals, are mutually independent."""
        indices = [index for name in names if (index := self.get_variable(name).get_parameter_index()) is not None]
        if len(indices) == len(names):
            labels = self.posterior.label_independent_blocks()[np.concatenate(indices)]
            if len(np.unique(labels)) == len(labels):
                return True
        return len(names) == 1 and self.build_distribution(names[0]).is_independent

    def select_spanning_names(self, available: Collection[str]) -> list[str]:
        """Return ``var_names``, each replaced if necessary by an ``available`` variable with the same parameters."""
        names = []
        for name in self.var_names:
            index = self.parameters[name].index
            aliases = [alias for alias, variable in self.parameters.items() if np.array_equal(variable.index, index)]
            names.append(next((alias for alias in [name, *aliases] if alias in available), name))
        return names

    def find_solvers(self, available: Collection[str]) -> dict[str, tuple[str, Solver]]:
        """Map each missing variable to an ``available`` one from which it can be computed, and to the solver.

        The result is in dependency order, and omits the variables that cannot be computed.
        """
        solvers = dict[str, tuple[str, Solver]]()
        known = {name for name in self.var_names if name in available}
        sources = [name for name in self.variables if name in available and name not in self.parameters]
        while True:
            known_count = len(known)
            for name, source in itertools.product(self.var_names, sources):
                if name not in known and (solver := self.variables[source].find_solver(name, known)):
                    solvers[name] = source, solver
                    known.add(name)
            if len(known) == known_count:
                return solvers

    def select_testable(self, available: Collection[str]) -> TestableModel:
        """Return the posterior against which to test draws of the ``available`` variables."""
        if self.predictive is not None:
            solvable = self.find_solvers(available)
            if not all(name in available or name in solvable for name in self.var_names):
                return self.predictive.select_testable(available, solvable)
        return TestableModel(self, untested=[])
