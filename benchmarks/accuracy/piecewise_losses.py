"""Bayes estimates under random piecewise losses, against brute force."""

import argparse

import numpy as np

from reference_models.piecewise_losses import compare_with_brute_force

# The regret of an action at the documented 1e-4 sd from a smooth minimum.
TOLERANCE = 1e-7


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    results = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.runs):
        results.append(compare_with_brute_force(seed))
        if not max(results[-1]) <= TOLERANCE:
            print(f"seed {seed}: regret and error {results[-1]}", flush=True)
    regrets, errors = np.transpose(results)
    agreement_count = (np.maximum(regrets, errors) <= TOLERANCE).sum()
    print(f"{agreement_count} of {arguments.runs} agree.")
    print(f"Maximum regret {regrets.max():.1e}; maximum error of the expected loss {errors.max():.1e}.")
