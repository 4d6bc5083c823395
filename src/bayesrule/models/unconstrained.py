"""A model's log density over the unconstrained point that PyMC would pass to a sampler."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bayesrule._types import Array
from bayesrule.models.named import NamedPosterior
from bayesrule.posteriors.densities import Tensor
from bayesrule.posteriors.product import require_density


class UnconstrainedSpace:
    """The free variables of ``to_pymc()`` in order, under PyMC's default transforms, in plain NumPy.

    The posterior has the same coordinates in a different order. Where a variable is a power of a parameter, as a
    variance is of sigma, its logarithm is that multiple of the posterior's coordinate. ``sizes`` has the number of
    coordinates of each variable, and ``dim`` is their sum.
    """

    def __init__(self, named: NamedPosterior) -> None:
        self._named, self._posterior = named, require_density(named.posterior)
        variables = [named.parameters[name] for name in named.free_names]
        indices = [self._posterior.get_unconstrained_index(variable.index) for variable in variables]
        self.sizes = [len(index) for index in indices]
        self.dim = sum(self.sizes)
        self._order = np.concatenate(indices)
        self._inverse_order = np.argsort(self._order)
        self._powers = np.repeat([variable.power for variable in variables], self.sizes)
        self._is_identity = bool((self._powers == 1).all() and (np.diff(self._order) > 0).all())
        self.log_jacobian = -float(np.log(np.abs(self._powers)).sum())

    def _to_posterior_coordinates(self, x: Tensor) -> Tensor:
        return x if self._is_identity else (x / self._powers)[..., self._inverse_order]

    def logp(self, x: Array) -> Array:
        """Return the log density at ``x`` (..., dim), without the likelihood of any data that involve no parameter."""
        return self._posterior.density.compute_log_density(self._to_posterior_coordinates(x)) + self.log_jacobian

    def compute_gradient(self, x: Array) -> Array:
        """Return the gradient of ``logp`` at one point."""
        gradient = self._posterior.compute_gradient(self._to_posterior_coordinates(x))
        return gradient if self._is_identity else gradient[self._order] / self._powers

    def compute_sampler_logp(self, x: Array) -> Array:
        """Return ``logp`` for a sampler that calls it often. An integrated model is compiled on the first call."""
        if self._posterior.is_nearly_standard_normal:
            return self.logp(x)
        return np.array([self.compute_logp_and_gradient(point)[0] for point in x.reshape(-1, self.dim)]).reshape(
            x.shape[:-1]
        )

    def compute_logp_and_gradient(self, x: Array) -> tuple[float, Array]:
        """Return ``logp`` and its gradient at one point. An integrated model is compiled on the first call."""
        if self._posterior.is_nearly_standard_normal:
            return float(self.logp(x)), self.compute_gradient(x)
        value, gradient = self._numba_function(np.array(x))  # a contiguous, writable copy needs no new compilation
        return float(value), gradient

    def _build_logp_graph(self, x: Tensor) -> Tensor:
        import pytensor.tensor as pt

        return self._posterior.build_logp_graph(self._to_posterior_coordinates(x), pt) + self.log_jacobian

    @cached_property
    def _numba_function(self) -> Callable[[Array], Any]:
        from bayesrule.mcmc.compilation import compile_for_numba

        return compile_for_numba(self._build_logp_graph, self.dim)

    def build_jax_logp(self) -> Callable[[Any], Any]:
        """Return ``logp`` of one point as a JAX function."""
        from bayesrule.mcmc.compilation import compile_for_jax

        return compile_for_jax(self._build_logp_graph, self.dim)

    # A broken sampler may return any values, and the check reports them.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def compute_variables(self, x: Array) -> dict[str, Array]:
        """Return each variable, with its own shape, at points ``x`` (..., dim)."""
        named = self._named
        parameters = self._posterior.from_unconstrained(self._to_posterior_coordinates(x))
        return {
            name: named.compute_values(name, parameters).reshape(*x.shape[:-1], *named.get_axes(name).shape)
            for name in named.var_names
        }

    @property
    def normal_count(self) -> int:
        """The number of normal scores per draw."""
        return self._posterior.normal_count

    def from_normal(self, z: Array) -> Array:
        """Map normal scores (..., normal_count) to exact posterior draws (..., dim)."""
        return self._posterior.map_normal_to_unconstrained(z)[..., self._order] * self._powers
