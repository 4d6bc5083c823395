"""The base class of losses whose parameters may differ by element."""

from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from bayesrule._display import format_numbers
from bayesrule._types import Array, Operand
from bayesrule.decision.losses.base import Loss, broadcast_parameter
from bayesrule.distributions.base import Immutable
from bayesrule.inputs.arrays import LabelledArray, align_arrays, copy_read_only, read_array
from bayesrule.inputs.axes import Axes


class CatalogueLoss(Immutable, Loss):
    """A vectorised loss. Each attribute in ``_parameter_names`` is a float, or an array along ``axes``."""

    _parameter_names: ClassVar[tuple[str, ...]] = ()

    def _set_parameters(self, *parameters: LabelledArray) -> None:
        aligned = align_arrays(*(parameter.require_finite() for parameter in parameters))
        axes = aligned[0].axes
        values = {item.name: copy_read_only(item.values) if axes.dims else float(item.values) for item in aligned}
        self._set_attributes(axes=axes, **values)

    def _compute_loss(self, theta: Any, action: Any) -> Any:
        raise NotImplementedError

    def __call__(self, theta: Operand, action: Operand) -> Any:
        if isinstance(theta, xr.DataArray) and self.axes.dims and theta.ndim:
            trailing_axes = read_array("theta", theta).axes[-len(self.axes.dims) :]
            return self._replace(**self._broadcast_parameters(trailing_axes))._compute_loss(theta, action)
        return self._compute_loss(theta, action)

    def _broadcast_parameters(self, axes: Axes) -> dict[str, Array]:
        return {
            name: broadcast_parameter(LabelledArray(name, getattr(self, name), self.axes), axes)
            for name in self._parameter_names
        }

    def align_parameters(self, axes: Axes) -> Self:
        if not self.axes.dims:
            return self
        flattened = {name: values.ravel() for name, values in self._broadcast_parameters(axes).items()}
        return self._replace(axes=Axes.from_shape((axes.size,)), **flattened)

    def take(self, index: Any) -> Self:
        if not self.axes.dims:
            return self
        return self._replace(**{name: getattr(self, name)[index] for name in self._parameter_names})

    def bind_args(self, args: tuple[LabelledArray, ...]) -> Loss:
        raise TypeError(
            f"{type(self).__name__} takes no args=. A catalogue loss takes its own parameters by element, as in "
            "Asymmetric(under=[1, 3, 9], over=1)."
        )

    def vectorise_function(self, theta: Array, actions: Array, integers: bool = False) -> Loss:
        return self

    def _build_hash_key(self) -> tuple[Any, ...]:
        labels = map(tuple, self.axes.build_coords().values())
        return type(self), *labels, *(np.asarray(getattr(self, name)).tobytes() for name in self._parameter_names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CatalogueLoss) and self._build_hash_key() == other._build_hash_key()

    def __hash__(self) -> int:
        return hash(self._build_hash_key())

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={format_numbers(getattr(self, name))}" for name in self._parameter_names)
        return f"{type(self).__name__}({parameters})"
