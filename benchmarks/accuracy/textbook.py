"""`from_pymc` on 30 textbook models, against long NUTS runs.

The last column is the largest difference from textbook_nuts.csv in Monte Carlo standard errors (MCSEs). It is the
largest of up to 120 comparisons for one model, and nearly 900 in all, so 3 or 4 is to be expected.

`--sample` makes that file, or replaces the rows of the models named. Each model that is supported gets four
seeded nutpie chains of 10,000 draws (or `--draws`), after 1,500 tuning steps with a target acceptance of 0.95 (or
`--target-accept`). A row holds the mean, sd, and 2.5% and 97.5% quantiles of one element of a free variable, each with
ArviZ's MCSE, for up to 12 evenly spaced elements. It also holds the run's settings, its divergences, and the least
bulk ESS over all elements of all free variables.

`local_level` mixes slowly where its step is small, and needs `--draws 75000`. Its lower quantile of `step` is
the least trustworthy value. The sds of `limit` and `gap` in `growth_curve` are infinite, which NUTS does not show.
"""

import argparse
import time

import arviz as az
import numpy as np
import pandas as pd

import bayesrule as br
from benchmarks.tables import print_header, print_row
from reference_models.textbook import MODELS, NUTS_REFERENCE_PATH, NUTS_STATISTICS, SUPPORTED

MAX_ELEMENTS = 12


def select_elements(variable):
    """Yield the name and the (chain, draw) array of up to MAX_ELEMENTS evenly spaced elements."""
    variable = variable.transpose("chain", "draw", ...)
    indices = list(np.ndindex(variable.shape[2:]))
    for i in np.linspace(0, len(indices) - 1, min(len(indices), MAX_ELEMENTS)).round().astype(int):
        labels = ", ".join(str(variable[dim].values[j]) for dim, j in zip(variable.dims[2:], indices[i], strict=True))
        yield f"{variable.name}[{labels}]" if labels else variable.name, variable.values[:, :, *indices[i]]


def estimate_statistics(draws):
    estimates = {
        "mean": (draws.mean(), az.mcse(draws, method="mean")),
        "sd": (draws.std(ddof=1), az.mcse(draws, method="sd")),
        "lower": (np.quantile(draws, 0.025), az.mcse(draws, method="quantile", prob=0.025)),
        "upper": (np.quantile(draws, 0.975), az.mcse(draws, method="quantile", prob=0.975)),
    }
    cells = {}
    for statistic, (value, mcse) in estimates.items():
        cells |= {statistic: f"{value:.7g}", f"{statistic}_mcse": f"{float(mcse):.3g}"}
    return cells


def run_nuts(name, draws, target_accept):
    import nutpie

    model = MODELS[name]()
    free_names = [variable.name for variable in model.free_RVs]
    compiled = nutpie.compile_pymc_model(model, var_names=free_names)
    options = {"chains": 4, "cores": 1, "seed": 1, "progress_bar": False, "save_warmup": False}
    trace = nutpie.sample(compiled, draws=draws, tune=1500, target_accept=target_accept, **options)
    posterior = trace.posterior.to_dataset()[free_names]
    run = {
        "draws": draws,
        "target_accept": target_accept,
        "divergences": int(trace.sample_stats["diverging"].sum()),
        "least_ess": int(min(ess.min() for ess in az.ess(posterior).values())),
    }
    print(name, run, flush=True)
    return pd.DataFrame(
        {"model": name, "element": element, **estimate_statistics(values), **run}
        for variable in posterior.values()
        for element, values in select_elements(variable)
    )


def write_references(names, draws, target_accept):
    """The file is written after each model, so an interrupted run keeps its work."""
    tables = (
        dict(iter(pd.read_csv(NUTS_REFERENCE_PATH, dtype=str).groupby("model"))) if NUTS_REFERENCE_PATH.exists() else {}
    )
    for name in names:
        if MODELS[name] in SUPPORTED:
            tables[name] = run_nuts(name, draws, target_accept)
            pd.concat(tables[key] for key in MODELS if key in tables).to_csv(NUTS_REFERENCE_PATH, index=False)


def describe_max_difference(summary, reference):
    if reference.empty:
        return "no reference"
    missing = reference.index.difference(summary.index)
    if len(missing):
        return f"the summary lacks {missing[0]}"
    mcses = reference[[f"{statistic}_mcse" for statistic in NUTS_STATISTICS]].to_numpy()
    z_scores = (
        np.abs(summary.loc[reference.index, NUTS_STATISTICS].to_numpy() - reference[NUTS_STATISTICS].to_numpy()) / mcses
    )
    row, column = np.unravel_index(z_scores.argmax(), z_scores.shape)
    return f"{z_scores[row, column]:.1f} ({NUTS_STATISTICS[column]} of {reference.index[row]})"


def compare_with_references(names):
    references = pd.read_csv(NUTS_REFERENCE_PATH, index_col="element")
    print_header("Model", "Expected", "Outcome", "Seconds", "Integrated", "Integration error", "From NUTS, in MCSEs")
    solved_count = 0
    for name in names:
        pymc_model = MODELS[name]()
        expected = "solved" if MODELS[name] in SUPPORTED else "unsupported"
        start = time.perf_counter()
        try:
            model = br.from_pymc(pymc_model)
            summary = model.summary()
        except br.NotConjugateError as error:
            reason = " ".join(str(error).split())
            outcome = f"unsupported: {reason[:90]}{'…' * (len(reason) > 90)}"
            print_row(name, expected, outcome, f"{time.perf_counter() - start:.2f}", "", "", "")
            continue
        seconds = f"{time.perf_counter() - start:.2f}"
        solved_count += 1
        difference = describe_max_difference(summary, references[references["model"] == name])
        integrated = ", ".join(model.integrated)
        print_row(name, expected, "solved", seconds, integrated, f"{model.integration_error:.1g}", difference)
    print(f"\nSolved: {solved_count} of {len(names)}. Expected: {sum(MODELS[name] in SUPPORTED for name in names)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=list(MODELS), metavar="name", help="models to run; all by default")
    parser.add_argument("--sample", action="store_true", help="run NUTS and store the references")
    parser.add_argument("--draws", type=int, default=10_000, help="draws in each of the four chains")
    parser.add_argument("--target-accept", type=float, default=0.95)
    arguments = parser.parse_args()
    if arguments.sample:
        write_references(arguments.names or list(MODELS), arguments.draws, arguments.target_accept)
    else:
        compare_with_references(arguments.names or list(MODELS))
