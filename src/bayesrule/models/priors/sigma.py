"""A prior on sigma that is not conjugate: any positive PyMC distribution, or by default a density of 1 / sigma."""

from functools import cached_property
from typing import Any

import numpy as np

from bayesrule._pickling import Cloudpickled
from bayesrule._types import Array
from bayesrule.distributions.bijectors import SATURATED_COORDINATE, Bijector
from bayesrule.inputs.axes import Axes

SIGMA_PRIOR_EXAMPLE = "such as pm.HalfNormal.dist(10)"
INVALID_SIGMA_PRIOR_MESSAGE = (
    f"A prior on sigma must be an unnamed distribution of one number, {SIGMA_PRIOR_EXAMPLE}, that depends on no "
    "other variable. For anything more, write a pm.Model and call from_pymc."
)


def is_pymc_distribution(candidate: object) -> bool:
    # The test is by name, to avoid importing PyMC.
    return type(candidate).__module__.startswith("pytensor.")


class SigmaPrior(Cloudpickled):
    """The default prior, which is flat in log(sigma). ``link`` is the bijector from the real line to its support."""

    link = Bijector("exp")
    is_proper = False

    def log_density(self, unconstrained: Array) -> Array:
        """Return the log density of the ``unconstrained`` values (point,), with the Jacobian of ``link``."""
        return np.zeros(len(unconstrained))

    def build_graph(self, unconstrained: Any) -> tuple[Any, Any]:
        """Return sigma and the log density at the tensor ``unconstrained``, as PyTensor graphs."""
        return unconstrained.exp(), 0.0 * unconstrained

    def declare_variable(self, axes: Axes) -> Any:
        """Add sigma to the model in context."""
        import pymc as pm

        sigma = pm.HalfFlat("sigma", dims=axes.dims or None)
        pm.Potential("sigma_prior", -pm.math.log(sigma))
        return sigma

    def __repr__(self) -> str:
        return "density 1 / sigma"


class PyMCSigmaPrior(SigmaPrior):
    """A prior given as an unnamed scalar PyMC distribution, on positive values."""

    def __init__(self, distribution: Any) -> None:
        import pytensor.tensor as pt
        from pymc.pytensorf import rvs_in_graph

        from bayesrule.mcmc.interpreter import build_interpreter
        from bayesrule.mcmc.pymc_internals import get_default_transform

        owner = distribution.owner
        if owner is None or not hasattr(owner.op, "dist_params"):
            raise TypeError(
                f"sigma must be numbers or a PyMC distribution, {SIGMA_PRIOR_EXAMPLE}, and not another PyTensor tensor."
            )
        if distribution.name or distribution.ndim:
            raise ValueError(INVALID_SIGMA_PRIOR_MESSAGE)
        self._distribution, self._transform = distribution, get_default_transform(distribution)
        low = high = -np.inf
        if self._transform is not None:
            if rvs_in_graph(self.build_graph(pt.constant(0.0, dtype="float64"))):
                raise ValueError(INVALID_SIGMA_PRIOR_MESSAGE)
            ends = self._transform.backward(np.array([-SATURATED_COORDINATE, SATURATED_COORDINATE]), *owner.inputs)
            low, high = np.sort(build_interpreter([], [ends])()[0])
        if not low >= 0:
            raise ValueError(
                f"A prior on sigma must be continuous and positive, {SIGMA_PRIOR_EXAMPLE}. {self!r} is not. "
                "A truncated one needs its lower bound."
            )
        self.link, self.is_proper = Bijector.from_support(float(low), float(high)), owner.op.name != "half_flat"
        if not np.isfinite(self.log_density(np.arange(-SATURATED_COORDINATE, SATURATED_COORDINATE) / 10)).any():
            raise ValueError(f"The prior on sigma, {self!r}, has no density. Check its parameters.")

    def build_graph(self, unconstrained: Any) -> tuple[Any, Any]:
        import pymc as pm
        from pymc.logprob.utils import local_check_parameter_to_ninf_switch
        from pytensor.graph import rewrite_graph
        from pytensor.graph.rewriting.basic import in2out

        inputs = self._distribution.owner.inputs
        sigma = self._transform.backward(unconstrained, *inputs)
        log_density = pm.logp(self._distribution, sigma, warn_rvs=False) + self._transform.log_jac_det(
            unconstrained, *inputs
        )
        return sigma, rewrite_graph(log_density, (), custom_rewrite=in2out(local_check_parameter_to_ninf_switch))

    @cached_property
    def _compiled_log_density(self) -> Any:
        import pytensor.tensor as pt

        from bayesrule.mcmc.graph_lock import lock_pytensor
        from bayesrule.mcmc.interpreter import build_interpreter

        with lock_pytensor():
            unconstrained = pt.vector(dtype="float64")
            return build_interpreter([unconstrained], [self.build_graph(unconstrained)[1]])

    def log_density(self, unconstrained: Array) -> Array:
        return self._compiled_log_density(unconstrained)[0]

    def declare_variable(self, axes: Axes) -> Any:
        import pymc as pm
        from pymc.distributions.shape_utils import change_dist_size

        resized = change_dist_size(self._distribution, axes.shape)
        return pm.modelcontext(None).register_rv(resized, "sigma", dims=axes.dims or None)

    def __repr__(self) -> str:
        from pymc.printing import str_for_dist

        return str_for_dist(self._distribution).rpartition("~")[2].strip()
