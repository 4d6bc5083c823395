"""Rewrite one factor of a formula as Python code, and evaluate it on any rows with the state of the fit.

formulaic's ``stateful_eval`` is not used. It passes its state to only one of two identical calls, as in
``I(center(x) * center(x))``, so the other would be refitted to new rows. It also hides the context from a lambda.
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesrule.inputs.formulas.factors import ROW_NUMBER
from bayesrule.inputs.formulas.syntax import FUNCTIONS, FactorSyntax, find_variable_names, is_rowwise_transform


@dataclass(frozen=True, eq=False)
class Expression:
    """The executable ``code`` of the factor ``text``. ``columns`` maps each column that it needs to its alias there.

    ``is_rowwise`` is true if the syntax proves that the value of a row depends on no other row. ``levels_code`` is the
    code of any ``levels`` argument. ``states`` has what each stateful call, such as ``center(x)``, stored at the fit.
    """

    text: str
    code: str
    columns: dict[str, str]
    is_rowwise: bool
    levels_code: str | None
    states: dict[int, dict[str, Any]] = field(default_factory=partial(defaultdict, dict))

    @classmethod
    def from_syntax(cls, text: str, syntax: FactorSyntax, column_names: Mapping[str, str]) -> Expression:
        """Rewrite the factor. ``column_names`` maps each name in the formula that refers to a column to that column."""
        names = find_variable_names(syntax.tree)
        aliases = {name: f"_column_{index}" for index, name in enumerate(names) if name in column_names}
        is_rowwise = all(
            isinstance(leaf, ast.Constant)
            or (isinstance(leaf, ast.Name) and (leaf.id in aliases or np.isscalar(syntax.context.get(leaf.id))))
            for leaf in syntax.find_leaves(syntax.tree)
        )
        rewriter, levels = _FactorRewriter(syntax, aliases), syntax.find_levels_argument()
        levels_code = None if levels is None else rewriter.generate_code(levels)
        columns = {column_names[name]: alias for name, alias in aliases.items()}
        return cls(text, rewriter.generate_code(syntax.tree), columns, is_rowwise, levels_code)

    def evaluate_factor(
        self, columns: Mapping[str, Any], context: Mapping[str, Any], labels: pd.Index | None = None
    ) -> Any:
        """Return the factor's raw value. It receives ``columns`` indexed by ``labels``, or by default 0, 1, ..."""
        return self._run_code(self.code, columns, context, labels)

    def evaluate_levels(self, columns: Mapping[str, Any], context: Mapping[str, Any]) -> pd.Index | None:
        """Return the levels that the factor declares, or None."""
        levels = None if self.levels_code is None else self._run_code(self.levels_code, columns, context)
        if isinstance(levels, int):  # hashed() takes a count
            return pd.RangeIndex(levels)
        return None if levels is None else pd.Index(list(levels), tupleize_cols=False)

    def _run_code(
        self, code: str, columns: Mapping[str, Any], context: Mapping[str, Any], labels: pd.Index | None = None
    ) -> Any:
        # These are copies, so that a function that mutates its argument affects no other term.
        arguments = {alias: columns[name].copy(deep=not self.is_rowwise) for name, alias in self.columns.items()}
        if code in arguments:
            return arguments[code]
        for column in arguments.values():
            column.index = pd.RangeIndex(len(column), name=ROW_NUMBER) if labels is None else labels
        helpers = {"_states": self.states, "_cast_booleans": _cast_booleans, "_cache_value": _cache_value}
        try:
            # This is the user's code. A result that is not finite is an error later, which names its row.
            with np.errstate(all="ignore"):
                return eval(code, {**FUNCTIONS, **context, **arguments, **helpers})
        except NameError as error:
            raise ValueError(f"{self.text} names {error.name!r}, which is not known. Pass it in context=.") from None
        except Exception as error:  # the user's code may raise anything
            hint = " For a power, write ** and not ^." if "^" in self.code else ""
            raise ValueError(f"{self.text} cannot be computed: {type(error).__name__}: {error}.{hint}") from error


class _FactorRewriter(ast.NodeTransformer):
    """Replaces column names by ``aliases``, casts booleans in arithmetic, and gives each stateful call its state."""

    def __init__(self, syntax: FactorSyntax, aliases: Mapping[str, str]) -> None:
        self.syntax, self.aliases, self.state_count = syntax, aliases, 0

    def generate_code(self, tree: ast.expr) -> str:
        return ast.unparse(self.visit(copy.deepcopy(tree)))

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self.aliases.get(node.id, node.id), node.ctx)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.BitAnd | ast.BitOr | ast.BitXor | ast.Mult):  # these are correct for booleans
            return node
        return ast.BinOp(_insert_cast(node.left), node.op, _insert_cast(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return ast.UnaryOp(node.op, _insert_cast(node.operand)) if isinstance(node.op, ast.USub) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function, callee = self.syntax.resolve_function(node), node.func
        self.generic_visit(node)
        if isinstance(callee, ast.Name):
            node.func = callee  # a column named "center" does not shadow the function
        if isinstance(function, np.ufunc) and any(types.startswith("d") for types in function.types):
            node.args = [arg if isinstance(arg, ast.Starred) else _insert_cast(arg) for arg in node.args]
        if is_rowwise_transform(function) and node.args:
            node.args[1:] = map(self._insert_cache, node.args[1:])
            for keyword in node.keywords:
                keyword.value = self._insert_cache(keyword.value)
        if getattr(function, "__is_stateful_transform__", False):
            node.keywords.append(ast.keyword("_state", ast.parse(self._allocate_state(), mode="eval").body))
        return node

    def _insert_cache(self, option: ast.expr) -> ast.expr:
        """Make an option that depends on a column, as in ``C(g, levels=g.unique())``, keep its value from the fit."""
        if isinstance(option, ast.Starred) or set(find_variable_names(option)).isdisjoint(self.aliases.values()):
            return option
        return ast.parse(f"_cache_value({self._allocate_state()}, lambda: {ast.unparse(option)})", mode="eval").body

    def _allocate_state(self) -> str:
        """Return the code for a new entry of ``Expression.states``."""
        self.state_count += 1
        return f"_states[{self.state_count}]"


def _cache_value(state: dict[str, Any], compute_value: Callable[[], Any]) -> Any:
    if not state:
        state["value"] = compute_value()
    return state["value"]


def _insert_cast(node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name("_cast_booleans"), [node])


def _cast_booleans(value: Any) -> Any:
    """Return a boolean array as floats. NumPy evaluates True + True as True, and exp(True) in half precision."""
    return value.astype(float) if getattr(getattr(value, "dtype", None), "kind", "") == "b" else value
