"""A finite list of actions, and a loss that takes labelled draws and one action at a time."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesrule._types import Array
from bayesrule.decision.sources.source import Sample
from bayesrule.numerics.tracing.callbacks import to_example_column, to_real_array, vectorise_elementwise
from bayesrule.numerics.tracing.independence import SUBSET_DRAW_COUNT, is_numerically_equal, validate_draw_independence


@dataclass(frozen=True, eq=False)
class NamedActions:
    """``loss`` is called with one of ``options``, and results show the corresponding one of ``names``."""

    names: list[Any]
    options: list[Any]
    loss: Any

    @classmethod
    def from_arguments(cls, actions: Any, loss: Any) -> NamedActions:
        """Validate the ``actions`` and the ``loss`` of ``decide`` or ``evsi``."""
        if isinstance(actions, str) or not np.iterable(actions):
            raise TypeError(f"actions must be a list or a dict, not {type(actions).__name__}.")
        if not callable(loss):
            raise TypeError(f"loss must be a function, not {type(loss).__name__}.")
        items: Any = np.asarray(actions) if isinstance(actions, xr.DataArray) else actions
        names = [item.item() if isinstance(item, np.generic) else item for item in items]
        if not names:
            raise ValueError("actions is empty.")
        return cls(names, list(actions.values()) if isinstance(actions, Mapping) else names, loss)

    def iterate_losses(self, sample: Sample, validate: bool = False) -> Iterator[Array]:
        """Yield each action's losses, as (draw,), or as a scalar if they do not depend on theta.

        With ``validate``, raise if a loss is NaN, or if its value for one draw depends on other draws.
        """
        theta = sample.to_xarray()
        for option in self.options:
            losses = self._compute_losses(option, theta)

            def compute_subset(index: Array, option: Any = option) -> Array:
                return np.broadcast_to(self._compute_losses(option, theta.isel(draw=index)), len(index))

            if validate:
                validate_not_nan(option, losses)
                subject = f"The loss of {option!r} must give one number a draw, but it"
                validate_draw_independence(subject, np.broadcast_to(losses, sample.draw_count), compute_subset)
            yield losses

    def iterate_series(self, sample: Sample) -> Iterator[Array]:
        """Yield each action's losses, always as (draw,)."""
        return (np.broadcast_to(losses, sample.draw_count) for losses in self.iterate_losses(sample))

    def is_random(self, sample: Sample) -> bool:
        """Return whether two calls of the loss on the same draws differ."""
        subset = sample.take(np.arange(SUBSET_DRAW_COUNT) % sample.draw_count)
        return not all(map(is_numerically_equal, self.iterate_series(subset), self.iterate_series(subset), strict=True))

    @np.errstate(all="ignore")  # the user's loss
    def _compute_losses(self, option: Any, theta: xr.DataArray | xr.Dataset) -> Array:
        values = np.asarray(self._call_loss(option, theta))
        if values.shape not in ((), (theta.sizes["draw"],)):
            raise ValueError(f"The loss must give one number a draw, but gave shape {values.shape} for {option!r}.")
        return to_real_array("The loss", values)

    def _call_loss(self, option: Any, theta: xr.DataArray | xr.Dataset) -> Any:
        """Call the loss on read-only draws, or failing that on a writable copy, or on one number at a time."""
        with suppress(TypeError, ValueError):
            return self.loss(theta.copy(deep=False), option)
        try:
            return self.loss(theta.copy(deep=True), option)
        except TypeError, ValueError:
            if isinstance(theta, xr.Dataset) or theta.ndim > 1:
                raise
        return vectorise_elementwise(lambda x: self.loss(x, option), "The loss", (to_example_column(theta.values),))(
            theta.values
        )


def validate_not_nan(option: Any, losses: Array) -> None:
    if np.isnan(losses).any():
        raise ValueError(f"The loss of {option!r} is NaN for some values of theta.")
