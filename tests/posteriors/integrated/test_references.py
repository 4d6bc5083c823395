"""Published posteriors, Stan's draws of them, and long NUTS runs of textbook models."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesrule as br
from reference_models import textbook
from reference_models.public_data import find_public_file
from reference_models.published import (
    REFERENCES,
    build_batting_model,
    build_bimodal_model,
    build_kidiq_model,
    build_schools_model,
)


@cache
def fit_reference(name):
    return br.from_pymc(REFERENCES[name].build_model())


def compute_rounding_error(printed):
    return 0.5 * 10.0 ** -len(printed.partition(".")[2])


@pytest.mark.parametrize("name", REFERENCES)
def test_reference_moments_are_within_integration_error(name):
    model, (_, moments, log_evidence) = fit_reference(name), REFERENCES[name]
    assert 0 < model.integration_error <= 1e-6
    for variable, (mean, sd) in moments.items():
        marginal, tolerance = (
            model.marginal(variable),
            model.integration_error * float(sd) + compute_rounding_error(mean),
        )
        assert np.ravel(marginal.mean())[0] == pytest.approx(float(mean), abs=tolerance)
        assert np.ravel(marginal.std())[0] == pytest.approx(float(sd), abs=tolerance)
    if log_evidence is None:
        with pytest.raises(ValueError, match="improper prior"):
            _ = model.log_evidence
    else:
        assert model.log_evidence == pytest.approx(log_evidence, abs=model.integration_error + 5e-8)


@pytest.mark.parametrize("name", REFERENCES)
def test_exact_draws_pass_the_check(name):
    assert br.check(fit_reference(name).sample(sampler="exact", random_seed=1), fit_reference(name)).verdict == "pass"


def test_integrated_lists_parameter_names():
    assert fit_reference("eight schools").integrated == ("tau",)
    assert fit_reference("bioassay").integrated == ("a", "b")
    conjugate = br.BetaBinomialModel(2, 10)
    assert (conjugate.integrated, conjugate.integration_error) == ((), 0)


def test_marginal_has_infinite_sd_and_finite_mean():
    kappa = br.from_pymc(build_batting_model()).marginal("kappa")
    assert kappa.std() == np.inf
    assert 1 < kappa.median() < kappa.mean() < np.inf


def test_bimodal_posterior_has_correct_mode_masses():
    x = np.linspace(-3, 3, 601)  # the trapezoid rule is exact to rounding at a fifth of a mode's sd
    above = np.average(x > 0, weights=stats.norm.pdf(x, 0.5, 3) * stats.norm.pdf(4, x**2, 0.2))
    assert br.from_pymc(build_bimodal_model()).marginal("x").sf(0) == pytest.approx(
        above, abs=1e-6
    )  # the documented accuracy


@pytest.mark.parametrize(
    ("file_prefix", "build_model"),
    [
        ("eight-schools", build_schools_model),
        ("eight-schools", lambda: build_schools_model(centred=False)),
        ("kidiq", build_kidiq_model),
    ],
)
def test_check_passes_stan_draws(file_prefix, build_model):
    draws = pd.read_csv(find_public_file(f"posteriordb/{file_prefix}-stan-draws.csv"))
    assert br.check(draws, build_model()).verdict == "pass"


def test_check_fails_on_wrong_deterministic_when_free_variable_is_absent():
    draws = pd.read_csv(find_public_file("posteriordb/eight-schools-stan-draws.csv"))
    draws["theta[3]"] = draws["mu"] + 0.9 * (draws["theta[3]"] - draws["mu"])
    assert br.check(draws, build_schools_model(centred=False)).verdict == "fail"


def test_default_nuts_does_not_pass_on_the_centred_eight_schools():
    trace = pm.sample(model=build_schools_model(), random_seed=1, progressbar=False, quiet=True)
    assert br.check(trace, build_schools_model()).verdict != "pass"


@pytest.mark.filterwarnings("ignore:Sampling had . divergences")
@pytest.mark.parametrize("sampler", ["nutpie", "numpyro"])
def test_mcmc_sample_passes_check_when_not_centred(sampler):
    model = fit_reference("eight schools, not centred")
    trace = model.sample(sampler=sampler, random_seed=1, progressbar=False)
    assert trace["sample_stats"]["n_steps"].min() >= 1
    assert br.check(trace, model).verdict == "pass"


def test_check_conditions_block_on_integrated_parameters():
    """Each marginal is right, and so is the joint distribution of theta. Only its dependence on tau is lost."""
    draws = fit_reference("eight schools").exact_draws(random_seed=2)
    draws["tau"] = draws["tau"].copy(data=np.roll(draws["tau"].values, 1, axis=1))
    assert br.check(draws, fit_reference("eight schools")).verdict == "fail"


def test_arviz_and_pymc_accept_exact_trace():
    pymc_model = build_schools_model(centred=False)
    trace = br.from_pymc(pymc_model).sample(draws=250, sampler="exact", random_seed=1)
    pm.compute_log_likelihood(trace, model=pymc_model, progressbar=False)
    pm.sample_posterior_predictive(trace, pymc_model, extend_inferencedata=True, random_seed=1, progressbar=False)
    assert trace["log_likelihood"]["y"].shape == trace["posterior_predictive"]["y"].shape == (4, 250, 8)
    assert az.summary(trace, round_to="none")["ess_bulk"].min() > 600  # 1,000 independent draws


# The others take seconds each, and local_level's NUTS run mixes too slowly to be an oracle.
SKIPPED_MODELS = {"correlated_slopes", "marginal_gp", "robust_two_groups", "ordered_ratings", "local_level"}


@pytest.mark.parametrize(
    "name",
    [name for name, build in textbook.MODELS.items() if build in textbook.SUPPORTED and name not in SKIPPED_MODELS],
)
def test_textbook_model_agrees_with_long_nuts_run(name):
    """Of some 700 comparisons, one exceeds 4.5 standard errors with probability about 1/200."""
    reference = pd.read_csv(textbook.NUTS_REFERENCE_PATH, index_col="element").query(f"model == '{name}'")
    summary = br.from_pymc(textbook.MODELS[name]()).summary().loc[reference.index]
    for statistic in textbook.NUTS_STATISTICS:
        z_scores = (summary[statistic] - reference[statistic]) / reference[f"{statistic}_mcse"]
        is_known_infinite = (name == "growth_curve") & (statistic == "sd") & z_scores.index.isin(["limit", "gap"])
        assert (np.isinf(z_scores) == is_known_infinite).all()
        assert z_scores[~is_known_infinite].abs().max() < 4.5
