"""One conformance suite for every model under every prior. The reference is PyMC's density for the textbook model."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special

import bayesrule as br
from bayesrule.mcmc import graph
from bayesrule.mcmc.interpreter import build_interpreter
from bayesrule.models.base import get_named_posterior

rng = np.random.default_rng(1)
X = np.c_[np.ones(14), rng.normal(size=14)]
y = X @ [1, 2] + rng.normal(size=14)
groups = np.array(list("ab") * 7)
sigmas = rng.uniform(0.5, 2, 14)
S = np.array([[2.0, 0.6], [0.6, 1.0]])
NIG = br.NormalInverseGamma(0.5, 2, 3, 2)
arrivals = np.array([3, 0, 5, 1, 2, 2, 0, 7, 1, 3, 4, 0, 2, 6])
BETAS = br.Mixture([br.Beta(11, 32), br.Beta(1, 1)], [0.8, 0.2])
GAMMAS = br.Mixture([br.Gamma(40, 10), br.Gamma(0.5, 0.1), br.Gamma(9, 9)], [0.5, 0.2, 0.3])
NORMALS = br.Mixture([br.Normal(0, 0.1), br.Normal(3, 2)], [0.7, 0.3])
NIGS = br.Mixture([br.NormalInverseGamma(0, 0.02, 30, 90), br.NormalInverseGamma(3, 4, 2, 2)], [0.7, 0.3])
successes = np.array([[1, 4, 0], [2, 5, 0]])


def make_binomial_builders(prior, columns):
    return lambda: br.BetaBinomialModel(successes[0, columns], 5, prior), lambda: br.BetaBinomialModel(
        successes[0, columns] * 0, 0, prior
    ).update(successes[0, columns], 5)


def make_row_builders(build, **per_row):
    """Return two functions that build one model: from all the rows at once, and by ``update`` in three chunks."""

    def select_rows(index):
        return {name: values[index] for name, values in per_row.items()}

    return lambda: build(
        **per_row
    ), lambda: build(**select_rows(slice(1))).update(**select_rows(slice(1, 6))).update(**select_rows(slice(6, None)))


def make_mean_builders(prior, sigma=None, **per_row):
    return make_row_builders(lambda **data: br.NormalMeanModel(**{"sigma": sigma} | data, prior=prior), y=y, **per_row)


def make_linear_builders(prior, sigma=None, **per_row):
    return make_row_builders(lambda **data: br.LinearModel(**{"sigma": sigma} | data, prior=prior), X=X, y=y, **per_row)


def make_poisson_builders(prior, **per_row):
    return make_row_builders(
        lambda **data: br.GammaPoissonModel(**data, prior=prior), counts=arrivals, exposure=sigmas, **per_row
    )


def make_grouped_binomial_builders(prior):
    return make_row_builders(
        lambda **data: br.BetaBinomialModel(**data, prior=prior), successes=arrivals, trials=arrivals**2, groups=groups
    )


def make_dirichlet_builders(prior, counts):
    return (
        lambda: br.DirichletMultinomialModel(counts, prior),
        lambda: br.DirichletMultinomialModel(np.zeros(np.shape(counts)), prior).update(counts),
    )


MODELS = {
    "rate": make_binomial_builders(br.Beta(2, 3), 0),
    "rates": make_binomial_builders(br.Beta([0.5, 1, 2], 0.7), slice(None)),
    "rates from rows": make_grouped_binomial_builders(br.Beta(2, 3)),
    "rate, mixture": make_binomial_builders(BETAS, 1),
    "rates, a mixture for one": make_grouped_binomial_builders({"b": br.Beta(1, 1), "a": BETAS}),
    "events, gamma": make_poisson_builders(br.Gamma(2, 1)),
    "events, flat": make_poisson_builders(br.Flat()),
    "events by group": make_poisson_builders({"b": br.Gamma(0.3, 2), "a": br.Gamma(2, 1)}, groups=groups),
    "events, mixture": make_poisson_builders(GAMMAS, groups=groups),
    "simplex": make_dirichlet_builders(br.Dirichlet(1), [7, 2, 1]),
    "simplex by group": make_dirichlet_builders(
        br.Dirichlet([0.5, 2, 1, 3]), [[7, 0, 1, 4], [0, 0, 0, 0], [20, 3, 9, 1]]
    ),
    "mean, mixture": make_mean_builders(NORMALS, 1.5),
    "means, mixture": make_mean_builders(NORMALS, 1.5, groups=groups),
    "mean, mixture of nig": make_mean_builders(NIGS),
    "means, mixture of nig": make_mean_builders(NIGS, groups=groups),
    "mean, normal": make_mean_builders(br.Normal(1, 2), 1.5),
    "mean, flat, known": make_mean_builders(br.Flat(), 1.5),
    "mean, nig": make_mean_builders(NIG),
    "mean, flat": make_mean_builders(br.Flat()),
    "means, normal": make_mean_builders(br.Normal({"b": 1, "a": 2}, 2), 1.5, groups=groups),
    "means, nig": make_mean_builders(NIG, groups=groups),
    "means, flat on sigma": make_mean_builders(br.Flat(0), groups=groups),
    "means, sigma by row": make_row_builders(br.NormalMeanModel, y=y, sigma=sigmas, groups=groups),
    "linear, normal": make_linear_builders(br.Normal([1, 0], [2, 3]), 1.5),
    "linear, mvnormal": make_linear_builders(br.MvNormal([1, 0], S), 1.5),
    "linear, sigma by row": make_row_builders(
        lambda **data: br.LinearModel(**data, prior=br.Normal(0, 1)), X=X, y=y, sigma=sigmas
    ),
    "linear, nig": make_linear_builders(NIG),
    "linear, nig matrix": make_linear_builders(br.NormalInverseGamma([1, 0], S, 3, 2)),
    "linear, flat": make_linear_builders(br.Flat()),
    "linear, flat on sigma": make_linear_builders(br.Flat(0)),
    "linear, another power": make_linear_builders(br.Flat(-2.5)),
}
every_model = pytest.mark.parametrize("name", MODELS)
# A mixture's map from normals has jumps, so it has no Jacobian. test_mixtures.py integrates those posteriors instead.
unmixed_models = pytest.mark.parametrize("name", [name for name in MODELS if "mixture" not in name])


def build_pymc_density(pm_model):
    """Return a function that gives PyMC's log density and gradient at a flat unconstrained point."""
    function = build_interpreter(pm_model.value_vars, [pm_model.logp(), pm_model.dlogp()])
    shapes = [pm_model.eval_rv_shapes()[value.name] for value in pm_model.value_vars]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1]
    return lambda x: function(
        *(segment.reshape(shape) for segment, shape in zip(np.split(x, ends), shapes, strict=True))
    )


@every_model
def test_logp_and_grad_matches_pymc(name):
    model = MODELS[name][0]()
    target, pymc_density = br.Target(name, model), build_pymc_density(model.to_pymc())
    for seed in range(4):
        x = target.initial_point(seed)
        (logp, gradient), (actual_logp, actual_gradient) = pymc_density(x), target.logp_and_grad(x)
        assert actual_logp == pytest.approx(logp, rel=1e-10)
        np.testing.assert_allclose(actual_gradient, gradient, rtol=1e-8, atol=1e-10)


@unmixed_models
def test_posterior_times_evidence_matches_pymc_logp(name):
    """The pushforward of a standard normal under ``from_normal`` must be the joint density over the evidence."""
    model = MODELS[name][0]()
    target, pymc_density, log_evidences = br.Target(name, model), build_pymc_density(model.to_pymc()), []
    for z in np.random.default_rng(0).normal(size=(4, target.dim)):
        x, steps = target.space.from_normal(z), 1e-5 * np.eye(target.dim)
        jacobian = (target.space.from_normal(z + steps) - target.space.from_normal(z - steps)) / 2e-5
        log_posterior = -0.5 * (z @ z + target.dim * np.log(2 * np.pi)) - np.linalg.slogdet(jacobian)[1]
        log_evidences.append(pymc_density(x)[0] - log_posterior)
    assert np.ptp(log_evidences) < 1e-7  # the error of the central differences
    if isinstance(model.prior, br.Flat):
        with pytest.raises(ValueError, match="improper"):
            _ = model.log_evidence
    else:
        assert model.log_evidence == pytest.approx(log_evidences[0], abs=1e-7)


@unmixed_models
def test_standardised_density_matches_pymc_up_to_constant_and_jacobian(name):
    model = MODELS[name][0]()
    named, space = get_named_posterior(model), br.Target(name, model).space
    sampler_model, pymc_density = (
        graph.build_model(named.posterior.standardised_density),
        build_pymc_density(model.to_pymc()),
    )
    sampler_density = build_interpreter(sampler_model.value_vars, [sampler_model.logp()])

    def to_simplex_coordinates(probabilities):
        logs = np.log(probabilities.reshape(named.get_axes("theta").shape))
        return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1].ravel()

    def to_point(u):
        parameters = named.posterior.from_unconstrained(named.posterior.map_standardised_to_unconstrained(u, None))
        transforms = {
            "theta": to_simplex_coordinates if "simplex" in name else special.logit,
            "sigma": np.log,
            "sigma2": np.log,
            "rate": np.log,
        }
        return np.concatenate(
            [transforms.get(name, np.asarray)(named.compute_values(name, parameters)) for name in named.free_names]
        )

    differences = [
        sampler_density(u)[0]
        - pymc_density(to_point(u))[0]
        - np.linalg.slogdet(np.atleast_2d(optimize.approx_fprime(u, to_point, 1e-7)))[1]
        for u in np.random.default_rng(0).normal(size=(5, space.dim))
    ]
    assert np.ptp(differences) < 1e-5  # the error of the forward differences


@every_model
def test_summary_matches_exact_draws(name):
    model = MODELS[name][0]()
    draws = model.exact_draws(10_000, random_seed=0)
    values = np.hstack([draws[var_name].values.reshape(40_000, -1) for var_name in model.var_names])
    table = model.summary(0.8)
    # Five standard errors of a mean and of a proportion.
    assert (np.abs(values.mean(axis=0) - table["mean"]) < 5 * table["sd"] / 200).all()
    np.testing.assert_allclose((values < table["lower"].to_numpy()).mean(axis=0), 0.1, atol=5 * 0.3 / 200)
    np.testing.assert_allclose((values > table["upper"].to_numpy()).mean(axis=0), 0.1, atol=5 * 0.3 / 200)
    marginals = [model.marginal(var_name) for var_name in model.var_names]
    np.testing.assert_allclose(
        np.concatenate([np.ravel(marginal.std()) for marginal in marginals]), table["sd"], rtol=1e-12
    )
    assert br.check(draws, model, false_alarm=1e-5)


@every_model
def test_update_in_chunks_matches_single_fit(name):
    single_fit, chunked = MODELS[name][0](), MODELS[name][1]()
    np.testing.assert_allclose(chunked.summary(), single_fit.summary(), rtol=1e-11)
    assert list(chunked.summary().index) == list(single_fit.summary().index)
    if not isinstance(single_fit.prior, br.Flat):
        assert chunked.log_evidence == pytest.approx(single_fit.log_evidence, rel=1e-11)
    with pytest.raises(ValueError, match="statistics and not rows"):
        chunked.to_pymc()


@every_model
def test_model_is_immutable_and_picklable(name):
    model = MODELS[name][0]()
    assert pickle.loads(pickle.dumps(model)).summary().equals(model.summary())
    with pytest.raises(AttributeError):
        model.prior = None
    assert repr(model.prior) in repr(model)
    assert "<table" in model._repr_html_()


@pytest.mark.parametrize("name", [name for name in MODELS if "another power" not in name and "of nig" not in name])
def test_from_pymc_inverts_to_pymc(name):
    model = MODELS[name][0]()
    recovered = br.from_pymc(model.to_pymc())
    np.testing.assert_allclose(recovered.summary().loc[model.summary().index], model.summary(), rtol=1e-9)
    if not isinstance(model.prior, br.Flat):
        assert recovered.log_evidence == pytest.approx(model.log_evidence, rel=1e-10)


def test_to_pymc_ignores_an_open_model_context():
    with pm.Model() as outer:
        MODELS["rate"][0]().to_pymc()
    assert not outer.named_vars
