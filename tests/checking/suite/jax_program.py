"""Run by test_targets.py: the JAX density equals the NumPy one, and BlackJAX's MCLMC passes with a margin."""

import blackjax
import jax
import numpy as np

import bayesrule as br


def sample_mclmc(target, draws, seed):
    start, run = jax.random.split(jax.random.key(seed))
    sampler = blackjax.mclmc(target.jax_logp, L=7.0, step_size=2.0)
    state = sampler.init(target.initial_point(seed), start)
    _, (states, _) = blackjax.util.run_inference_algorithm(run, sampler, 4 * draws, initial_state=state)
    return np.asarray(states.position)[None, 1000:]


if __name__ == "__main__":
    for target in [*br.standard_targets(), *br.hard_targets()]:
        x = target.initial_point(0)
        # One compilation of the whole density is faster than one for each operation.
        density = jax.jit(target.jax_logp)
        value, gradient = jax.jit(jax.value_and_grad(density))(x) if target.dim < 3 else (density(x), None)
        assert value.dtype == np.float64
        np.testing.assert_allclose(value, target.space.logp(x), rtol=1e-8)
        if gradient is not None:
            np.testing.assert_allclose(gradient, target.space.compute_gradient(x), rtol=1e-5)
    br.validate_sampler(sample_mclmc, ["50 dimensions"], random_seed=0, margin=0.05).assert_passed()
