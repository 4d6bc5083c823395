"""Verdicts of `validate_sampler` on public samplers, on the standard and the hard suite.

Each sampler gets at most `--timeout` seconds on each target, for all its runs, compiling and checks. The rows are
stored in scoreboard.csv, from which the table is printed and the manual's figure is drawn. With no sampler named, all
are run. `--table` runs none.
"""

import argparse
import logging
import multiprocessing
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

import bayesrule as br
from bayesrule.models.hard_models import HARD_MODELS
from benchmarks.samplers import SAMPLERS
from benchmarks.tables import print_header, print_row

RESULTS_PATH = Path(__file__).with_name("scoreboard.csv")
FIGURE_PATH = Path(__file__).parents[2] / "docs" / "scoreboard.png"
STANDARD, HARD = [target.name for target in br.standard_targets()], list(HARD_MODELS)
PACKAGES = ("pymc", "nutpie", "numpyro", "blackjax", "jax", "emcee", "dynesty")
# A failure is confirmed if a sample mean, sd or tail fraction is this many standard errors from the exact one.
CONFIRMING_Z_SCORE, TAIL_PROBABILITY = 4, 0.025


def describe_moment_error(returned, target):
    """Describe the moment with the largest error, in ArviZ's standard errors, if that confirms a failure."""
    import arviz as az

    draws, exact = returned, target.model.summary()
    if hasattr(returned, "log_weights"):
        weights = np.exp(returned.log_weights - returned.log_weights.max())
        count = int(weights.sum() ** 2 / (weights @ weights) / 2)  # few enough to be nearly independent
        draws = np.random.default_rng(0).choice(returned.draws, (1, count), p=weights / weights.sum())
    named = target.space.compute_variables(draws) if isinstance(draws, np.ndarray) else draws["posterior"]
    discrepancies = []
    for variable in target.model.var_names:
        values, rows = np.asarray(named[variable]), exact[exact.index.str.fullmatch(rf"{variable}(\[.*)?")]
        elements = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
        for (name, row), x in zip(rows[np.isfinite(rows["sd"])].iterrows(), elements, strict=False):
            shift, ratio = (x.mean() - row["mean"]) / row["sd"], x.std() / row["sd"]
            mean_mcse, sd_mcse = (float(az.mcse(x, method=method)) / row["sd"] for method in ("mean", "sd"))
            discrepancies.append((abs(shift) / mean_mcse, f"mean of {name} is off by {shift:.2g} sd"))
            discrepancies.append((abs(ratio - 1) / sd_mcse, f"sd of {name} is {ratio:.2f} of the truth"))
            for side, is_beyond in (("below", x < row["lower"]), ("above", x > row["upper"])):
                fraction, min_error = is_beyond.mean(), np.sqrt(TAIL_PROBABILITY / az.ess(x, method="mean"))
                error = max(float(az.mcse(is_beyond * 1.0, method="mean")), float(min_error))
                discrepancies.append(
                    (abs(fraction - TAIL_PROBABILITY) / error, f"{fraction:.1%} of {name} is {side} its 95% interval")
                )
    errors, text = max(discrepancies)
    return f"{text} ({errors:.0f} errors)" if errors > CONFIRMING_Z_SCORE else ""


def run_targets(sampler_name, target_names, pipe):
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for name in target_names:
        last_run = {}

        def sample_target(target, draws, seed, last_run=last_run):
            if not last_run:
                pipe.send("started")
            last_run.update(target=target, returned=None)
            last_run["returned"] = SAMPLERS[sampler_name](target, draws, seed)
            return last_run["returned"]

        row = br.validate_sampler(sample_target, name, 1e-7, random_seed=0, progressbar=False).table.iloc[0].to_dict()
        pipe.send(row)
        pipe.send(describe_moment_error(last_run["returned"], last_run["target"]) if row["verdict"] == "fail" else "")


def run_sampler(sampler, timeout):
    """Run the targets in turn in a child process. On a timeout it is killed, and a new one takes the remainder."""
    rows, remaining, context = [], STANDARD + HARD, multiprocessing.get_context("spawn")
    while remaining:
        parent_pipe, child_pipe = context.Pipe()
        process = context.Process(target=run_targets, args=(sampler, remaining, child_pipe))
        process.start()
        child_pipe.close()
        while remaining and parent_pipe.recv():
            is_timed_out = not parent_pipe.poll(timeout)
            row = (
                {"verdict": "cap", "seconds": timeout}
                if is_timed_out
                else parent_pipe.recv() | {"moments": parent_pipe.recv()}
            )
            rows.append({"sampler": sampler, "target": remaining.pop(0), **row})
            if is_timed_out:
                break
        process.kill()
    return pd.DataFrame(rows)


def print_verdicts(rows):
    is_unconfirmed = (rows["verdict"] == "fail") & rows["moments"].isna()
    rows = rows.assign(verdict=rows["verdict"].mask(is_unconfirmed, "unconfirmed"))
    outcomes = ["pass", "fail", "unconfirmed", "inconclusive", "error", "cap"]
    print_header("Sampler", "Standard suite", *HARD, "ESS per evaluation")
    for sampler, sampler_rows in rows.groupby("sampler", sort=False):
        sampler_rows = sampler_rows.set_index("target")
        counts = sampler_rows["verdict"][STANDARD].value_counts()
        standard = ", ".join(f"{counts[outcome]} {outcome}" for outcome in outcomes if outcome in counts)
        efficiency = sampler_rows["ess_per_call"][STANDARD].median()
        print_row(
            sampler, standard, *sampler_rows["verdict"][HARD], "" if np.isnan(efficiency) else f"{efficiency:.2g}"
        )
    print("\n" + ", ".join(f"{package} {version(package)}" for package in PACKAGES))


def save_figure(rows):
    by_sampler = rows.replace({"cap": "out of time"}).set_index("target").groupby("sampler", sort=False)
    br.plot_scoreboard(dict(iter(by_sampler))).figure.savefig(FIGURE_PATH, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("samplers", nargs="*", choices=list(SAMPLERS), metavar="sampler")
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--table", action="store_true")
    arguments = parser.parse_args()
    for name in [] if arguments.table else arguments.samplers or SAMPLERS:
        new = run_sampler(name, arguments.timeout)
        results = dict(iter(pd.read_csv(RESULTS_PATH).groupby("sampler"))) if RESULTS_PATH.exists() else {}
        results[name] = new
        pd.concat(results[key] for key in SAMPLERS if key in results).to_csv(
            RESULTS_PATH, index=False, float_format="%.3g"
        )
    print_verdicts(pd.read_csv(RESULTS_PATH))
    save_figure(pd.read_csv(RESULTS_PATH))
