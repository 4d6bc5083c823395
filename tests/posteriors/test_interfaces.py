"""A model whose posterior lacks an optional interface raises an error that gives the cause."""

import logging

import pymc as pm
import pytest

import bayesrule as br
from bayesrule.models.base import get_named_posterior


def declare_point_mass():
    return pm.Mixture("p", [0.5, 0.5], [pm.DiracDelta.dist(0.5), pm.Beta.dist(1, 1)])


def declare_integrated_rate():
    return pm.LogitNormal("p", 0, 1)


def build_model(declare_rate, is_product=False):
    with pm.Model() as model:
        rate = declare_rate()
        pm.Binomial("y", 20, rate, observed=12)
        if is_product:
            pm.Poisson("new_count", 10 * rate)
    return br.from_pymc(model)


@pytest.mark.parametrize("is_product", [False, True])
def test_sample_raises_for_point_mass(is_product):
    model = build_model(declare_point_mass, is_product)
    with pytest.raises(ValueError, match="point mass has no density"):
        model.sample()


def test_target_raises_for_point_mass():
    model = build_model(declare_point_mass)
    with pytest.raises(ValueError, match="point mass has no density"):
        _ = br.Target("point mass", model).dim


@pytest.mark.parametrize("is_product", [False, True])
@pytest.mark.parametrize(
    ("declare_rate", "cause"), [(declare_point_mass, "point mass"), (declare_integrated_rate, "integrated numerically")]
)
def test_model_that_is_not_conjugate_has_no_evsi_and_no_prior_marginals(declare_rate, cause, is_product):
    model = build_model(declare_rate, is_product)
    assert get_named_posterior(model).find_prior_marginals("p") is None
    with pytest.raises(ValueError, match=f"evsi needs a conjugate model.*{cause}"):
        br.evsi(model, lambda p, action: action * (0.55 - p), [0, 1], n=10, var_name="p", random_seed=0)


def test_from_pymc_logs_lattice_integration(caplog):
    with caplog.at_level(logging.DEBUG, logger="bayesrule"):
        build_model(declare_integrated_rate)
    assert "Integrating ['p'] on a lattice" in caplog.text
