"""Small samplers, each with a ``broken`` flag that injects a fault."""

import numpy as np
from scipy import special


def step_metropolis(target, x, rng, logp=None):
    logp, proposal = logp or target.logp, x + 1.8 * rng.normal(size=target.dim)
    return proposal if np.log(rng.random()) < logp(proposal) - logp(x) else x


def step_logit(target, x, rng, broken=False):
    """Broken: the density of the rate is used for its logit, with no Jacobian."""
    return step_metropolis(
        target, x, rng, lambda v: target.logp(v) - broken * np.sum(special.log_expit(v) + special.log_expit(-v))
    )


def step_tempered(target, x, rng, broken=False):
    return step_metropolis(target, x, rng, lambda v: target.logp(v) * (0.8 if broken else 1))


def step_mala(target, x, rng, broken=False, step_size=0.8):
    logp, gradient = target.logp_and_grad(x)
    proposal = x + step_size**2 / 2 * gradient + step_size * (noise := rng.normal(size=target.dim))
    new_logp, new_gradient = target.logp_and_grad(proposal)
    reverse_noise = (x - proposal - step_size**2 / 2 * new_gradient) / step_size
    correction = 0 if broken else (noise @ noise - reverse_noise @ reverse_noise) / 2
    return proposal if np.log(rng.random()) < new_logp - logp + correction else x


def step_hmc(target, x, rng, broken=False, step_size=0.7):
    start, proposal = rng.normal(size=target.dim), x
    (logp, gradient), momentum = target.logp_and_grad(x), start
    for _ in range(2):
        half = momentum + step_size / 2 * gradient
        proposal = proposal + step_size * half
        new_logp, gradient = target.logp_and_grad(proposal)
        momentum = half + step_size / 2 * gradient
    return (
        proposal if broken or np.log(rng.random()) < new_logp - logp + (start @ start - momentum @ momentum) / 2 else x
    )


def step_slice(target, x, rng, broken=False, width=4.0):
    """Broken: the first bracket has a fixed offset from the point, not a random one."""
    level, low = target.logp(x) - rng.exponential(), x - width * (0.3 if broken else rng.random())
    high = low + width
    while target.logp(proposal := rng.uniform(low, high)) < level:
        low, high = (proposal, high) if proposal < x else (low, proposal)
    return proposal


def build_sampler(step, chains=2, reuse_seed=False, **options):
    def run_chains(target, draws, seed):
        points = np.empty((chains, draws + 100, target.dim))
        for chain in range(chains):
            rng, x = np.random.default_rng([seed, 0 if reuse_seed else chain]), target.initial_point(seed + chain)
            for i in range(draws + 100):
                points[chain, i] = x = step(target, x, rng, **options)
        return points[:, 100:]

    return run_chains
