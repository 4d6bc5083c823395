"""The private names of nutpie and PyMC that we use. A failure here means that a new release has changed one."""

from dataclasses import fields

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import pytest
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.distributions import transforms
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.graph import FunctionGraph

from bayesrule.mcmc.compilation import compile_for_numba
from bayesrule.mcmc.nutpie_internals import bind_data, build_compiled_model
from bayesrule.mcmc.pymc_internals import copy_dimensions, get_default_transform


def test_nutpie_compiled_model_has_expected_fields():
    assert {field.name for field in fields(CompiledPyMCModel)} == {
        "compiled_logp_func",
        "compiled_expand_func",
        "initial_point_func",
        "logp_func",
        "expand_func",
        "user_data",
        "shared_data",
        "shared_var_keys",
        "shape_info",
        "n_expanded",
        "dims",
        "reparameterized_names",
        "_n_dim",
        "_shapes",
        "_coords",
        "_transform_adapt_args",
    }


def test_nutpie_passes_point_and_bound_data_to_callbacks():
    function = compile_for_numba(lambda point, mean: -((point - mean) ** 2).sum() / 2, 2, 2)
    compiled_model = build_compiled_model(function, size=2, data_size=2)
    for mean in np.array([[3.0, -5.0], [-20.0, 10.0]]):
        trace = nutpie.sample(bind_data(compiled_model, mean), draws=1000, chains=1, seed=1, progress_bar=False)
        draws = trace["posterior"]["u"].values[0]
        # Five standard errors, at an ESS of 400.
        np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.25)
        np.testing.assert_allclose(draws.std(axis=0), 1, atol=0.18)


@pytest.mark.parametrize(
    ("rv", "expected"),
    [
        (pm.Normal.dist(), None),
        (pm.HalfNormal.dist(), transforms.log),
        (pm.Beta.dist(1, 1), transforms.logodds),
        (pm.Dirichlet.dist([1, 1, 1]), transforms.simplex),
    ],
)
def test_get_default_transform_returns_pymc_transform(rv, expected):
    assert get_default_transform(rv) is expected


def test_copy_dimensions_restores_coords_and_replaces_lengths():
    with pm.Model(coords={"group": ["a", "b"], "row": [1, 2, 3]}) as model:
        pm.Normal("x", dims="group")
    source, _ = fgraph_from_model(model)
    target = FunctionGraph(outputs=source.outputs, clone=True, copy_inputs=False, copy_orphans=False)
    new_length = pt.constant(3)
    copy_dimensions(source, target, {source._dim_lengths["row"]: new_length})
    copied = model_from_fgraph(target, mutate_fgraph=True)
    assert copied.coords == {"group": ("a", "b"), "row": (1, 2, 3)}
    assert copied.dim_lengths["row"] is new_length
    assert copied.dim_lengths["group"].eval() == 2
