"""Target posteriors for a sampler, with their log densities on the unconstrained scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesrule._display import format_items
from bayesrule._types import Array, Numbers, Seed
from bayesrule.models.base import ConjugateModel, get_named_posterior
from bayesrule.models.hard_models import HARD_MODELS
from bayesrule.models.standard_models import build_standard_models
from bayesrule.models.unconstrained import UnconstrainedSpace
from bayesrule.recognition.entry import to_conjugate_model

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """A posterior for a sampler to draw from.

    A point ``x`` holds the free variables of ``to_pymc()`` in order, under PyMC's default transforms.

    Attributes
    ----------
    name : str
        The label in reports.
    model : ConjugateModel
        The model that gives the exact posterior.
    """

    name: str
    model: ConjugateModel
    _calls: list[int] = field(default_factory=lambda: [0], init=False)

    @cached_property
    def space(self) -> UnconstrainedSpace:
        named = get_named_posterior(self.model)
        return UnconstrainedSpace(named if named.predictive is None else named.predictive.solve_jointly())

    @cached_property
    def dim(self) -> int:
        """The length of an unconstrained point."""
        return self.space.dim

    def to_pymc(self) -> "pm.Model":
        """Return the target as a ``pm.Model``."""
        return self.model.to_pymc()

    @property
    def calls(self) -> int:
        """The number of points at which ``logp`` and ``logp_and_grad`` have been evaluated."""
        return self._calls[0]

    @np.errstate(all="ignore")  # evaluates the model's graph at the sampler's trial points
    def logp_and_grad(self, x: Numbers) -> tuple[float, Array]:
        """Return the log density at one unconstrained point, Jacobian included, and its gradient."""
        value, gradient = self.space.compute_logp_and_gradient(self._validate_point(np.asarray(x, dtype=float)))
        self._calls[0] += 1
        return -math.inf if math.isnan(value) else value, gradient

    @np.errstate(all="ignore")  # evaluates the model's graph at the sampler's trial points
    def logp(self, x: Numbers) -> float | Array:
        """Return the log density at one unconstrained point, or at each row of ``(n, dim)``, Jacobian included."""
        points = np.asarray(x, dtype=float)
        if points.ndim == 2 and points.shape[1] == self.dim:
            self._calls[0] += len(points)
            values = self.space.compute_sampler_logp(points)
            return np.where(np.isnan(values), -np.inf, values)
        value = float(self.space.compute_sampler_logp(self._validate_point(points)))
        self._calls[0] += 1
        return -math.inf if math.isnan(value) else value

    def _validate_point(self, x: Array) -> Array:
        if x.size != self.dim or x.ndim > 1:
            raise ValueError(
                f"x must be one point of shape ({self.dim},), or for logp points of shape (n, {self.dim}), but has "
                f"shape {x.shape}."
            )
        return x.reshape(self.dim)

    @cached_property
    def jax_logp(self) -> Callable[[Any], Any]:
        """``logp`` of one point, as a function that JAX can trace. It needs JAX.

        It comes from PyMC's own conversion, whose first import turns on JAX's 64-bit mode.
        """
        return self.space.build_jax_logp()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the compiled densities, which are rebuilt on demand."""
        return {"name": self.name, "model": self.model, "_calls": [0]}

    def initial_point(self, seed: Seed = None) -> Array:
        """Return a random initial point within two posterior standard deviations of the centre, in every direction."""
        return self.space.from_normal(np.random.default_rng(seed).uniform(-2, 2, self.space.normal_count))

    def __repr__(self) -> str:
        return f"Target({self.name!r}, dim={self.dim})"


def standard_targets() -> list[Target]:
    """Return the standard suite of targets.

    Examples
    --------
    >>> br.standard_targets()[:2]
    [Target('plain normal', dim=1), Target('skew near a boundary', dim=1)]
    """
    return [Target(name, model) for name, model in build_standard_models().items()]


def hard_targets() -> list[Target]:
    """Return a second suite, in which few samplers pass every target.

    Examples
    --------
    >>> br.hard_targets()[0]
    Target('centred eight schools', dim=10)
    """
    return [build_named_target(name) for name in HARD_MODELS]


def build_named_target(name: str) -> Target:
    """Return the standard or hard target called ``name``."""
    if name in HARD_MODELS:
        return Target(name, to_conjugate_model(HARD_MODELS[name]()))
    if name not in (standard := build_standard_models()):
        raise ValueError(
            f"No target is called {name!r}. Valid names are {format_items([*standard, *HARD_MODELS], 30)}."
        )
    return Target(name, standard[name])
