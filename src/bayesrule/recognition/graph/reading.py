"""Convert a ``pm.Model`` to plain float64 tensor graphs, with a placeholder input for each free variable."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import FunctionGraph, ancestors, clone_replace, graph_replace, node_rewriter, rewrite_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.shape import Transpose

from bayesrule._types import Array
from bayesrule.inputs.axes import Axes
from bayesrule.mcmc.interpreter import build_interpreter
from bayesrule.models.traces import make_unique_name
from bayesrule.recognition.errors import build_unsolvable_error
from bayesrule.recognition.graph.array_ops import STABILISING_REWRITES, rewrite_copy
from bayesrule.recognition.graph.nodes import Node, SymbolicDistribution
from bayesrule.recognition.graph.precision import promote_graph
from bayesrule.recognition.graph.snapshot import InnerArrays
from bayesrule.recognition.graph.structure import Structure, get_operation_name, is_float


@node_rewriter([Sum])  # type: ignore[untyped-decorator]
def _remove_scalar_sum(fgraph: Any, node: Any) -> list[Any] | None:
    """The density of ``pm.CAR`` sums a scalar over its last axis, which runs only once PyTensor has optimised it."""
    (summand,) = node.inputs
    return None if summand.ndim else [summand.astype(node.outputs[0].dtype)]


DENSITY_REWRITES = in2out(local_check_parameter_to_ninf_switch, _remove_scalar_sum)
# The conjugate families whose parameters each broadcast to the shape of the variable.
ELEMENTWISE_FAMILIES = {
    *("normal", "binomial", "bernoulli", "beta", "uniform"),
    *("invgamma", "gamma", "exponential", "poisson"),
}
LENGTH_REMEDY = "Give pm.set_data new values for all the data of one length, including the observed, and new coords."


class Graph:
    """The variables of a model, as tensors over the placeholders ``inputs``, whose shapes are ``shapes``.

    ``free`` and ``observed`` are its random variables. ``deterministics`` maps names to tensors, and includes any free
    variable of length 0. ``potentials`` maps each Potential to the free variables on which it depends.
    The model's log density is a graph over other placeholders, ``unconstrained_inputs``.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.inner_arrays = InnerArrays(model)
        self.inputs: dict[str, Any] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._replacements = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        with self.use_float_type(), self.explain_errors(*model.free_RVs):
            self._all_shapes = {name: tuple(map(int, shape)) for name, shape in model.eval_rv_shapes().items()}
        for rv in model.free_RVs:
            shape = self._all_shapes[rv.name]
            if 0 in shape:
                self._replacements[rv] = _match_type(rv, pt.constant(np.zeros(shape)))
            else:
                self.inputs[rv.name], self.shapes[rv.name] = _create_placeholder(rv), shape
                self._replacements[rv] = _match_type(rv, pt.specify_shape(self.inputs[rv.name], rv.type.shape))
        self.free = [self._read_node(model[name]) for name in self.inputs]
        self.observed = [self._read_node(rv) for rv in model.observed_RVs]
        empty = [rv for rv in model.free_RVs if rv.name not in self.inputs]
        self.deterministics = {variable.name: self.to_tensor(variable) for variable in [*empty, *model.deterministics]}
        for name, output in self.deterministics.items():
            _validate_nonrandom(name, [output])
        parameters = [parameter for node in self.free + self.observed for parameter in node.parameters]
        self.structure = Structure([*parameters, *self.deterministics.values()], self.inputs)
        self.potentials = {potential.name: self._find_free_ancestors([potential]) for potential in model.potentials}

    def find_unknowns(self, output: Any) -> frozenset[str]:
        """Return the free variables on which the values of a tensor over ``inputs`` depend."""
        return Structure([output], self.inputs).get_unknowns(output)

    def find_parents(self, node: Node) -> frozenset[str]:
        """Return the free variables on which the parameters of ``node`` depend."""
        if node.parameters:
            return frozenset().union(*map(self.structure.get_unknowns, node.parameters))
        owner = self.model[node.name].owner
        # The density of the observed part of a vector depends on its missing part, an output of the same operation.
        siblings = [] if node.name in self.inputs else [rv for rv in owner.outputs if rv in self.model.free_RVs]
        return self._find_free_ancestors([*owner.inputs, *siblings])

    def _find_free_ancestors(self, variables: Sequence[Any]) -> frozenset[str]:
        """Return the free variables that ``variables`` of the model use, even if only for their shapes."""
        used = set(ancestors(variables, blockers=self.model.basic_RVs))
        return frozenset(name for name in self.inputs if self.model[name] in used)

    def use_float_type(self) -> Any:
        """Return a context in which ``floatX`` is that of the model, as PyMC needs in order to rebuild parts of it."""
        dtypes = {rv.dtype for rv in self.model.basic_RVs}
        is_single = "float32" in dtypes and "float64" not in dtypes
        return pytensor.config.change_flags(floatX="float32" if is_single else "float64")

    def to_tensor(self, variable: Any) -> Any:
        """Return a variable of the model as a plain float64 tensor over ``inputs``."""
        (tensor,) = _replace_variables([variable], self._replacements)
        return promote_graph(tensor, self.inputs.values())

    def _read_node(self, rv: Any) -> Node:
        is_free = rv.name in self.inputs
        transform = getattr(self.model.rvs_to_transforms.get(rv), "name", None) if is_free else None
        if is_free and type(rv.owner.op).__name__ == "MixtureRV" and (mixture := self._read_mixture(rv)):
            return Node(
                rv.name, *mixture, self.inputs[rv.name], self.build_axes(rv.name, self.shapes[rv.name]), transform
            )
        distribution = self.read_distribution(rv, rv.name)
        value = self.inputs[rv.name] if is_free else self._read_data(rv)
        shape = self.shapes[rv.name] if is_free else value.shape
        axis_order = _get_axis_order(rv)
        if distribution.family in ELEMENTWISE_FAMILIES or distribution.family == "multivariate_normal":
            parameters = distribution.parameters[: None if distribution.family in ELEMENTWISE_FAMILIES else 1]
            self._validate_lengths(rv, parameters, tuple(shape[axis] for axis in axis_order))
        axes = self.build_axes(rv.name, shape)
        if axis_order == sorted(axis_order):
            return Node(rv.name, [distribution], None, value, axes, transform)
        if is_free:
            return Node(rv.name, [distribution], None, value, axes, transform, axis_order)
        return Node(rv.name, [distribution], None, value.transpose(axis_order), axes.transpose(axis_order), transform)

    def _read_mixture(self, rv: Any) -> tuple[list[SymbolicDistribution], Any] | None:
        """Return the components and the weights of a mixture of ``ELEMENTWISE_FAMILIES``, or None for any other."""
        _, weights, *component_rvs = rv.owner.inputs
        if any(isinstance(component.owner.op, OpFromGraph) for component in component_rvs):
            return None
        # PyMC sizes a component by the shape of a draw of itself, which does not make its values random.
        components = [self.read_distribution(component, rv.name, validates_size=False) for component in component_rvs]
        weights = self.to_tensor(weights)
        if _is_random([weights]) or any(component.family not in ELEMENTWISE_FAMILIES for component in components):
            return None
        if len(components) > 1:
            return components, weights
        # The components lie along the last axis of one distribution.
        count = self.evaluate_constant(weights).shape[-1]
        stacked = [parameter * np.ones(count) for parameter in components[0].parameters]
        unstacked = ([parameter[..., index] for parameter in stacked] for index in range(count))
        return [SymbolicDistribution(components[0].family, parameters) for parameters in unstacked], weights

    def read_distribution(self, rv: Any, name: str, validates_size: bool = True) -> SymbolicDistribution:
        """Return the family and the parameters of ``rv``, which is the variable ``name`` or an unnamed part of it."""
        owner = strip_transposes(rv).owner
        op = owner.op
        if type(op).__name__ == "MinibatchRandomVariable":
            raise build_unsolvable_error(f"{name!r} has a total_size, which rescales its likelihood")
        family = getattr(op, "name", None) or type(op).__name__.removesuffix("RV")
        if hasattr(op, "core_dims"):  # a pymc.dims variable, whose parameters are aligned by name
            batch_dims = [dim for dim in rv.dims if dim not in op.core_dims[1]]
            parameters = [
                tensor.values.dimshuffle(
                    [tensor.dims.index(d) if d in tensor.dims else "x" for d in (*batch_dims, *core)]
                )
                for tensor, core in zip(owner.inputs[1 + len(op.extra_dims) :], op.core_dims[0], strict=True)
            ]
        elif _has_readable_parameters(op):
            parameters = list(op.dist_params(owner))
        else:
            return SymbolicDistribution(type(op).__name__, [])
        parameters = [self.to_tensor(tensor) for tensor in parameters if isinstance(tensor.type, pt.TensorType)]
        if isinstance(op, OpFromGraph):  # such a distribution, a mixture for example, may contain unnamed ones
            return SymbolicDistribution(family, [] if _is_random(parameters) else parameters)
        sizes = [op.size_param(owner)] if validates_size and not hasattr(op, "core_dims") else []
        _validate_nonrandom(name, parameters + [self.to_tensor(size) for size in sizes if _is_random([size])])
        return SymbolicDistribution(family, parameters)

    def _read_data(self, rv: Any) -> Array:
        observed = self.model.rvs_to_values[rv]
        if observed.owner and get_operation_name(observed.owner) == "Cast" and rv.dtype.startswith("int"):
            (observed,) = observed.owner.inputs  # the cast would truncate a count of 2.5 to 2
        tensor = self.to_tensor(observed.transpose(*rv.dims) if hasattr(observed.type, "dims") else observed)
        _validate_nonrandom(rv.name, [tensor])
        with self.explain_errors(rv):
            values = self.evaluate_constant(tensor)
        if not np.isfinite(values).all():
            raise ValueError(f"The observed values of {rv.name!r} are not all finite.")
        return values

    def get_observed_array(self, node: Node) -> xr.DataArray:
        """Return a labelled copy of the data of ``node``, with its dimensions in the model's order."""
        inverse_order = np.argsort(_get_axis_order(self.model[node.name]))
        return node.axes.to_data_array(node.value.copy()).transpose(*(node.axes.dims[axis] for axis in inverse_order))

    def _validate_lengths(self, rv: Any, parameters: list[Any], shape: tuple[int, ...]) -> None:
        """Raise unless each of ``parameters`` broadcasts to ``shape`` under PyTensor's rules."""
        with self.explain_errors(rv):
            for parameter in parameters:
                static_shape = parameter.type.shape
                actual_shape = self.evaluate_constant(parameter).shape if None in static_shape else static_shape
                # PyTensor broadcasts an axis of length 1 only if that is its static length.
                trailing_axes = zip(static_shape[::-1], actual_shape[::-1], shape[::-1], strict=False)
                if any(static != 1 and actual != expected for static, actual, expected in trailing_axes):
                    raise ValueError(f"it has shape {shape}, but a parameter has shape {actual_shape}")

    @contextmanager
    def explain_errors(self, *variables: Any) -> Iterator[None]:
        """Convert an error from evaluating ``variables`` to a ``ValueError`` that names them and their data."""
        try:
            yield
        except (ValueError, IndexError, AssertionError) as error:
            values = [self.model.rvs_to_values.get(variable, variable) for variable in variables]
            used = set(ancestors([*variables, *values]))
            containers = [data for data in self.model.data_vars if data in used]
            shapes = "".join(f" {data.name!r} has shape {data.get_value(borrow=True).shape}." for data in containers)
            names = ", ".join(repr(variable.name) for variable in variables)
            cause = str(error).partition("\n")[0].strip(" .")
            remedy = LENGTH_REMEDY if containers else "Check the shapes of its data and parameters."
            raise ValueError(f"The lengths or values in {names} are inconsistent: {cause}.{shapes} {remedy}") from error

    def build_axes(self, name: str, shape: tuple[int, ...]) -> Axes:
        """Return the dims and labels of a variable. Each axis gets a distinct name, even if its dims are (a, a)."""
        declared_dims = self.model.named_vars_to_dims.get(name) or (None,) * len(shape)
        default_dims = Axes.from_shape(shape, f"{name}_dim").dims
        dims, labels = list[str](), list[pd.Index | None]()
        for dim, default_dim, length in zip(declared_dims, default_dims, shape, strict=True):
            if dim is None or dim in dims:
                dims.append(make_unique_name(dim or default_dim, {*dims, *self.model.named_vars, *self.model.coords}))
            else:
                dims.append(dim)
            if dim is not None and dim in self.model.coords and (expected := self._get_dim_length(dim)) != length:
                raise ValueError(
                    f"{name!r} has {length:,} elements along {dim!r}, but that dimension has length {expected:,}. "
                    + LENGTH_REMEDY
                )
            coords = self.model.coords.get(dim)
            labels.append(None if coords is None else pd.Index(list(coords), tupleize_cols=False))
        return Axes(tuple(dims), shape, tuple(labels))

    def _get_dim_length(self, dim: str) -> int:
        coords = self.model.coords[dim]
        return (
            int(self.evaluate_constant(self.to_tensor(self.model.dim_lengths[dim]))) if coords is None else len(coords)
        )

    @cached_property
    def default_inputs(self) -> dict[Any, Array]:
        """An array of ones for each placeholder in ``inputs``."""
        return {tensor: np.ones(self.shapes[name], tensor.dtype) for name, tensor in self.inputs.items()}

    def compile_function(self, output: Any) -> Callable[[Mapping[str, Array]], Array]:
        """Return ``output`` as a function of the values of free variables, by name. Any that is omitted is set to 1."""
        self.inner_arrays.validate_unchanged()
        function = build_interpreter(list(self.inputs.values()), [output])
        defaults = dict(zip(self.inputs, self.default_inputs.values(), strict=True))
        return lambda values: function(*{**defaults, **values}.values())[0]

    def evaluate_constant(self, output: Any) -> Array:
        """Return the float64 value of ``output``, with any free variable set to 1."""
        return output.data.astype(float) if isinstance(output, pt.TensorConstant) else self.compile_function(output)({})

    @cached_property
    def _value_variables(self) -> dict[str, Any]:
        return {name: self.model.rvs_to_values[self.model[name]] for name in self.inputs}

    @cached_property
    def unconstrained_inputs(self) -> dict[str, Any]:
        """A placeholder for the unconstrained values of each free variable."""
        return {name: _create_placeholder(value) for name, value in self._value_variables.items()}

    @cached_property
    def unconstrained_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: self._all_shapes[value.name] for name, value in self._value_variables.items()}

    @cached_property
    def _value_replacements(self) -> dict[Any, Any]:
        replacements = {self.model.rvs_to_values[rv]: self._replacements[rv] for rv in self.model.free_RVs}
        for name, value in self._value_variables.items():
            replacements[value] = _match_type(
                value, pt.specify_shape(self.unconstrained_inputs[name], value.type.shape)
            )
        return replacements

    def _convert_value_graphs(self, outputs: list[Any]) -> list[Any]:
        """Return graphs over PyMC's value variables as plain float64 tensors over ``unconstrained_inputs``."""
        with self.use_float_type():
            graph = FunctionGraph(outputs=_replace_variables(outputs, self._value_replacements), clone=False)
            DENSITY_REWRITES.rewrite(graph)
        return [promote_graph(output, self.unconstrained_inputs.values()) for output in graph.outputs]

    def build_constrained_value(self, node: Node) -> Any:
        """Return the value of a free variable, as a tensor over ``unconstrained_inputs``."""
        with self.use_float_type():
            return self._convert_value_graphs(self.model.replace_rvs_by_values([self.model[node.name]]))[0]

    def build_unconstrained_value(self, node: Node) -> Any:
        """Return the unconstrained value of a transformed variable, as a tensor over ``inputs``."""
        rv = self.model[node.name]
        with self.use_float_type():
            unconstrained = self.model.rvs_to_transforms[rv].forward(rv, *rv.owner.inputs)
        return self.to_tensor(unconstrained)

    @cached_property
    def _log_terms(self) -> dict[str, Any]:
        names = [node.name for node in self.free + self.observed if node.axes.size] + list(self.potentials)
        with self.use_float_type():
            try:
                terms = self.model.logp([self.model[name] for name in names], sum=False)
            except (RuntimeError, ValueError) as error:
                reason = f"PyMC cannot compute its log density ({str(error).splitlines()[0]})"
                raise build_unsolvable_error(reason) from error
        terms = self._convert_value_graphs(terms)
        for name, term in zip(names, terms, strict=True):
            _validate_nonrandom(name, [term])
        return dict(zip(names, rewrite_copy(terms, STABILISING_REWRITES), strict=True))

    def get_log_terms(self, names: Sequence[str]) -> list[Any]:
        """Return PyMC's elementwise log density of some variables and Potentials, over ``unconstrained_inputs``."""
        return [self._log_terms[name] for name in names if name in self._log_terms]

    def bind_inputs(self, output: Any, unconstrained_values: dict[str, Any]) -> Any:
        """Return ``output`` with tensors or arrays for its ``unconstrained_inputs``, and constants for its data."""
        values = {
            tensor: pt.as_tensor(unconstrained_values[name]) for name, tensor in self.unconstrained_inputs.items()
        }
        values |= {data: data.get_value() for data in ancestors([output]) if isinstance(data, SharedVariable)}
        return graph_replace(output, {old: old.type.filter_variable(new) for old, new in values.items()}, strict=False)

    def compile_log_density(self) -> Callable[..., float]:
        """Return the model's log density, as a function with one unconstrained argument per free variable."""
        function = build_interpreter(list(self.unconstrained_inputs.values()), list(self._log_terms.values()))
        return lambda *values: float(sum(term.sum() for term in function(*values)))


def _replace_variables(outputs: list[Any], replacements: dict[Any, Any]) -> list[Any]:
    """Return a copy of ``outputs`` after ``replacements``, with each operation on named dims lowered to tensors."""
    tensors = [output.values if hasattr(output.type, "dims") else output for output in outputs]
    tensors = clone_replace(tensors, replacements, rebuild_strict=False)
    if any(hasattr(variable.type, "dims") for variable in ancestors(tensors)):
        return rewrite_graph(tensors, include=("lower_xtensor",), clone=False)
    return tensors


def _create_placeholder(variable: Any) -> Any:
    # It has no name, since PyTensor mistakes some names for dtypes.
    dtype = "float64" if is_float(variable) else variable.dtype
    return pt.tensor(dtype=dtype, shape=tuple(1 if length == 1 else None for length in variable.type.shape))


def _match_type(variable: Any, tensor: Any) -> Any:
    """Return ``tensor`` with the dtype of ``variable``, and with its named dims if it has any."""
    tensor = tensor.astype(variable.dtype)
    return as_xtensor(tensor, dims=variable.dims) if hasattr(variable.type, "dims") else tensor


def strip_transposes(rv: Any) -> Any:
    """Return the random variable that ``pymc.dims`` transposed to the order of the user's ``dims``."""
    while isinstance(rv.owner.op, Transpose):
        (rv,) = rv.owner.inputs
    return rv


def _get_axis_order(rv: Any) -> list[int]:
    """Return the permutation of the axes of ``rv`` that puts its core dimensions last, as in its parameters."""
    op = strip_transposes(rv).owner.op
    core_axes = [rv.dims.index(dim) for dim in op.core_dims[1]] if hasattr(op, "core_dims") else []
    return [axis for axis in range(rv.ndim) if axis not in core_axes] + core_axes


def _has_readable_parameters(op: Any) -> bool:
    """Return whether ``op`` is built in and has a signature, which ``pm.Truncated`` lacks, to locate its parameters."""
    has_signature = getattr(op, "extended_signature", "") is not None
    return type(op).__module__.startswith(("pymc.", "pytensor.")) and hasattr(op, "dist_params") and has_signature


def _is_random(outputs: Sequence[Any]) -> bool:
    return any(isinstance(variable.type, RandomType) for variable in ancestors(outputs))


def _validate_nonrandom(name: str, tensors: Sequence[Any]) -> None:
    if _is_random(tensors):
        raise build_unsolvable_error(
            f"{name!r} depends on a random draw that is not a variable of the model, as from pm.Minibatch or .dist()"
        )
