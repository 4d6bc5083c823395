"""A user's script with no main guard. A child process that imports it runs it again."""

import numpy as np

import bayesrule as br


def draw_exact_trace(target, draws, seed):
    return target.model.sample(draws, sampler="exact", random_seed=seed)


print("started", flush=True)
model = br.BetaBinomialModel(3, 10)
for sampler in ("nutpie", "pymc", "numpyro", "blackjax"):
    trace = model.sample(20, chains=2, tune=50, sampler=sampler, random_seed=1)
    assert np.isfinite(trace["posterior"]["theta"]).sum() == 40, sampler
result = br.validate_sampler(draw_exact_trace, [model, br.GammaPoissonModel([3, 5])], n_jobs=2, random_seed=1)
assert result.verdict == "pass"
