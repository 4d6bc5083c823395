"""Static analysis of one factor of a formula, such as ``x`` or ``np.log(x + 1)``, on its Python syntax tree."""

import ast
import builtins
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

# The names that every formula may use. formulaic's exp10 computes x**10, so it is overridden.
FUNCTIONS: dict[str, Any] = vars(builtins) | TRANSFORMS | {"exp10": partial(np.power, 10.0)}
# These transform each row of their first argument independently, once the fit has fixed their state.
ROWWISE_TRANSFORMS = [
    TRANSFORMS[name] for name in ("I", "C", "center", "scale", "standardize", "poly", "bs", "cc", "cr")
]
# Methods whose argument is a lookup table, and not a column.
LOOKUP_METHODS = ("map", "isin", "replace")
# A string literal, or a column name in backticks.
QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`(?P<name>[^`]*)`""")


def parse_factor(factor: Any) -> ast.expr:
    """Return the syntax tree of formulaic's ``factor``. A column is an ``ast.Name``, even if it was quoted."""
    if factor.eval_method.value == "lookup":
        return ast.Name(factor.expr)
    code = QUOTED.sub(lambda match: match[0] if match["name"] is None else f"Q({match['name']!r})", factor.expr)
    return _NameUnquoter().visit(ast.parse(code.strip(), mode="eval").body)


class _NameUnquoter(ast.NodeTransformer):
    """Replaces ``Q("a b")`` by the name ``a b``."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return ast.Name(name)
        return self.generic_visit(node)


def find_variable_names(tree: ast.expr) -> list[str]:
    """Return the free variables, which exclude called functions and the variables of a lambda or a comprehension."""
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return list(dict.fromkeys(node.id for node in names if node.id not in bound))


def find_called_names(tree: ast.expr) -> list[str]:
    return [node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]


def is_rowwise_transform(function: Any) -> bool:
    return any(function is transform for transform in ROWWISE_TRANSFORMS)


@dataclass(frozen=True, eq=False)
class FactorSyntax:
    """The syntax ``tree`` of a factor, and the user's ``context`` of functions and constants."""

    tree: ast.expr
    context: Mapping[str, Any]

    def resolve_function(self, node: ast.AST) -> Any:
        """Return the function that ``node`` calls by name or as an attribute of NumPy, or else None."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return self.context.get(name, FUNCTIONS.get(name))
            case ast.Call(func=ast.Attribute(value=ast.Name(id=module), attr=name)):
                return getattr(np, name, None) if self.context.get(module, FUNCTIONS.get(module)) is np else None
        return None

    def find_leaves(self, node: ast.expr) -> Iterator[ast.expr]:
        """Yield the operands that ``node`` combines row by row: names, constants and opaque subexpressions."""
        function = self.resolve_function(node)
        match node:
            case ast.BinOp() if not isinstance(node.op, ast.MatMult):
                operands = [node.left, node.right]
            case ast.UnaryOp():
                operands = [node.operand]
            case ast.Compare() if not isinstance(node.ops[0], ast.In | ast.NotIn):
                operands = [node.left, *node.comparators]
            case ast.Call() if function is np.where or (isinstance(function, np.ufunc) and not function.signature):
                operands = node.args
            case ast.Call() if is_rowwise_transform(function):
                operands = node.args[:1]
            case _:
                yield node
                return
        for operand in operands:
            yield from self.find_leaves(operand)

    def find_rowwise_names(self) -> set[str]:
        """Return the names that are combined row by row. Each must be a scalar, or have one value per row."""
        return {leaf.id for leaf in self.find_leaves(self.tree) if isinstance(leaf, ast.Name)}

    def find_data_names(self) -> set[str]:
        """Return the names that may have one value per row: those in any leaf, except as a lookup table."""
        tables = list[ast.expr]()
        for node in ast.walk(self.tree):
            match node:
                case ast.Subscript() if not self._is_column_access(node):
                    tables.append(node.value)
                case ast.Call(func=ast.Attribute(attr=method)) if method in LOOKUP_METHODS:
                    tables.extend(node.args)
        table_nodes = {node for table in tables for node in ast.walk(table)}
        nodes = (node for leaf in self.find_leaves(self.tree) for node in ast.walk(leaf))
        return {node.id for node in nodes if isinstance(node, ast.Name) and node not in table_nodes}

    def _is_column_access(self, node: ast.Subscript) -> bool:
        """Return whether ``node`` is like ``other["x"]``, for a frame or a dict in the context."""
        container = self.context.get(node.value.id) if isinstance(node.value, ast.Name) else None
        has_scalar_key = all(np.isscalar(self.context.get(name)) for name in find_variable_names(node.slice))
        return isinstance(container, pd.DataFrame | Mapping) and has_scalar_key

    @property
    def is_categorical(self) -> bool:
        """Whether the factor is a call of ``C()``."""
        return self.resolve_function(self.tree) is TRANSFORMS["C"]

    def find_levels_argument(self) -> ast.expr | None:
        """Return the ``levels`` argument, if the factor is a call of ``C()`` or ``hashed()`` that has one."""
        is_hashed = self.resolve_function(self.tree) is TRANSFORMS["hashed"]
        if not isinstance(self.tree, ast.Call) or not (self.is_categorical or is_hashed):
            return None
        by_keyword = [keyword.value for keyword in self.tree.keywords if keyword.arg == "levels"]
        by_position = self.tree.args[1:2] if is_hashed else []
        return next(iter(by_keyword + by_position), None)
