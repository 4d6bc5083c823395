"""Graph rewrites that remove catastrophic cancellation from PyMC's log densities at extreme parameters."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.elemwise import DimShuffle

from bayesrule.recognition.graph.structure import get_operation_name

# From this argument on, Stirling's series to its term in 1 / x is exact to 3e-15. Below it, gammaln is to 2e-11.
MIN_STIRLING_ARGUMENT = 1e4


@dataclass(frozen=True, eq=False)
class _Summand:
    sign: int
    variable: Any


def _strip_leading_axes(variable: Any) -> Any:
    """Remove the axes of length 1 that broadcasting adds again."""
    while variable.owner and isinstance(variable.owner.op, DimShuffle) and variable.owner.op.is_left_expand_dims:
        (variable,) = variable.owner.inputs
    return variable


def _get_operation(variable: Any) -> str | None:
    return get_operation_name(variable.owner) if variable.owner else None


def _is_constant(variable: Any) -> bool:
    return all(isinstance(leaf, Constant | SharedVariable) for leaf in graph_inputs([variable]))


def _iterate_summands(variable: Any, sign: int = 1) -> Iterator[_Summand]:
    variable = _strip_leading_axes(variable)
    name = _get_operation(variable)
    if name not in ("Add", "Sub"):
        yield _Summand(sign, variable)
        return
    for position, operand in enumerate(variable.owner.inputs):
        yield from _iterate_summands(operand, -sign if (name, position) == ("Sub", 1) else sign)


def _split_constant(variable: Any) -> tuple[dict[Any, int], Any]:
    """Return the terms of a sum that depend on unknowns, with their multiplicities, and the sum of the others."""
    counts, constant = Counter[Any](), pt.constant(0.0, dtype="float64")
    for summand in _iterate_summands(variable):
        term = summand.variable
        if _is_constant(term):
            constant += summand.sign * term
        elif _get_operation(term) == "TrueDiv" and isinstance(_strip_leading_axes(term.owner.inputs[1]), Constant):
            divisor = _strip_leading_axes(term.owner.inputs[1])
            numerator_counts, numerator_constant = _split_constant(term.owner.inputs[0])
            counts.update({(key, divisor.signature()): summand.sign * count for key, count in numerator_counts.items()})
            constant += summand.sign * numerator_constant / divisor
        else:
            counts[term] += summand.sign
    return {key: count for key, count in counts.items() if count}, constant


def _build_log_gamma_ratio(numerator: Any, denominator: Any, difference: Any) -> Any:
    """Return gammaln(numerator) - gammaln(denominator), where ``difference`` is numerator - denominator, unrounded."""
    is_large = pt.minimum(numerator, denominator) > MIN_STIRLING_ARGUMENT
    # Where the series is not used, its arguments are replaced so that its gradient is finite.
    step = pt.switch(is_large, difference, 0.0)
    start = pt.maximum(denominator, MIN_STIRLING_ARGUMENT)
    end, relative_step = start + step, step / start
    series = (end - 0.5) * pt.log1p(relative_step) + step * (pt.log(start) - 1) - relative_step / (12 * end)
    return pt.switch(is_large, series, pt.gammaln(numerator) - pt.gammaln(denominator))


@node_rewriter([pt.add, pt.sub])  # type: ignore[untyped-decorator]
def pair_log_gammas(fgraph: Any, node: Any) -> list[Any] | None:
    """Compute gammaln(x + a) - gammaln(x + b) in a sum, for constants a and b, without loss of digits at large x."""
    (output,) = node.outputs
    summands = list(_iterate_summands(output))
    log_gammas = [term for term in summands if _get_operation(term.variable) == "GammaLn"]
    log_gammas = [term for term in log_gammas if not _is_constant(term.variable)]
    arguments = {term: _split_constant(term.variable.owner.inputs[0]) for term in log_gammas}
    ratios = []
    for positive in (term for term in log_gammas if term.sign > 0):
        counts, constant = arguments[positive]
        matches = (term for term in log_gammas if term.sign < 0 and term in summands and arguments[term][0] == counts)
        if negative := next(matches, None):
            numerator, denominator = (term.variable.owner.inputs[0] for term in (positive, negative))
            ratios.append(_build_log_gamma_ratio(numerator, denominator, constant - arguments[negative][1]))
            summands = [term for term in summands if term not in (positive, negative)]
    if not ratios or output.dtype != "float64":
        return None
    total = pt.add(*ratios, *(term.variable if term.sign > 0 else -term.variable for term in summands))
    return [pt.atleast_Nd(total, n=output.ndim)]


@node_rewriter([pt.log])  # type: ignore[untyped-decorator]
def stabilise_log_complement(fgraph: Any, node: Any) -> list[Any] | None:
    """Compute log(1 - sigmoid(x)) as -softplus(x). PyTensor's own rewrite matches only a canonical graph."""
    (difference,) = node.inputs
    if _get_operation(difference) != "Sub":
        return None
    one, probability = map(_strip_leading_axes, difference.owner.inputs)
    if _get_operation(probability) != "Sigmoid" or not isinstance(one, Constant):
        return None
    if one.data.size != 1 or one.data.item() != 1:
        return None
    return [pt.atleast_Nd(-pt.softplus(probability.owner.inputs[0]), n=difference.ndim)]
