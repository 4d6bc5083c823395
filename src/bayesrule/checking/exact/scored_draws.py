"""Transform draws to marginal and conditional normal scores (Rosenblatt 1952), and pass them to the test battery."""

from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.checking.exact.battery import MAX_CHUNK_VALUES, Battery
from bayesrule.checking.exact.mode_crossings import describe_uncrossed_gaps
from bayesrule.checking.exact.normal_scores import Rounding, compute_marginal_scores
from bayesrule.checking.inference.disagreement import find_disagreements
from bayesrule.distributions.marginals import Marginals
from bayesrule.inputs.draws import Draws
from bayesrule.inputs.draws.variable import VariableDraws
from bayesrule.inputs.draws.weights import Weights
from bayesrule.models.named import NamedPosterior
from bayesrule.numerics.chunking import select_probe_indices, slice_chunks

# A shorter chain may reject every proposal by chance.
MIN_STUCK_CHAIN_LENGTH = 10
# A draw in a region with less mass than this is invalid.
NEGLIGIBLE_MASS = 1e-15
# A sum constraint may have a residual of float32 precision, plus this many times the typical rounding error.
CONSTRAINT_TOLERANCE, CONSTRAINT_ROUNDING_FACTOR = 1e-5, 8
# Limits on the number of findings of one kind.
MAX_NAMED_ELEMENTS, MAX_INVALID_FINDINGS = 3, 8
# The effect of rounding on conditional scores is measured at this many evenly spaced draws.
PERTURBED_DRAW_COUNT = 64
# A conditional score is not tested if the variance that rounding adds is over this many standard errors of a mean.
MAX_ROUNDING_VARIANCE = 0.4
# An element cannot be tested if rounding has removed over this fraction of its variance.
MAX_LOST_VARIANCE = 0.9
# A conditional score is clipped, so that the powers of it that the tests take fit in float32.
MAX_CONDITIONAL_SCORE = 1e3


def _read_variables(
    model: NamedPosterior, source: Draws
) -> tuple[dict[str, VariableDraws], dict[str, Array], Weights | None]:
    """Return the variables of ``source`` that determine ``model``, values (chain, draw, element), and weights.

    The values are by the model's names. A missing variable is solved from a Deterministic that is linear in it.
    """
    names = model.select_spanning_names(source.variables)
    absent = [name for name in names if name not in source.variables]
    substitutes = model.find_solvers(source.variables) if absent else {}
    if missing := [name for name in absent if name not in substitutes]:
        raise ValueError(
            f"The draws have no {format_items(missing)}. Found: {format_items(source.variables, 30)}. "
            "If they have other names, pass rename={'their name': 'the model's name'}. "
            "Columns that hold a variable's elements need names such as 'theta[a]'."
        )
    substitutes = {name: substitute for name, substitute in substitutes.items() if name in names}
    source_names = [substitutes[name][0] if name in substitutes else name for name in names]
    variables, weights = source.read_variables({name: model.get_axes(name) for name in source_names})
    values = {name: variable.flatten_elements() for name, variable in variables.items()}
    for name, (deterministic, solve) in substitutes.items():
        known = {other: _flatten_chains(values[other]) for other in model.var_names if other in values}
        with np.errstate(all="ignore"):  # evaluates the model's graph at the user's draws
            solution = solve(_flatten_chains(values[deterministic]), known)
        values[name] = solution.reshape(*values[deterministic].shape[:2], -1)
    return variables, {name: values[name] for name in names}, weights


def _flatten_chains(values: Array) -> Array:
    """Return ``values`` (chain, draw, element) as float64 (draw, element)."""
    return values.reshape(values.shape[0] * values.shape[1], -1).astype(float)


class ScoredDraws:
    """The normal scores of a set of draws. The constructor adds the marginal tests to ``battery``.

    Attributes
    ----------
    z : array (parameter, chain, draw)
        The marginal normal scores.
    table, table_rows : DataFrame, array (parameter,)
        The exact and sampled moments of each element, and each parameter's row in that table.
    invalid_findings : list of str
        The draws that the posterior cannot produce. If there are any, the scores are incomplete.
    lost_variance : array (parameter,)
        The fraction of the variance that rounding has removed.
    is_determined : array (parameter,)
        Whether the parameter has no conditional score to test, as when a sum constraint fixes it.
    """

    def __init__(self, model: NamedPosterior, source: Draws) -> None:
        self._model, self._rng = model, np.random.default_rng(0)
        variables, self._values, self.weighting = _read_variables(model, source)
        self.weights = None if self.weighting is None else self.weighting.values
        self.chains = next(iter(variables.values())).chains
        self.draw_count = int(self.chains.lengths.sum())
        self._roundings = {name: Rounding.from_values(values) for name, values in self._values.items()}
        self.battery = Battery(self.draw_count, model.posterior.size, self.weights)
        self.z = np.zeros((model.posterior.size, *self.chains.shape), dtype=np.float32)
        self.lost_variance = np.zeros(len(self.z))
        self._is_stuck, self._is_imprecise, self.is_determined = np.zeros((3, len(self.z)), dtype=bool)
        self._conditional_scores: list[tuple[Array, Array]] = []
        self.table_rows = np.argsort(np.concatenate([model.parameters[name].index for name in self._values]))
        self.invalid_findings: list[str] = []
        self._gap_findings: list[str] = []
        axes = {name: variables[name].axes if name in variables else model.get_axes(name) for name in self._values}
        self.table = pd.concat(
            [self._score_variable(name, axes[name].format_element_names(name)) for name in self._values]
        )
        if not self.invalid_findings:
            self._score_dependent_blocks()

    def _score_variable(self, name: str, element_names: list[str]) -> pd.DataFrame:
        """Compute the marginal scores of the variable ``name``, add their tests, and return its rows of ``table``."""
        marginals, rounding = self._model.compute_marginals(name), self._roundings[name]
        moments = np.empty((2, len(element_names)))
        for chunk in slice_chunks(len(element_names), self.draw_count, MAX_CHUNK_VALUES):
            x = _flatten_chains(self._values[name][..., chunk])
            moments[:, chunk] = self._compute_moments(x)
            self._record_invalid_draws(x, marginals, chunk, rounding, element_names[chunk])
            if self.invalid_findings:
                continue
            indices = self._model.parameters[name].index[chunk]
            z, self.lost_variance[indices] = compute_marginal_scores(x, marginals.take(chunk), rounding, self._rng)
            scores = self.z[indices] = self._split_chains(z)
            self._is_stuck[indices] = self._detect_stuck_chains(x, z)
            self.battery.add_marginal_tests(scores, indices)
            self._gap_findings += describe_uncrossed_gaps(x, marginals.take(chunk), self.chains, element_names[chunk])
        return pd.DataFrame(
            {
                "exact_mean": marginals.mean(),
                "mean": moments[0],
                "exact_sd": np.sqrt(marginals.var()),
                "sd": moments[1],
            },
            index=element_names,
        )

    def _split_chains(self, z: Array) -> Array:
        """Return ``z`` (draw, element) as float32 (element, chain, draw)."""
        return z.T.astype(np.float32, order="C").reshape(-1, *self.chains.shape)

    @np.errstate(over="ignore", invalid="ignore")  # the draws may be infinite
    def _compute_moments(self, x: Array) -> tuple[Array, Array]:
        """Return the weighted mean and sd of each element of ``x`` (draw, element)."""
        if self.weights is None:
            return x.mean(axis=0), x.std(axis=0, ddof=min(1, len(x) - 1))
        weights = self.weights.ravel() / len(x)
        return weights @ x, np.sqrt(weights @ (x - weights @ x) ** 2)

    def _record_invalid_draws(
        self, x: Array, marginals: Marginals, chunk: slice, rounding: Rounding, names: list[str]
    ) -> None:
        """Add findings for the draws ``x`` (draw, element) of a ``chunk`` that are not finite or not in the support."""
        low, high = marginals.support()
        is_outside = (x < low) | (x > high)
        if np.isfinite(low) and np.isinf(high):  # the boundary is invalid unless values can round to it
            boundary_mass = marginals.take(chunk).cdf(low + rounding.compute_error_bounds(np.array([low]))[1])
            is_outside |= (x == low) & (boundary_mass < NEGLIGIBLE_MASS)
        for mask, fault in ((~np.isfinite(x), "not finite"), (is_outside, f"outside the support, {low:g} to {high:g}")):
            for column in np.flatnonzero(mask.any(axis=0))[: MAX_INVALID_FINDINGS - len(self.invalid_findings)]:
                self.invalid_findings.append(f"{names[column]}: {mask[:, column].sum():,} draws are {fault}.")

    def _detect_stuck_chains(self, x: Array, z: Array) -> Array:
        """Return whether each element is constant in some chain. ``x`` and its scores ``z`` are (draw, element)."""
        starts, lengths = self.chains.starts, self.chains.lengths
        has_equal_ends = (x[starts] == x[starts + lengths - 1]).any(axis=1)
        is_stuck = np.zeros(x.shape[1], dtype=bool)
        for chain in np.flatnonzero(has_equal_ends & (lengths >= MIN_STUCK_CHAIN_LENGTH)):
            rows = slice(starts[chain], starts[chain] + lengths[chain])
            # A rounding interval that is over 1 wide in normal scores may hide the moves of a chain.
            is_stuck |= (np.ptp(x[rows], axis=0) == 0) & (np.ptp(z[rows], axis=0) < 1)
        return is_stuck

    def _gather_parameters(self, indices: Array) -> tuple[Array, Array, Array]:
        """Return the draws (draw, parameter) of consecutive parameters ``indices``, and two copies of a few draws.

        The first copy is exact, and the second is perturbed by random errors of the size of the rounding.
        """
        rows = select_probe_indices(self.draw_count, PERTURBED_DRAW_COUNT)
        parameters, perturbed = np.empty((self.draw_count, len(indices))), np.empty((len(rows), len(indices)))
        for name, values in self._values.items():
            variable = self._model.parameters[name]
            offsets = variable.index - indices[0]
            columns = np.flatnonzero((offsets >= 0) & (offsets < len(indices)))
            x = values[..., columns].reshape(self.draw_count, len(columns)).astype(float)
            parameters[:, offsets[columns]] = variable.to_parameter(x)
            errors = self._roundings[name].compute_error_bounds(x[rows])[1] * self._rng.uniform(-1, 1, x[rows].shape)
            perturbed[:, offsets[columns]] = variable.to_parameter(x[rows] + errors)
        return parameters, parameters[rows], perturbed

    def _score_dependent_blocks(self) -> None:
        """Compute the conditional scores of each block of dependent parameters, and test its constraints."""
        for block in self._model.posterior.iterate_dependent_blocks():
            # A draw may be on the boundary of the support, and its perturbation may be outside.
            with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
                parameters, unperturbed, perturbed = self._gather_parameters(block.index)
                scores = block.compute_normal_scores(parameters)
                rounding_variance = np.mean(
                    (block.compute_normal_scores(perturbed) - block.compute_normal_scores(unperturbed)) ** 2, axis=0
                )
            # The tests would report the variance from rounding as a fault.
            is_precise = rounding_variance <= MAX_ROUNDING_VARIANCE / np.sqrt(self.draw_count)
            self._is_imprecise[block.index] = block.conditional & ~is_precise
            self.is_determined[block.index] = block.determined
            # The score of a determined parameter is the residual of its constraint.
            residuals = np.abs(scores).max(axis=0)
            tolerance = CONSTRAINT_TOLERANCE + CONSTRAINT_ROUNDING_FACTOR * np.sqrt(rounding_variance)
            for column in np.flatnonzero(block.determined & (residuals > tolerance))[:MAX_NAMED_ELEMENTS]:
                self.invalid_findings.append(
                    f"{self._get_names(block.index[column])}: it is up to {residuals[column]:.2g} from the value that "
                    "the other elements leave for it."
                )
            columns = np.flatnonzero(block.conditional & is_precise)
            for chunk in slice_chunks(len(columns), self.draw_count, MAX_CHUNK_VALUES):
                z = np.clip(scores[:, columns[chunk]], -MAX_CONDITIONAL_SCORE, MAX_CONDITIONAL_SCORE)
                self._conditional_scores.append((block.index[columns[chunk]], self._split_chains(z)))

    def add_joint_tests(self) -> None:
        """Add the tests of dependence, in which conditional scores replace marginal ones where they differ."""
        joint_scores = self.z.copy() if self._conditional_scores else self.z
        for indices, z in self._conditional_scores:
            joint_scores[indices] = z
            self.battery.add_conditional_tests(z, indices)
        self.battery.add_joint_tests(joint_scores, np.flatnonzero(~self._is_imprecise & ~self.is_determined))

    def count_missed_draws(self) -> int:
        """Return the number of draws at a mode that the model's numerical integration did not find."""
        return self._model.posterior.count_missed_draws(lambda indices: self._gather_parameters(indices)[0])

    def describe_mixing_faults(self, false_alarm: float, margin: float) -> list[str]:
        """Return findings for uncrossed gaps between modes and for chains that disagree."""
        disagreements = find_disagreements(self.z, self.weights, self.chains, false_alarm, margin)
        findings = self._gap_findings[:MAX_NAMED_ELEMENTS]
        for disagreement in disagreements[:MAX_NAMED_ELEMENTS]:
            findings.append(disagreement.format_finding(self.chains, self._get_names(disagreement.element)))
        if len(disagreements) > MAX_NAMED_ELEMENTS:
            findings.append(f"So do {len(disagreements) - MAX_NAMED_ELEMENTS:,} more chains.")
        return findings

    def describe_untestable_elements(self) -> list[str]:
        """Return findings for the elements that are stuck or too coarsely rounded, which more draws would not fix."""
        faults = (
            (self._is_stuck, "is stuck: it is constant in a whole chain"),
            (self._is_imprecise, "is stored with too few digits to test its dependence on the other variables"),
            (self.lost_variance > MAX_LOST_VARIANCE, "is stored with too few digits to test"),
        )
        return [
            f"{format_items(self._get_names(mask), MAX_NAMED_ELEMENTS)} {fault}."
            for mask, fault in faults
            if mask.any()
        ]

    def _get_names(self, parameters: Array | int) -> Any:
        """Return the element name of one parameter, or the names of an array or a mask of parameters."""
        return self.table.index[self.table_rows[parameters]]
