"""The choice of method for each component, as the DEBUG log reports it."""

import pymc as pm
import pytest

import bayesrule as br


def test_from_pymc_logs_method_of_each_component(caplog):
    with pm.Model() as model:
        pm.Binomial("successes", 10, pm.Beta("rate", 1, 1), observed=3)
        pm.Binomial("detections", 10, 0.9 * pm.Beta("prevalence", 1, 1), observed=3)
        mean = pm.Normal("mean")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=[0.3, 1.2, 2.0])
        pm.Laplace("forecast", mean, 1)
    with caplog.at_level("DEBUG", "bayesrule"):
        br.from_pymc(model)
    assert "set aside because they are not conjugate: ['forecast']" in caplog.text
    assert "Matched ['rate'] to the conjugate beta family" in caplog.text
    assert "No match of ['prevalence'] to the beta family: the success rate of 'detections'" in caplog.text
    assert "conjugate block: GaussianBlock ['mean']" in caplog.text


def test_from_pymc_raises_for_unused_flat_variable():
    with pm.Model() as model:
        pm.Flat("unused")
        pm.Bernoulli("y", logit_p=pm.Normal("logit"), observed=[0, 1])
    with pytest.raises(br.ImproperPosteriorError, match="unused"):
        br.from_pymc(model)
