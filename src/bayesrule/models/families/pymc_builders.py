"""Helpers that build an ordinary PyMC model, against which the tests compare this package's densities.

PyTensor keeps a reference to each array that it is given, so arrays are copied first.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.inputs.axes import Axes

if TYPE_CHECKING:
    import pymc as pm


def create_model(*axes: Axes) -> "pm.Model":
    import pymc as pm

    # model=None keeps this model out of any model context that the caller has open.
    return pm.Model(coords={dim: labels for item in axes for dim, labels in item.build_coords().items()}, model=None)


def declare_variable(name: str, prior: Distribution) -> Any:
    """Declare the variable ``name`` with ``prior``, whose class and parameters have PyMC's names."""
    import pymc as pm

    def get_pymc_arguments(prior: Distribution) -> tuple[Any, dict[str, Any]]:
        return getattr(pm, type(prior).__name__), {
            key: np.array(value) for key, value in prior._get_parameters().items()
        }

    dims = prior.axes.dims or None
    components = prior.components if isinstance(prior, Mixture) else (prior,)
    if len(components) == 1:
        family, parameters = get_pymc_arguments(components[0])
        return family(name, **parameters, dims=dims)
    assert isinstance(prior, Mixture)
    unnamed = [family.dist(**parameters) for family, parameters in map(get_pymc_arguments, components)]
    return pm.Mixture(name, prior.weights.values, unnamed, dims=dims)
