"""Run a sampler or a transition kernel on a suite of targets, with a three-stage sequential test on each."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._logging import logger
from bayesrule._parallel import run_jobs
from bayesrule._types import Array, Numbers, Seed
from bayesrule.checking.check import read_margin
from bayesrule.checking.result import CheckResult, Verdict
from bayesrule.checking.suite.targets import Target, build_named_target, standard_targets
from bayesrule.checking.suite.trials import Run, Stage, Trial, run_kernel, run_sampler
from bayesrule.inputs.arrays import read_probability
from bayesrule.inputs.draws import DrawsLike
from bayesrule.numerics.tracing.callbacks import validate_callable
from bayesrule.recognition.entry import Model, to_conjugate_model

# A stage is final only if its p-value is above its level here.
RERUN_LEVELS = (0.05, 0.01, 0.001)
# The first stage must also reach this resolution, beyond any margin.
FIRST_STAGE_RESOLUTION = 0.08
# A sampler may add a chain's index to its seed, and the sum must fit in 32 bits.
MAX_SEED = 2**31 - 2**10
COLUMNS = ("verdict", "p_value", "resolution", "worst_error", "least_ess", "draws", "seconds", "ess_per_call", "note")

type TargetLike = Model | Target | str
type Targets = TargetLike | Sequence[TargetLike] | Mapping[str, TargetLike]


@dataclass(frozen=True, repr=False, eq=False)
class ValidationResult(Verdict):
    """The result of a sampler on a suite. It is true only on a pass.

    Attributes
    ----------
    verdict : {"pass", "fail", "error", "inconclusive"}
        "fail" if any target failed, else "error" if the sampler raised on any, and "pass" if all passed.
    table : DataFrame
        One row for each target's last run: the largest observed error, in the units of ``resolution``; the smallest
        effective sample size of any element; the draws per chain; the sampler's run time in seconds; and that
        effective sample size per call of the density.
    checks : dict of CheckResult
        The last check of each target.
    tracebacks : dict of str
        For each target on which the sampler raised.
    """

    verdict: str
    table: pd.DataFrame
    checks: Mapping[str, CheckResult]
    tracebacks: Mapping[str, str] = field(default_factory=dict)

    def _build_view(self) -> tuple[list[str], pd.DataFrame]:
        notes = [f"- {name}: {note}" for name, note in self.table["note"].items() if note]
        first_traceback = [line for text in list(self.tracebacks.values())[:1] for line in text.splitlines()]
        return [f"validation: {self.verdict}", *notes, *first_traceback], self.table.drop(columns="note")


@dataclass(frozen=True, eq=False)
class _TargetResult:
    """The verdict on one target. It has a ``run`` or a ``traceback``."""

    verdict: str
    note: str
    run: Run | None = None
    traceback: str = ""

    def to_row(self) -> dict[str, Any]:
        if self.run is None:
            return {"verdict": self.verdict, "draws": 0, "note": self.note}
        result = self.run.result
        min_ess = result.table["ess"].min()
        return {
            "verdict": self.verdict,
            "p_value": result.p_value,
            "resolution": result.resolution,
            "worst_error": result.worst_error,
            "least_ess": min_ess,
            "draws": result.shape[1],
            "seconds": self.run.seconds,
            "ess_per_call": min_ess / self.run.call_count,
            "note": self.note,
        }


def validate_sampler(
    sampler: Callable[[Target, int, int], DrawsLike],
    targets: Targets | None = None,
    false_alarm: float = 1e-6,
    n_jobs: int = 1,
    random_seed: Seed = None,
    progressbar: bool = True,
    margin: float = 0.0,
) -> ValidationResult:
    """Test a complete sampler. A target with a small p-value is run again, with fresh seeds and more draws.

    Parameters
    ----------
    sampler : callable
        ``sampler(target, draws, seed)`` warms up and returns about ``draws`` draws in each of a few chains:
        named draws, or an array ``(chain, draw, target.dim)`` on the unconstrained scale. Either may be ``weighted``.
    targets : list or dict of models, Targets or names, optional
        By default, ``standard_targets()``. A name is that of a standard or a hard target.
    false_alarm : float
        The probability that a correct sampler fails the whole suite.
    n_jobs : int
        Workers, through joblib. The result does not depend on it.
    random_seed : int or Generator, optional
        Fixes the seeds that the sampler is given.
    progressbar : bool
        Whether to show progress.
    margin : float
        Errors up to this size do not fail, as in ``check``.

    Returns
    -------
    ValidationResult
    """
    validate_callable("sampler", sampler)
    trial = partial(run_sampler, sampler, read_margin(margin))
    return _run_suite(trial, targets, false_alarm, margin, n_jobs, random_seed, progressbar)


def validate_kernel(
    step: Callable[[Target, Array, np.random.Generator], Numbers],
    targets: Targets | None = None,
    false_alarm: float = 1e-6,
    n_jobs: int = 1,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> ValidationResult:
    """Test that a transition moves, and that it leaves the posterior unchanged. It needs no warm-up.

    Parameters
    ----------
    step : callable
        ``step(target, x, rng)`` returns the next unconstrained point.
    targets, false_alarm, n_jobs, random_seed, progressbar
        As for ``validate_sampler``.

    Returns
    -------
    ValidationResult

    Examples
    --------
    >>> def metropolis(target, x, rng):
    ...     new = x + 2 * rng.normal(size=target.dim)
    ...     return new if np.log(rng.random()) < target.logp(new) - target.logp(x) else x
    >>> br.validate_kernel(metropolis, [br.BetaBinomialModel(2, 10)], random_seed=1).verdict
    'pass'
    """
    validate_callable("step", step)
    trial = partial(run_kernel, step)
    return _run_suite(trial, targets, false_alarm, 0.0, n_jobs, random_seed, progressbar)


def _read_targets(targets: Any) -> list[Target]:
    """Return the ``targets`` argument as a list of targets with distinct names."""
    if targets is None:
        return standard_targets()
    if isinstance(targets, Mapping):
        suite = [Target(str(name), _read_target(target, str(name)).model) for name, target in targets.items()]
    else:
        sequence = targets if isinstance(targets, list | tuple) else [targets]
        suite = [_read_target(target, f"target {index}") for index, target in enumerate(sequence)]
    names = pd.Index([target.name for target in suite])
    if names.empty:
        raise ValueError("targets is empty. Omit it to use the standard suite.")
    if names.has_duplicates:
        raise ValueError(f"targets has {names[names.duplicated()][0]!r} twice. Pass a dict, with a name for each.")
    for target in suite:
        target.initial_point(0)  # an improper posterior is the caller's error, not the sampler's
    return suite


def _read_target(target: Any, default_name: str) -> Target:
    if isinstance(target, str):
        return build_named_target(target)
    return target if isinstance(target, Target) else Target(default_name, to_conjugate_model(target))


def _run_suite(
    trial: Trial, targets: Any, false_alarm: float, margin: float, n_jobs: int, random_seed: Seed, progressbar: bool
) -> ValidationResult:
    suite = _read_targets(targets)
    # A Bonferroni correction over the targets, and over the two later stages, which alone can fail a target.
    level = read_probability("false_alarm", false_alarm) / (2 * len(suite))
    seeds = np.random.default_rng(random_seed).integers(MAX_SEED, size=(len(suite), len(RERUN_LEVELS))).tolist()
    jobs = [(trial, target, stage_seeds, level, margin) for target, stage_seeds in zip(suite, seeds, strict=True)]
    names = pd.Index([target.name for target in suite], name="target")
    results = dict(zip(names, run_jobs(_run_stages, jobs, n_jobs, "targets", progressbar), strict=True))
    verdicts = {result.verdict for result in results.values()}
    return ValidationResult(
        next(verdict for verdict in ("fail", "error", "inconclusive", "pass") if verdict in verdicts),
        pd.DataFrame([result.to_row() for result in results.values()], names, list(COLUMNS)),
        checks={name: result.run.result for name, result in results.items() if result.run},
        tracebacks={name: result.traceback for name, result in results.items() if result.traceback},
    )


def _run_stages(trial: Trial, target: Target, seeds: list[int], level: float, margin: float) -> _TargetResult:
    """Return the verdict on ``target``, from up to one stage for each of ``seeds``.

    The target fails if a stage after the first has copied chains, or a p-value of at most ``level``.
    """
    result = None
    for index, (seed, rerun_level) in enumerate(zip(seeds, RERUN_LEVELS, strict=True)):
        try:
            run = trial(target, Stage(index, seed, max(rerun_level, level), result))
        except Exception as error:  # the sampler is the user's code, and the other targets must still run
            return _TargetResult("error", f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
        result = run.result
        note = " ".join(result.findings[:1])
        logger.debug("%s, stage %d: %s, p = %.2g", target.name, index + 1, result.verdict, result.p_value)
        if index > 0 and (result.p_value <= level or result.copied):
            return _TargetResult("fail", note, run)
        is_precise = result.resolution <= FIRST_STAGE_RESOLUTION + min(margin, result.worst_error)
        if result.verdict != "fail" and (index > 0 or (result and is_precise)):
            return _TargetResult(result.verdict, note, run)
    return _TargetResult("inconclusive", f"Suspicious, but not proved: {note}", run)
