"""Speed of `check` against `az.summary`, and of the validation suites."""

import arviz as az
import numpy as np
import pandas as pd

import bayesrule as br
from benchmarks.timing import print_timing_header, time_call
from benchmarks.workloads import simulate_regression

# az.summary takes linear time in the number of groups, and is given only this many.
PEER_GROUP_COUNT = 200


def time_small_models(rng):
    models = {
        "1 rate": br.BetaBinomialModel(7, 50),
        "10 coefficients": br.LinearModel(*simulate_regression(rng, 1000, 10)),
        "100 coefficients": br.LinearModel(*simulate_regression(rng, 1000, 100)),
    }
    for description, model in models.items():
        draws = model.exact_draws()
        trace = az.from_dict({"posterior": {name: draws[name].values for name in model.var_names}})
        time_call(
            f"`check`, {description}",
            lambda trace=trace, model=model: br.check(trace, model),
            "`az.summary`",
            lambda trace=trace: az.summary(trace),
            "2×",
        )
    columns = [f"beta.{index + 1}" for index in range(100)]
    frame = pd.DataFrame(draws["beta"].values.reshape(4000, -1), columns=columns)
    frame = frame.copy().assign(sigma=draws["sigma"].values.ravel())
    time_call("`check`, Stan frame, 100 coefficients", lambda: br.check(frame, model))


def time_many_groups(rng):
    for group_count in (1000, 10_000):
        model = br.BetaBinomialModel(rng.binomial(50, 0.3, group_count), 50)
        draws = {"theta": model.posterior.rvs((4, 1000)).values}
        peer_trace = az.from_dict({"posterior": {"theta": draws["theta"][..., :PEER_GROUP_COUNT]}})
        time_call(
            f"`check`, {group_count:,} groups",
            lambda draws=draws, model=model: br.check(draws, model),
            "`az.summary`",
            lambda trace=peer_trace: az.summary(trace),
            "linear; 2 GB",
            PEER_GROUP_COUNT / group_count,
        )


def take_metropolis_step(target, position, rng):
    proposal = position + 2 * rng.normal(size=1)
    return proposal if np.log(rng.random()) < target.logp(proposal) - target.logp(position) else position


def time_suites():
    time_call(
        "`validate_sampler`, standard suite, exact draws",
        lambda: br.validate_sampler(lambda target, draws, seed: target.model.exact_draws(draws), progressbar=False),
    )
    time_call(
        "`validate_kernel`, one target, Metropolis",
        lambda: br.validate_kernel(take_metropolis_step, br.standard_targets()[:1], random_seed=0, progressbar=False),
    )


def main():
    print_timing_header()
    rng = np.random.default_rng(0)
    time_small_models(rng)
    time_many_groups(rng)
    time_suites()
