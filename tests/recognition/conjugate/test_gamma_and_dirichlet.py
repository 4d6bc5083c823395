"""Gamma, Dirichlet and mixture priors in a user's own model, against formulas and SciPy's integrals."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import integrate, special, stats

import bayesrule as br
from tests.support import ROBUST_LOG_EVIDENCE, ROBUST_MEAN

counts, hours, site = np.array([3, 0, 5, 0]), np.array([1, 0.5, 2, 0]), np.array([0, 1, 0, 1])
times = np.array([0.4, 2.5, 1.1])


def solve_model(declare, **coords):
    with pm.Model(coords=coords) as model:
        declare()
    return br.from_pymc(model)


ONE_RATE = {
    "counts": (
        lambda: pm.Poisson("y", pm.Gamma("x", mu=2, sigma=1) * hours, observed=counts),
        lambda x: stats.gamma.pdf(x, 4, scale=0.5) * stats.poisson.pmf(counts, x * hours).prod(),
    ),
    "exponential prior, no transform": (
        lambda: pm.Poisson("y", pm.Exponential("x", 0.5, default_transform=None), observed=counts),
        lambda x: stats.expon.pdf(x, scale=2) * stats.poisson.pmf(counts, x).prod(),
    ),
    "waiting times, one of them zero": (
        lambda: pm.Exponential("y", 3 * pm.Gamma("x", 2, 1), observed=[0, *times]),
        lambda x: stats.gamma.pdf(x, 2) * stats.expon.pdf([0, *times], scale=1 / (3 * x)).prod(),
    ),
    "revenue": (
        lambda: pm.Gamma("y", [2.5, 1, 4], pm.Gamma("x", 2, 1), observed=times),
        lambda x: stats.gamma.pdf(x, 2) * stats.gamma.pdf(times, [2.5, 1, 4], scale=1 / x).prod(),
    ),
    "a prior on the mean": (
        lambda: pm.Exponential("y", scale=pm.InverseGamma("x", 3, 2), observed=times),
        lambda x: stats.invgamma.pdf(x, 3, scale=2) * stats.expon.pdf(times, scale=x).prod(),
    ),
    "counts and times": (
        lambda: (pm.Poisson("k", (x := pm.Gamma("x", 2, 1)), observed=4), pm.Exponential("y", x, observed=times)),
        lambda x: stats.gamma.pdf(x, 2) * stats.poisson.pmf(4, x) * stats.expon.pdf(times, scale=1 / x).prod(),
    ),
    "mixture along one axis": (
        lambda: pm.Poisson("y", pm.Mixture("x", [0.3, 0.7], pm.Gamma.dist([2, 30], [1, 10])), observed=counts),
        lambda x: stats.gamma.pdf(x, [2, 30], scale=[1, 0.1]) @ [0.3, 0.7] * stats.poisson.pmf(counts, x).prod(),
    ),
}


@pytest.mark.parametrize(("declare", "joint"), ONE_RATE.values(), ids=ONE_RATE)
def test_gamma_posterior_and_evidence_match_quadrature(declare, joint):
    evidence, first = (integrate.quad(lambda x, k=k: x**k * joint(x), 0, np.inf, epsabs=0)[0] for k in (0, 1))
    model = solve_model(declare)
    assert type(model) is br.ConjugateModel
    # quad's default relative tolerance
    assert (model.log_evidence, model.posterior.mean()) == pytest.approx((np.log(evidence), first / evidence), rel=2e-8)


def test_from_pymc_solves_grouped_rates_with_other_families():
    def declare():
        rate = pm.Gamma("rate", 2, 1, dims="site")
        pm.Deterministic("mean_wait", 1 / rate, dims="site")
        pm.Poisson("y", hours * rate[site], observed=counts)
        pm.Categorical("c", pm.Dirichlet("fractions", np.ones(3)), observed=[0, 2, 2])
        pm.Binomial("k", 5, pm.Beta("p", 1, 1), observed=2)
        pm.Exponential("t", pm.Gamma("speed", 1, 1), observed=times)

    model = solve_model(declare, site=["a", "b"])
    np.testing.assert_allclose(model.marginal("rate").mean(), [10 / 4, 2 / 1.5])
    np.testing.assert_allclose(model.marginal("mean_wait").mean(), [4 / 9, 1.5])
    assert model.marginal("fractions").a.values.tolist() == [2, 1, 3]
    br.check(model.sample(random_seed=1, progressbar=False), model).assert_passed()
    # The value of one more waiting time follows from its closed-form predictive distribution.
    result = br.evsi(model, lambda x, swap: 0.8 if swap else x, [False, True], 1, random_seed=0, var_name="speed")
    expected = 0.8 - stats.lomax(4, scale=5).expect(lambda t: min(5 / (5 + t), 0.8))
    assert result.value == pytest.approx(expected, abs=4 * result.mcse)


def test_evsi_counts_gamma_observation_by_its_shape():
    model = solve_model(lambda: pm.Gamma("t", 3, pm.Gamma("speed", 1, 1), observed=times))
    # The posterior is Gamma(10, 5). Two more times add 6 to its shape, and divide its rate by a Beta(10, 6).
    expected = 2 - stats.beta(10, 6).expect(lambda fraction: min(16 / 5 * fraction, 2))
    result = br.evsi(model, lambda speed, swap: 2 if swap else speed, [False, True], 2, random_seed=0)
    assert result.value == pytest.approx(expected, abs=4 * result.mcse)


def test_from_pymc_solves_grouped_dirichlet_with_permuted_categories():
    table = np.array([[3, 1, 0], [2, 2, 5], [0, 0, 4]])

    def declare():
        theta = pm.Dirichlet("theta", [1, 2, 3], dims=("site", "answer"))
        pm.Multinomial("y", table.sum(axis=1), theta[[0, 1, 0]][:, [1, 2, 0]], observed=table)
        pm.Categorical("c", theta[site], observed=[0, 1, 0, 2])

    model, prior = solve_model(declare, site=["a", "b"], answer=list("xyz")), np.array([1, 2, 3])
    shapes = model.posterior.a
    assert (shapes.dims, shapes.values.tolist()) == (("site", "answer"), [[7, 5, 4], [6, 5, 6]])

    def compute_log_beta(a):
        return special.gammaln(a).sum(axis=-1) - special.gammaln(a.sum(axis=-1))

    log_coefficient = special.gammaln(table.sum(axis=1) + 1).sum() - special.gammaln(table + 1).sum()
    assert model.log_evidence == pytest.approx(
        log_coefficient + np.sum(compute_log_beta(shapes.values) - compute_log_beta(prior)), abs=1e-12
    )


def test_from_pymc_solves_dirichlet_with_dims_or_without_transform():
    def declare_with_dims():
        theta = pmd.Dirichlet("theta", pmd.as_xtensor(np.ones(3), dims="answer"), core_dims="answer")
        pmd.Categorical("c", p=theta, core_dims="answer", observed=pmd.as_xtensor(np.array([0, 2, 2]), dims="row"))

    def declare_without_transform():
        pm.Categorical("c", pm.Dirichlet("theta", np.ones(3), default_transform=None), observed=[0, 2, 2])

    for declare in (declare_with_dims, declare_without_transform):
        model = solve_model(declare, answer=list("xyz"), row=range(3))
        assert model.posterior.a.values.tolist() == [2, 1, 3]
        assert model.log_evidence == pytest.approx(np.log(1 / 3 * 1 / 4 * 2 / 5))


@pytest.mark.filterwarnings("ignore:No safe default transform")
def test_from_pymc_solves_mixture_with_uniform_component():
    def declare():
        control = pm.Mixture("control", [0.8, 0.2], [pm.Beta.dist(11, 32), pm.Uniform.dist(0, 1)])
        pm.Binomial("y", 30, pm.math.stack([pm.Beta("drug", 1, 1), control]), observed=[20, 14])

    model = solve_model(declare)
    assert model.marginal("control").mean() == pytest.approx(ROBUST_MEAN, abs=1e-10)
    assert model.log_evidence == pytest.approx(ROBUST_LOG_EVIDENCE - np.log(31), abs=1e-10)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: pm.Poisson("y", pm.Gamma("x", 2, 1), observed=pm.Data("k", [1, 2.5])), "integers.*2.5 at row 1"),
        (lambda: pm.Poisson("y", pm.Gamma("x", 2, 1) * hours, observed=[1, 1, 1, 1]), "exposure.*at row 3"),
        (lambda: pm.Poisson("y", pm.Gamma("x", 2, 1) * -hours, observed=counts), "not negative.*at row 0"),
        (lambda: pm.Exponential("y", pm.Gamma("x", 2, 1), observed=[1, -2]), "positive.*-2 at row 1"),
        (lambda: pm.Categorical("y", pm.Dirichlet("x", [1, 1]), observed=[0, 2]), "from 0 to 1.*at row 1"),
        (lambda: pm.Multinomial("y", 4, pm.Dirichlet("x", [1, 1]), observed=[[1, 3], [1, 2]]), "sum.*at row 1"),
    ],
)
def test_from_pymc_error_names_row_of_invalid_data(declare, message):
    with pytest.raises(ValueError, match=message):
        solve_model(declare)


def test_mixture_with_dims_has_weights_per_element():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        theta = pm.Mixture("theta", [0.8, 0.2], [pm.Beta.dist(11, 32), pm.Beta.dist(1, 1)], dims="arm")
        pm.Binomial("y", 30, theta, observed=[14, 3])
    joint = np.column_stack([0.8 * stats.betabinom.pmf([14, 3], 30, 11, 32), np.full(2, 0.2 / 31)])
    np.testing.assert_allclose(br.from_pymc(model).posterior.weights, joint / joint.sum(axis=1, keepdims=True))
