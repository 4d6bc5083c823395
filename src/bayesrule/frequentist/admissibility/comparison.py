"""Test whether one rule dominates another, by comparing their risks on a grid and searching for counterexamples."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from bayesrule._display import Report, format_numbers
from bayesrule._logging import logger
from bayesrule._types import Array, Numbers, Seed, Transform
from bayesrule.decision.losses.base import LossLike
from bayesrule.frequentist.admissibility.counterexamples import (
    find_exact_candidates,
    find_simulated_candidates,
    maximise_risk_difference,
    select_valid_theta,
)
from bayesrule.frequentist.experiments.base import Experiment, read_experiment
from bayesrule.frequentist.risk.breakpoints import thin_values
from bayesrule.frequentist.risk.exact import compute_exact_risk, select_exact_method
from bayesrule.frequentist.risk.loss_evaluator import LossEvaluator
from bayesrule.frequentist.risk.simulation import Simulation
from bayesrule.frequentist.rules.base import RuleLike
from bayesrule.frequentist.rules.calling import VectorisedRule
from bayesrule.numerics.importance.rare_events import SOBOL_REPLICATE_COUNT
from bayesrule.numerics.optimize.local_maxima import find_highest_maxima
from bayesrule.numerics.records import Records

# The probability that a simulation wrongly reports a rule as better at any theta.
FALSE_ALARM = 1e-4
# A simulated difference is a tie if its upper confidence limit is within this fraction of the risk.
EQUIVALENCE_MARGIN = 0.01
# The relative tolerances of exact risks: from a sum, from quadrature, and from quadrature of an interpolated rule.
SUM_TOLERANCE, QUADRATURE_TOLERANCE, INTERPOLATION_TOLERANCE = 1e-11, 2e-9, 1e-6
# The rounding error of the statistic grows with its distance from zero, which adds this to the tolerance.
TOLERANCE_PER_STANDARD_ERROR = 1e-14
# The exact search refines this many local maxima of the difference. The random search has this many initial points.
MAX_REFINED_MAXIMA, MAX_INITIAL_POINTS = 8, 128
# A report lists up to this many intervals of theta, rounded to this many decimals.
MAX_REPORTED_INTERVALS, REPORTED_DECIMALS = 4, 12


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Report):
    """The risks of two rules. The verdict holds for the values of theta that were evaluated.

    Attributes
    ----------
    dominant : {"first", "second", "neither", "undecided"}
        "undecided" means that the Monte Carlo error is too large for a verdict.
    theta : array
        The evaluated values.
    first_better, second_better : array
        Those at which that rule has the lower risk.
    table : DataFrame
        Both risks, their difference with its ``mcse``, and which is ``better``, with one row per theta.
    """

    dominant: str
    theta: Array
    first_better: Array
    second_better: Array
    table: pd.DataFrame

    def _build_view(self) -> tuple[list[str], None]:
        is_vector = self.theta.ndim > 1
        x = np.linalg.norm(self.theta, axis=1) if is_vector else self.theta
        label = "vectors theta, of length" if is_vector else "values of theta"
        lines = [f"Dominant: {self.dominant}", f"Looked at {len(x)} {label} from {x.min():.4g} to {x.max():.4g}."]
        order = np.argsort(x, kind="stable")
        for name in ("first", "second"):
            is_better = self.table["better"].to_numpy()[order] == name
            edges = np.flatnonzero(np.diff(np.concatenate([[0], is_better, [0]]))).reshape(-1, 2)
            if is_vector or len(edges) > MAX_REPORTED_INTERVALS:
                region = f"at {is_better.sum()} of them"
            else:
                intervals = (x[order][[start, stop - 1]].round(REPORTED_DECIMALS) for start, stop in edges)
                region = "on " + " and ".join(map(format_numbers, intervals))
            lines.append(f"The {name} is better {region if is_better.any() else 'nowhere'}.")
        return lines, None


def compare(
    first: RuleLike,
    second: RuleLike,
    experiment: Experiment,
    loss: LossLike,
    theta: Numbers | None = None,
    transform: Transform | None = None,
    random_seed: Seed = None,
    n_jobs: int = 1,
    progressbar: bool = True,
) -> Comparison:
    """Test whether one rule dominates the other: no more risk anywhere, and less somewhere.

    Parameters
    ----------
    first, second : callable
        The rules.
    experiment, loss, transform, random_seed, n_jobs, progressbar
        As for ``risk``.
    theta : array, optional
        The values to evaluate. By default: all of [0, 1] for a rate, and otherwise values near zero and far from it.
        Unless the risks cross there, a search adds values where the rules differ, or where the worse rule does best.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> br.compare(lambda x: x / 10, lambda x: (x + 3) / 16, br.experiments.Binomial(10), br.losses.Squared()).dominant
    'neither'
    """
    experiment, rng = read_experiment(experiment), np.random.default_rng(random_seed)
    is_exact = select_exact_method("compare", [first, second], experiment)
    points = (
        experiment.build_comparison_grid(np.empty(0), is_exact) if theta is None else experiment.read_theta(theta)[0]
    )
    evaluator = LossEvaluator.from_arguments(experiment, loss, transform, points)
    rules = [evaluator.prepare_rule(rule, points) for rule in (first, second)]
    pair = _RulePair(rules, evaluator, is_exact, rng, n_jobs, progressbar)
    if theta is not None:
        return pair.compute_risks(points).to_comparison()
    valid_points = select_valid_theta(evaluator, points)
    risks = pair.compute_risks(valid_points if len(valid_points) else points)
    if risks.missing_signs:
        logger.debug("compare: searching for counterexamples, because the risks do not cross on the initial grid")
        risks = pair.search_exact_risks(risks) if is_exact else pair.search_simulated_risks(risks)
    return risks.to_comparison()


@dataclass(frozen=True, eq=False)
class _PairedRisks(Records):
    """The risks of two rules at each theta, and ``first - second`` with its ``mcse`` and relative ``tolerance``."""

    theta: Array
    first: Array
    second: Array
    difference: Array
    mcse: Array
    tolerance: Array

    @property
    def scale(self) -> Array:
        """The larger finite magnitude of the two risks."""
        return np.nan_to_num(np.abs([self.first, self.second]), posinf=0).max(axis=0)

    @property
    def signs(self) -> Array:
        """The sign of each difference, or 0 if it is not significant after a Bonferroni correction."""
        critical_value = -special.stdtrit(SOBOL_REPLICATE_COUNT - 1, FALSE_ALARM / 2 / len(self))
        threshold = critical_value * self.mcse + self.tolerance * self.scale
        return np.sign(self.difference) * (np.abs(self.difference) > threshold)

    @property
    def missing_signs(self) -> list[int]:
        return [sign for sign in (-1, 1) if sign not in self.signs]

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the risks may be 0 or infinite
    def compute_relative_difference(self, sign: int) -> Array:
        """Return ``sign`` times the difference over the risk, within [-1, 1], and exactly 0 for a tie."""
        return np.where(self.signs == 0, 0, np.clip(sign * self.difference / self.scale, -1, 1))

    def to_comparison(self) -> Comparison:
        first_better, second_better = self.signs < 0, self.signs > 0
        is_noisy = self.mcse > self.tolerance * self.scale
        if first_better.any() == second_better.any():
            dominant = "undecided" if is_noisy.any() and not first_better.any() else "neither"
        else:
            max_excess_risk = (self.difference if first_better.any() else -self.difference) + 2 * self.mcse
            is_uncertain = is_noisy & (max_excess_risk > EQUIVALENCE_MARGIN * self.scale)
            dominant = "undecided" if is_uncertain.any() else "first" if first_better.any() else "second"
        columns = {"first": self.first, "second": self.second, "difference": self.difference, "mcse": self.mcse}
        table = pd.DataFrame(columns, pd.Index(self.theta if self.theta.ndim == 1 else range(len(self)), name="theta"))
        table["better"] = np.select([first_better, second_better, is_noisy], ["first", "second", "undecided"], "tie")
        return Comparison(dominant, self.theta, self.theta[first_better], self.theta[second_better], table)


@dataclass(frozen=True, eq=False)
class _RulePair:
    """Two rules, with the settings for computing their risks."""

    rules: list[VectorisedRule]
    evaluator: LossEvaluator
    is_exact: bool
    rng: np.random.Generator
    n_jobs: int
    progressbar: bool

    def compute_risks(self, theta: Array, allow_nan: bool = False) -> _PairedRisks:
        if self.is_exact:
            first, second = (compute_exact_risk(rule, self.evaluator, theta, allow_nan) for rule in self.rules)
            difference = np.subtract(first, second, out=np.zeros(len(theta)), where=first != second)
            mcse = np.zeros(len(theta))
        else:
            simulation = Simulation(self.rules, self.evaluator)
            estimates = simulation.estimate_risks(theta, self.rng, self.n_jobs, self.progressbar)
            first, second, difference = np.reshape([estimate.value for estimate in estimates], (-1, 3)).T
            mcse = np.array([estimate.mcse[-1] for estimate in estimates])
        return _PairedRisks(theta, first, second, difference, mcse, self._compute_tolerance(theta))

    def _compute_tolerance(self, theta: Array) -> Array:
        """Return the relative numerical error of the risks at each of ``theta``."""
        experiment = self.evaluator.experiment
        if experiment.is_discrete:
            return np.full(len(theta), SUM_TOLERANCE)
        distance = np.abs(theta.reshape(-1, experiment.axes.size) / experiment.compute_standard_errors(theta)).max(
            axis=1
        )
        tolerance = INTERPOLATION_TOLERANCE if any(rule.is_costly for rule in self.rules) else QUADRATURE_TOLERANCE
        return tolerance + TOLERANCE_PER_STANDARD_ERROR * distance

    def _extend_risks(self, risks: _PairedRisks, theta: Array) -> _PairedRisks:
        """Return ``risks`` joined with those at ``theta`` that are defined. Scalar values of theta are sorted."""
        added = self.compute_risks(select_valid_theta(self.evaluator, theta), allow_nan=True)
        joined = _PairedRisks.concatenate([risks, added[~np.isnan(added.difference)]])
        return joined[np.unique(joined.theta, return_index=True)[1]] if joined.theta.ndim == 1 else joined

    def search_exact_risks(self, risks: _PairedRisks) -> _PairedRisks:
        """Return ``risks`` extended to the breakpoints, and to the local maxima of each missing sign's difference."""

        def compute_objective(sign: int, theta: Array) -> Array:
            return self.compute_risks(theta, allow_nan=True).compute_relative_difference(sign)

        if len(candidates := np.setdiff1d(find_exact_candidates(self.rules, self.evaluator), risks.theta)):
            risks = self._extend_risks(risks, candidates)
        for sign in risks.missing_signs:
            values = risks.compute_relative_difference(sign)
            maxima, _ = find_highest_maxima(partial(compute_objective, sign), risks.theta, values, MAX_REFINED_MAXIMA)
            risks = self._extend_risks(risks, maxima)
        return risks

    def search_simulated_risks(self, risks: _PairedRisks) -> _PairedRisks:
        """Return ``risks`` extended to the rules' thresholds, and to a random search's optimum per missing sign."""
        experiment = self.evaluator.experiment
        centres = find_simulated_candidates(self.rules, self.evaluator, self.rng)
        grid = thin_values(experiment.build_comparison_grid(centres, fine=experiment.is_discrete), MAX_INITIAL_POINTS)
        starts = select_valid_theta(self.evaluator, np.concatenate([centres, grid]))
        if not len(starts):
            return risks
        simulation = Simulation(self.rules, self.evaluator)
        optima = [maximise_risk_difference(simulation, starts, sign, self.rng) for sign in risks.missing_signs]
        return self._extend_risks(risks, np.concatenate([centres, *optima]))
