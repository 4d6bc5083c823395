"""Models that resemble conjugate ones. Treating one as conjugate would give a wrong answer that looks exact."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.graph import vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from scipy import special

import bayesrule as br
from bayesrule.recognition.graph import structure
from tests.oracles import build_grid

PYTHON_MODE = pytensor.compile.Mode("py", None)
UNCHECKED_MODE = pytensor.compile.Mode("py", in2out(local_check_parameter_to_ninf_switch))
x = np.linspace(1, 2, 6)
y = np.array([1.2, 0.7, 2.1, 1.9, 2.6, 2.2])


def observe_normal(mean, sigma=1):
    return pm.Normal("y", mean, sigma, observed=y)


def declare_potential():
    b = pm.Normal("b")
    pm.Potential("extra", -(b**4))
    observe_normal(b)


def declare_unknown_prior_scale():
    observe_normal(pm.Normal("b", 0, pm.math.sqrt(pm.InverseGamma("v", 2, 2))))


def declare_scale_in_mean():
    v = pm.InverseGamma("v", 2, 2)
    observe_normal(v, pm.math.sqrt(v))


def declare_ordered():
    b = pm.Normal("b", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
    observe_normal(b[0] + b[1] * x)


def declare_restricting_transform():
    p = pm.Uniform("p", 0, 1, default_transform=pm.distributions.transforms.Interval(0, 0.5))
    pm.Binomial("k", 5, p, observed=2)


NONCONJUGATE = {
    "half normal sigma": lambda: observe_normal(pm.Flat("b"), pm.HalfNormal("s")),
    "inverse gamma on the sd": lambda: observe_normal(pm.Flat("b"), pm.InverseGamma("s", 2, 2)),
    "gamma on the variance": lambda: observe_normal(pm.Flat("b"), pm.math.sqrt(pm.Gamma("v", 2, 2))),
    "prior that does not scale": lambda: observe_normal(pm.Normal("b"), pm.math.sqrt(pm.InverseGamma("v", 2, 2))),
    "product": lambda: observe_normal(pm.Normal("a") * pm.Normal("b")),
    "logit link": lambda: pm.Bernoulli("k", logit_p=pm.Normal("b") * x, observed=y > 2),
    "exp": lambda: observe_normal(pm.math.exp(pm.Normal("b"))),
    "abs": lambda: observe_normal(abs(pm.Normal("b", 100, 1))),
    "maximum": lambda: observe_normal(pt.maximum(pm.Normal("b"), -50)),
    "switch": lambda: observe_normal(pt.switch((b := pm.Normal("b")) > -50, b, 0)),
    "clip": lambda: observe_normal(pt.clip(pm.Normal("b"), -99, 99)),
    "potential": declare_potential,
    "truncated": lambda: observe_normal(pm.TruncatedNormal("b", lower=1.5)),
    "censored": lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("b"), 1), None, 2.6, observed=y),
    "ordered": declare_ordered,
    "Student t data": lambda: pm.StudentT("y", 4, mu=pm.Normal("b"), observed=y),
    "narrow uniform": lambda: pm.Binomial("k", 5, pm.Uniform("p", 0, 0.9), observed=2),
    "multiple of a beta": lambda: pm.Binomial("k", 5, 0.9 * pm.Beta("p", 1, 1), observed=2),
    "beta of an unknown": lambda: pm.Binomial("k", 5, pm.Beta("p", pm.Beta("m", 2, 2), 1), observed=2),
    "unknown prior scale": declare_unknown_prior_scale,
    "mean in the scale": declare_scale_in_mean,
    "constant added to a variance": lambda: observe_normal(
        pm.Flat("b"), pm.math.sqrt(pm.InverseGamma("v", 2, 2) + 0.1)
    ),
    "two scales": lambda: observe_normal(1, pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)),
    "constant added to a rate": lambda: pm.Poisson("k", pm.Gamma("r", 2, 1) + 1, observed=3),
    "sum of rates": lambda: pm.Poisson("k", pm.Gamma("r", 2, 1, shape=2).sum(), observed=3),
    "gamma on a scale": lambda: pm.Exponential("k", scale=pm.Gamma("r", 2, 1), observed=3),
    "unknown shape": lambda: pm.Gamma("k", pm.Gamma("r", 2, 1), 1, observed=3),
    "shifted simplex": lambda: pm.Categorical("k", 0.1 + 0.7 * pm.Dirichlet("p", [2, 2, 2]), observed=1),
}


def compute_grid_means(model, draws):
    """Return the means under PyMC's density on a grid of unconstrained values. ``draws`` only locate the grid."""
    outputs = model.replace_rvs_by_values([model.logp(), *model.free_RVs])
    transforms = [model.rvs_to_transforms[rv] for rv in model.free_RVs]
    pairs = zip(model.free_RVs, transforms, strict=True)
    unconstrained = [
        transform.forward(draws[rv.name].values[0], *rv.owner.inputs).eval(mode=PYTHON_MODE)
        if transform
        else draws[rv.name].values[0]
        for rv, transform in pairs
    ]
    columns = np.column_stack(unconstrained).T
    offsets = np.sinh(np.linspace(-3.5, 3.5, 15))
    points, volumes = build_grid(*((np.median(column) + column.std() * offsets, 12) for column in columns))
    blocks = np.split(points, np.cumsum([array[0].size for array in unconstrained])[:-1], axis=1)
    batch = {
        value: pt.as_tensor(block.reshape(-1, *sample.shape[1:]))
        for value, block, sample in zip(model.value_vars, blocks, unconstrained, strict=True)
    }
    with np.errstate(all="ignore"):
        logp, *values = pytensor.function([], vectorize_graph(outputs, batch), mode=UNCHECKED_MODE)()
    weights = special.softmax(np.nan_to_num(logp, nan=-np.inf) + np.log(volumes))
    return np.hstack([weights @ np.nan_to_num(array) for array in values])


@pytest.mark.parametrize("name", NONCONJUGATE)
def test_from_pymc_integrates_nonconjugate_model(name):
    with pm.Model() as pymc_model:
        NONCONJUGATE[name]()
    model = br.from_pymc(pymc_model)
    summary = model.summary()
    assert model.integrated
    expected = compute_grid_means(pymc_model, model.exact_draws(chains=1, random_seed=1))
    # The grid reaches 16 sds, which leaves out about this much of a tail that falls as a power.
    assert (np.abs(summary["mean"] - expected) < 1e-3 * (summary["upper"] - summary["lower"])).all()


UNSOLVABLE = {
    "log density": declare_restricting_transform,
    "'y'.*not a variable of the model": lambda: observe_normal(pm.Normal("b") + pm.Normal.dist()),
}


@pytest.mark.parametrize(("message", "declare"), UNSOLVABLE.items(), ids=UNSOLVABLE)
def test_from_pymc_error_names_cause(message, declare):
    with pm.Model() as model:
        declare()
    with pytest.raises(br.NotConjugateError, match=message):
        br.from_pymc(model)


def test_confirmation_detects_faulty_structure_analysis(monkeypatch):
    monkeypatch.setitem(structure.LINEAR_INPUTS, "Tanh", None)
    with pm.Model() as model:
        observe_normal(pm.math.tanh(pm.Normal("b")))
    with pytest.raises(br.NotConjugateError, match="log density"):
        br.from_pymc(model)


def test_bayes_estimate_suggests_trace_for_unsolvable_model():
    with pm.Model() as model:
        observe_normal(pm.DiscreteUniform("b", 0, 3))
    with pytest.raises(br.NotConjugateError, match="pass its trace"):
        br.bayes_estimate(model, br.losses.Squared(), var_name="b")
