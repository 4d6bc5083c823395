"""Maximum relative errors of every family against mpmath, over ordinary and extreme parameters."""

import argparse
import itertools

import numpy as np

from bayesrule.distributions.families.discrete import MAX_TABULATED_TRIALS
from bayesrule.distributions.families.tails import SADDLE_POINT_BETA_SHAPE, SADDLE_POINT_GAMMA_SHAPE
from benchmarks.tables import print_header, print_row
from reference_models.distribution_errors import MEASURES, compute_max_errors

SMALL_LEVELS = [1e-300, 1e-280, 1e-250, 1e-199, 1e-170, 1e-100, 1e-40, 1e-17, 1e-10, 2e-6, 9e-4, 0.025, 0.3]
LEVELS = np.array([*SMALL_LEVELS, 0.5 - 1e-9, 0.5, 0.7, 0.975, 1 - 1e-6, 1 - 1e-16])

SHAPES = [1e-8, 1e-3, 0.1, 0.5, 1, 2, 3.7, 10, 30, 39, 100, 200, 999, 1000, 1001, 2000, 9104, 1e4, 1e5]
BETA_SHAPES = [*SHAPES, SADDLE_POINT_BETA_SHAPE, SADDLE_POINT_BETA_SHAPE + 1, 1e7, 1e9, 1e12]
GAMMA_SHAPES = [*SHAPES, 20, 25.1, 50.1, SADDLE_POINT_GAMMA_SHAPE, SADDLE_POINT_GAMMA_SHAPE + 1, 1e6, 1e7, 1e9, 1e12]
RATE_SHAPES = [(1, 1), (0.5, 0.5), (21, 981), (1000, 9104), (1e-3, 1e-3), (1e-6, 2), (3e4, 0.6), (1e7, 1e9), (2, 1e12)]
INTEGER_RATE_SHAPES = [(1, 1), (1, 200), (3, 9), (21, 981), (1000, 2), (1000, 1000)]
CASES = {
    "Normal": [(0, 1), (3, 1e-3), (-1e9, 1), (0, 1e150)],
    "StudentT": [(nu,) for nu in [*SHAPES, 1.01, 2.5, 3, 4, 5, 6, 20, 1e7, 1e12, 1e17]],
    "Beta": list(itertools.product(BETA_SHAPES, repeat=2)),
    "LogGamma": [(alpha, *rest) for alpha in GAMMA_SHAPES for rest in [(0, 1), (2, -0.5)]],
    "GeneralizedGamma": [(alpha, *rest) for alpha in GAMMA_SHAPES for rest in [(1, 1), (3, -1), (1e6, -0.5), (2, 7)]],
    "BetaBinomial": [
        *(
            (n, *shapes)
            for n in [0, 1, 10, 200, 1000, MAX_TABULATED_TRIALS, MAX_TABULATED_TRIALS + 1]
            for shapes in RATE_SHAPES
        ),
        *((n, *shapes) for n in [1e6, 1e9, 1e12] for shapes in INTEGER_RATE_SHAPES),
    ],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", choices=list(CASES), help="all by default")
    families = parser.parse_args().families or CASES
    print_header("Family", "Distributions", *MEASURES, "Worst parameters")
    for family in families:
        results = {parameters: compute_max_errors(family, parameters, LEVELS) for parameters in CASES[family]}
        cells = [f"{max(errors[name] for errors in results.values()):.0e}" for name in MEASURES]
        worst_parameters = max(results, key=lambda parameters: max(results[parameters].values()))
        print_row(family, len(results), *cells, ", ".join(f"{value:,.10g}" for value in worst_parameters))
