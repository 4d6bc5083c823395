"""Curves whose design underflows, or whose posterior has many local maxima, against dense grids."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesrule as br
from bayesrule.recognition.blocks import features
from tests.numerics.lattice.random_curves import CURVES, CurveProblem
from tests.numerics.lattice.test_hard_densities import assert_moments
from tests.oracles import build_grid
from tests.posteriors.integrated.test_errors import build_model

COEFFICIENT_SD = 10.0
WAVELENGTHS = np.linspace(400, 700, 300)


def compute_log_evidences(designs, y, noise):
    """For designs (point, row, coefficient), with independent normal coefficients."""
    precision = designs.mT @ designs / noise**2 + np.eye(designs.shape[-1]) / COEFFICIENT_SD**2
    projection = y @ designs / noise**2
    explained = np.vecdot(projection, np.linalg.solve(precision, projection[..., None])[..., 0])
    log_determinant = np.linalg.slogdet(precision * COEFFICIENT_SD**2)[1]
    return stats.norm.logpdf(y, 0, noise).sum() + (explained - log_determinant) / 2


def assert_posterior(model, name, values, log_weights):
    assert_moments(model, name, values, log_weights)
    assert model.log_evidence == pytest.approx(special.logsumexp(log_weights), abs=model.integration_error)


def compute_peak(centre, math=np):
    return math.exp(-(((WAVELENGTHS - centre) / 2) ** 2) / 2)


SPECTRUM = 12 * compute_peak(440) + 7 * compute_peak(560) + np.random.default_rng(0).normal(size=300)


def declare_spectrum():
    mean = pm.Normal("amplitude", 0, COEFFICIENT_SD) * compute_peak(pm.Uniform("centre", 400, 700), pm.math)
    pm.Normal("y", mean, 1, observed=SPECTRUM)


def test_from_pymc_finds_higher_of_two_narrow_peaks():
    centres, volumes = build_grid((np.linspace(400, 700, 1501), 8))
    log_weights = compute_log_evidences(compute_peak(centres)[..., None], SPECTRUM, 1) + np.log(volumes / 300)
    assert_posterior(br.from_pymc(build_model(declare_spectrum)), "centre", centres[:, 0], log_weights)


def test_from_pymc_raises_if_density_differs_far_from_its_mode(monkeypatch):
    read_entries = features._read_entries_as_features

    def drop_short_wavelengths(space, block, all_features, term):
        entries = read_entries(space, block, all_features, term)
        return entries[(entries.column == block.width) | (WAVELENGTHS[entries.row] > 500)]

    monkeypatch.setattr(features, "_read_entries_as_features", drop_short_wavelengths)
    with pytest.raises(br.NotConjugateError, match="in part of the range of its prior"):
        br.from_pymc(build_model(declare_spectrum))


def test_from_pymc_integrates_decay_that_underflows():
    times = np.linspace(0, 600, 60)
    y = np.random.default_rng(0).normal(5 * np.exp(-0.01 * times), 0.2)
    with pm.Model() as model:
        mean = pm.Normal("amplitude", 0, COEFFICIENT_SD) * pm.math.exp(-pm.HalfNormal("rate", 1) * times)
        pm.Normal("y", mean, 0.2, observed=y)
    rates, volumes = build_grid((np.geomspace(1e-4, 8, 400), 8))
    log_weights = compute_log_evidences(np.exp(-rates * times)[..., None], y, 0.2)
    log_weights += stats.halfnorm.logpdf(rates[:, 0]) + np.log(volumes)
    assert_posterior(br.from_pymc(model), "rate", rates[:, 0], log_weights)


def test_from_pymc_integrates_power_that_overflows_in_most_of_its_prior():
    x = np.linspace(1, 5, 24)
    y = np.random.default_rng(0).normal(2 * x**1.5)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("amplitude", 0, COEFFICIENT_SD) * x ** pm.Normal("power", 500, 1000), 1, observed=y)
    powers, volumes = build_grid((np.linspace(0, 3, 101), 8))
    log_weights = compute_log_evidences((x**powers)[..., None], y, 1)
    log_weights += stats.norm.logpdf(powers[:, 0], 500, 1000) + np.log(volumes)
    assert_posterior(br.from_pymc(model), "power", powers[:, 0], log_weights)


def test_from_pymc_integrates_hinge_with_unknown_knot():
    times = np.linspace(0, 100, 101)
    y = np.random.default_rng(0).normal(1 + 0.1 * np.maximum(times - 20, 0), 0.5)
    with pm.Model() as model:
        hinge = pm.math.maximum(times - pm.Uniform("knot", 0, 100), 0)
        pm.Normal("y", pm.Normal("a", 0, COEFFICIENT_SD) + pm.Normal("b", 0, COEFFICIENT_SD) * hinge, 0.5, observed=y)
    knots, volumes = build_grid((times, 12))  # each kink is the edge of a panel
    designs = np.stack(np.broadcast_arrays(1.0, np.maximum(times - knots, 0)), axis=-1)
    log_weights = compute_log_evidences(designs, y, 0.5) + np.log(volumes / 100)
    assert_posterior(br.from_pymc(model), "knot", knots[:, 0], log_weights)


def test_from_pymc_joins_parameters_that_interact_only_far_from_zero():
    with pm.Model() as model:
        x = pm.Logistic("x", 60, 1, shape=2)
        pm.StudentT("y", nu=4, mu=3 * pm.math.exp(-((x - 61) ** 2).sum() / 2), sigma=1, observed=3)
    points, volumes = build_grid(*[(np.linspace(30, 90, 61), 8)] * 2)
    log_weights = stats.t.logpdf(3, 4, 3 * np.exp(-((points - 61) ** 2).sum(axis=1) / 2))
    log_weights += stats.logistic.logpdf(points, 60).sum(axis=1) + np.log(volumes)
    exact = br.from_pymc(model)
    assert exact.log_evidence == pytest.approx(special.logsumexp(log_weights), abs=exact.integration_error)


def test_from_pymc_finds_narrow_peak_that_no_ascent_reaches():
    x, y = np.array([12.0, 47.3, 84.1]), np.array([0.3, -0.8, 11.0])
    with pm.Model() as model:
        peak = pm.math.exp(-(((x - pm.Normal("centre", 50, 20)) / 0.05) ** 2) / 2)
        pm.Normal("y", pm.Normal("amplitude", 0, COEFFICIENT_SD) * peak, 1, observed=y)
    centres, volumes = build_grid((np.linspace(-100, 200, 30_001), 6))
    log_weights = compute_log_evidences(np.exp(-(((x - centres) / 0.05) ** 2) / 2)[..., None], y, 1)
    log_weights += stats.norm.logpdf(centres[:, 0], 50, 20) + np.log(volumes)
    assert_posterior(br.from_pymc(model), "centre", centres[:, 0], log_weights)


def test_from_pymc_includes_alias_in_tail_of_prior():
    times = np.array([0, 1, 2.1, 2.9, 4])
    model = build_model(
        lambda: pm.Normal("y", pm.math.sin(pm.Normal("x", 0, 6) * times), 0.3, observed=np.sin(2 * times))
    )
    x, volumes = build_grid((np.linspace(-60, 60, 2401), 8))
    log_weights = stats.norm.logpdf(np.sin(2 * times), np.sin(x * times), 0.3).sum(axis=1)
    log_weights += stats.norm.logpdf(x[:, 0], 0, 6) + np.log(volumes)
    assert_posterior(br.from_pymc(model), "x", x[:, 0], log_weights)


@pytest.mark.parametrize("seed", range(5))
def test_from_pymc_finds_period_among_thousands_of_local_maxima(seed):
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 3000, 100)
    y = rng.normal(5 * np.sin(2 * np.pi * times / 5.846))
    with pm.Model() as model:
        phases = 2 * np.pi * times / pm.Uniform("period", 1, 100)
        sine, cosine = pm.Normal("coefficients", 0, COEFFICIENT_SD, shape=2)
        pm.Normal("y", sine * pm.math.sin(phases) + cosine * pm.math.cos(phases), 1, observed=y)
    # With an amplitude of 5 sds in 100 rows, every other period is lower by hundreds in log density.
    periods, volumes = build_grid((np.linspace(5.84, 5.852, 101), 8))
    phases = 2 * np.pi * times / periods
    log_weights = compute_log_evidences(np.stack([np.sin(phases), np.cos(phases)], axis=-1), y, 1)
    assert_posterior(br.from_pymc(model), "period", periods[:, 0], log_weights + np.log(volumes / 99))


def test_from_pymc_raises_if_scan_cannot_resolve_local_maxima():
    times = np.array([0.0, 11, 23, 29, 47])
    model = build_model(lambda: pm.Normal("y", pm.math.sin(times / pm.Uniform("scale", 0, 10)), observed=np.sin(times)))
    with pytest.raises(br.NotConjugateError, match="more local modes than a scan"):
        br.from_pymc(model)


# With two parameters, a peak (seed 0) or a sinusoid (seed 5) takes several seconds.
@pytest.mark.parametrize(
    ("seed", "parameter_count"), [*((seed, 1) for seed in range(2 * len(CURVES))), *((seed, 2) for seed in range(1, 5))]
)
def test_from_pymc_matches_dense_grid_on_random_curve(seed, parameter_count):
    problem = CurveProblem.generate(seed, parameter_count)
    model = br.from_pymc(problem.build_model())
    log_evidence, means, sds = problem.integrate(node_count=10)
    tolerance = 1e-6  # the documented accuracy, in posterior sds
    assert model.log_evidence == pytest.approx(log_evidence, abs=tolerance)
    for name, mean, sd in zip(problem.priors, means, sds, strict=True):
        marginal = model.marginal(name)
        np.testing.assert_allclose([marginal.mean(), marginal.std()], [mean, sd], rtol=0, atol=tolerance * sd)
