"""Speed of numerically integrated models, against `pm.sample` on the same model."""

import time

import arviz as az
import numpy as np

import bayesrule as br
from benchmarks.timing import measure_seconds, print_timing, print_timing_header, time_call
from benchmarks.workloads import compute_min_ess, sample_nuts, simulate_radon_model
from reference_models.published import REFERENCES, build_radon_model

# The minimum ESS of one NUTS run varies by a factor of two, so several runs are averaged.
NUTS_RUN_COUNT = 3


def time_summary(name, model):
    sample_nuts(model)  # warm-up
    seconds = measure_seconds(lambda: br.from_pymc(model).summary(), time_budget=3)
    peer_seconds = measure_seconds(lambda: az.summary(sample_nuts(model)), time_budget=3)
    speedup = peer_seconds / seconds
    print_timing(f"`summary`, {name}", seconds, "`pm.sample` and `az.summary`", peer_seconds, speedup, "3×")


def time_exact_draws(label, model, target):
    """Print a row whose speed-up is the ratio of minimum ESS per second."""

    def sample_exact():
        return br.from_pymc(model).sample(sampler="exact", random_seed=0)

    seconds = measure_seconds(sample_exact, time_budget=3)
    sample_nuts(model)  # warm-up
    peer_durations, peer_ess = [], []
    for seed in range(NUTS_RUN_COUNT):
        start = time.perf_counter()
        trace = sample_nuts(model, seed)
        peer_durations.append(time.perf_counter() - start)
        peer_ess.append(compute_min_ess(trace))
    ess_rate = compute_min_ess(sample_exact()) / seconds
    peer_ess_rate = np.mean(peer_ess) / min(peer_durations)
    print_timing(label, seconds, "`pm.sample`", min(peer_durations), ess_rate / peer_ess_rate, target)


def main():
    print_timing_header()
    for name, reference in REFERENCES.items():
        time_summary(name, reference.build_model())
    time_exact_draws("exact draws, radon intercepts, ESS per second", build_radon_model(), "20×")
    time_exact_draws("the same with slopes, 12,000 rows in 400 groups", simulate_radon_model(12_000, 400, True), "100×")
    for row_count, group_count, varying_slopes in ((10**5, 1000, False), (10**6, 10_000, False), (10**6, 10_000, True)):
        model = simulate_radon_model(row_count, group_count, varying_slopes)
        effects = "intercepts and slopes" if varying_slopes else "intercepts"
        time_call(
            f"`summary`, {effects}, {row_count:,} rows in {group_count:,} groups",
            lambda model=model: br.from_pymc(model).summary(),
            target="seconds; 2 GB",
        )
