"""Public samplers, for `validate_sampler`. Each has its library's defaults, except as written here."""

from functools import cache

import numpy as np
import pymc as pm
import xarray as xr

import bayesrule as br

CHAIN_COUNT, WARMUP_STEPS = 4, 1000


@cache
def get_pymc_model(target):
    return target.to_pymc()


@cache
def compile_target(target):
    import nutpie

    return nutpie.compile_pymc_model(get_pymc_model(target))


def sample_nutpie(target, draws, seed):
    import nutpie

    options = {"chains": CHAIN_COUNT, "cores": 1, "progress_bar": False, "save_warmup": False}
    return nutpie.sample(compile_target(target), draws=draws, seed=seed, **options)


def make_pymc_sampler(build_step_options):
    def sample_target(target, draws, seed):
        with get_pymc_model(target):
            options = {"chains": CHAIN_COUNT, "cores": 1, "quiet": True, "compute_convergence_checks": False}
            return pm.sample(draws, random_seed=seed, **build_step_options(), **options)

    return sample_target


def sample_smc(target, draws, seed):
    options = {"chains": CHAIN_COUNT, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
    return pm.sample_smc(draws, model=get_pymc_model(target), random_seed=seed, **options)


def sample_advi(target, draws, seed):
    return pm.fit(model=get_pymc_model(target), random_seed=seed, progressbar=False).sample(draws, random_seed=seed)


def sample_initial_points(target, seed, count=CHAIN_COUNT):
    return np.array([target.initial_point([seed, chain]) for chain in range(count)])


def build_trace(target, points, steps):
    """Return a trace that records the number of density evaluations, which the target cannot count under JAX."""
    named = target.space.compute_variables(np.asarray(points))
    posterior = {
        name: (("chain", "draw", *(f"{name}_dim_{axis}" for axis in range(values.ndim - 2))), values)
        for name, values in named.items()
    }
    statistics = {"n_steps": (("chain", "draw"), np.broadcast_to(steps, points.shape[:2]))}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(posterior), "sample_stats": xr.Dataset(statistics)})


def sample_numpyro(target, draws, seed):
    import jax
    from numpyro.infer import MCMC, NUTS

    logp = target.jax_logp
    kernel = NUTS(potential_fn=lambda x: -logp(x))
    run = MCMC(
        kernel,
        num_warmup=WARMUP_STEPS,
        num_samples=draws,
        num_chains=CHAIN_COUNT,
        chain_method="vectorized",
        progress_bar=False,
    )
    run.run(jax.random.key(seed), init_params=sample_initial_points(target, seed), extra_fields=("num_steps",))
    return build_trace(target, run.get_samples(True), run.get_extra_fields(True)["num_steps"])


def run_chains(run_chain, target, seed):
    import jax

    keys = jax.random.split(jax.random.key(seed), CHAIN_COUNT)
    return build_trace(
        target, *jax.lax.map(lambda arguments: run_chain(*arguments), (keys, sample_initial_points(target, seed)))
    )


def sample_blackjax_nuts(target, draws, seed):
    logp = target.jax_logp

    import blackjax
    import jax

    def run_chain(key, start):
        warm_up, run = jax.random.split(key)
        (state, settings), _ = blackjax.window_adaptation(blackjax.nuts, logp).run(warm_up, start, WARMUP_STEPS)
        extract_draw = lambda state, info: (state.position, info.num_integration_steps)  # noqa: E731
        return blackjax.util.run_inference_algorithm(
            run, blackjax.nuts(logp, **settings), draws, state, transform=extract_draw
        )[1]

    return run_chains(run_chain, target, seed)


def sample_blackjax_mclmc(target, draws, seed):
    logp = target.jax_logp

    import blackjax
    import jax

    def run_chain(key, start):
        first, tuning, run = jax.random.split(key, 3)
        state, kernel = blackjax.mclmc.init(start, logp, first), blackjax.mclmc.build_kernel()
        state, settings, _ = blackjax.mclmc_find_L_and_step_size(kernel, draws, state, tuning, logp)
        sampler = blackjax.mclmc(logp, settings.L, settings.step_size, inverse_mass_matrix=settings.inverse_mass_matrix)
        extract_draw = lambda state, info: (state.position, 2)  # noqa: E731  # McLachlan's integrator takes two gradients
        return blackjax.util.run_inference_algorithm(run, sampler, draws, state, transform=extract_draw)[1]

    return run_chains(run_chain, target, seed)


def sample_emcee(target, draws, seed):
    import emcee

    walkers = max(8, 2 * target.dim + 2)
    sampler = emcee.EnsembleSampler(walkers, target.dim, target.logp, vectorize=True)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(sample_initial_points(target, seed, walkers), draws + WARMUP_STEPS)
    return sampler.get_chain(discard=WARMUP_STEPS).swapaxes(0, 1)


def sample_dynesty(target, draws, seed):
    """Run nested sampling with a Cauchy prior about the initial points, and the target over it as the likelihood."""
    import dynesty

    initial_points = sample_initial_points(target, seed, 50)
    centre, scale = np.median(initial_points, axis=0), initial_points.std(axis=0)

    def from_cube(u):
        return centre + scale * np.tan(np.pi * (u - 0.5))

    def compute_log_likelihood(x):
        return target.logp(x) + np.log1p(((x - centre) / scale) ** 2).sum()

    sampler = dynesty.NestedSampler(
        compute_log_likelihood, from_cube, target.dim, draws // 8, rstate=np.random.default_rng(seed)
    )
    sampler.run_nested(print_progress=False)
    return br.weighted(sampler.results.samples, sampler.results.logwt)


SAMPLERS = {
    "nutpie": sample_nutpie,
    "PyMC NUTS": make_pymc_sampler(lambda: {"nuts_sampler": "pymc"}),
    "PyMC SMC": sample_smc,
    "PyMC DEMetropolisZ": make_pymc_sampler(lambda: {"step": pm.DEMetropolisZ()}),
    "PyMC ADVI": sample_advi,
    "NumPyro NUTS": sample_numpyro,
    "BlackJAX NUTS": sample_blackjax_nuts,
    "BlackJAX MCLMC": sample_blackjax_mclmc,
    "emcee": sample_emcee,
    "dynesty": sample_dynesty,
}
