"""Parse a Wilkinson formula with formulaic, and raise if its set algebra would silently drop a term."""

import re
from functools import lru_cache
from typing import Any

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from bayesrule.inputs.formulas.syntax import QUOTED, find_variable_names, parse_factor

PARSER = DefaultFormulaParser()
# The keys of formulaic's parser context for the columns that "." includes and excludes.
DOT_COLUMNS_KEY = "__formulaic_variables_available__"
DOT_EXCLUDED_KEY = "__formulaic_variables_used_lhs__"
INTERCEPT = "1"
# Parsing takes a sixth of the time of a small fit, and a loop of small fits repeats a few formulas.
CACHED_FORMULA_COUNT = 32
# A bar within parentheses that are not those of a call, as lme4 and Bambi write a varying effect.
GROUP_TERM = re.compile(r"(?:^|[+*:/-])\s*\((?:[^()|]|\([^()]*\))*\|")


@lru_cache(CACHED_FORMULA_COUNT)
def parse_formula(formula: str, columns: tuple[str, ...]) -> Any:
    """Return formulaic's formula, whose ``lhs`` and ``rhs`` are lists of terms. A ``.`` expands to ``columns``."""
    if GROUP_TERM.search(QUOTED.sub("", formula).partition("~")[2]):
        raise ValueError(
            f"A term such as (1|group) varies by group, which from_formula does not fit. Build the model with Bambi, "
            f"and read that: br.from_pymc(bambi.Model({formula!r}, data))."
        )
    try:
        context: dict[str, Any] = {DOT_COLUMNS_KEY: columns, DOT_EXCLUDED_KEY: ()}
        tree = PARSER.get_ast(formula, context=context)
        if not isinstance(tree, ASTNode) or tree.operator.symbol != "~" or tree.operator.arity != 2:
            raise ValueError(f"formula must have the form 'response ~ terms', but is {formula!r}.")
        left, right = tree.args
        # formulaic does not find the response inside center(y), and would then include y in ".".
        factors = (factor for term in _expand_terms(left, context) for factor in term.factors)
        response_names = {name for factor in factors for name in find_variable_names(parse_factor(factor))}
        context[DOT_COLUMNS_KEY] = [name for name in columns if name not in response_names]
        parsed = Formula.from_spec(formula, context=context)
        if isinstance(parsed.rhs, tuple) or isinstance(parsed.lhs, tuple):
            raise ValueError(f"formula must have the form 'response ~ terms', but is {formula!r}.")
        _validate_operators(left, context, has_intercept=False)
        _validate_operators(right, context, has_intercept=True)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"The formula cannot be read: {error}") from error
    for term in parsed.rhs:
        if re.fullmatch(r"`?Unnamed: \d+`?", str(term)) and "Unnamed: " not in formula:
            raise ValueError(
                f"The '.' in the formula includes the column {term}, which had no header and is probably the row "
                "numbers of a saved frame. Drop it, read the file with index_col=0, or name it in backticks."
            )
    return parsed


def _expand_terms(node: Any, context: dict[str, Any]) -> set[Any]:
    terms = node.to_terms(context=context) if isinstance(node, ASTNode) else node.to_terms()
    return set(terms[0] if isinstance(terms, tuple) else terms)


def _validate_operators(side: Any, context: dict[str, Any], has_intercept: bool) -> None:
    """Raise if an operator in the tree ``side`` leaves its set of terms unchanged. It was meant as arithmetic."""
    stack = [(side, has_intercept)]
    while stack:
        node, may_remove_intercept = stack.pop()
        if not isinstance(node, ASTNode):
            continue
        symbol, operands = node.operator.symbol, list(node.args)
        if symbol == "-":
            present = _expand_terms(operands[0], context) if len(operands) == 2 else set()
            absent = {str(term) for term in _expand_terms(operands[-1], context) - present}
            for term in sorted(absent - {INTERCEPT} if may_remove_intercept else absent):
                raise ValueError(
                    f"'- {term}' in the formula removes a term that is not there, so it would be ignored. "
                    f"To subtract, write it inside I(), as in I(x - {term})."
                )
        elif symbol in ("**", "^", "*", ":", "/"):
            _validate_product(node, context)
        # formulaic inserts the intercept at the far left, so only the leftmost branch of a sum can remove it.
        is_sum = symbol in ("+", "-")
        stack += [(operand, may_remove_intercept and is_sum and index == 0) for index, operand in enumerate(operands)]


def _validate_product(node: Any, context: dict[str, Any]) -> None:
    """Raise if a product or a power, such as ``x * x``, has the same terms as one of its operands."""
    symbol, (left, right) = node.operator.symbol, node.args
    operand_terms = [_expand_terms(left, context), _expand_terms(right, context)]
    has_intercept_operand = any(list(map(str, terms)) == [INTERCEPT] for terms in operand_terms)
    if _expand_terms(node, context) in operand_terms and not has_intercept_operand:
        is_power = symbol in ("**", "^")
        repeated_terms = operand_terms[0] if is_power else min(operand_terms, key=len)
        repeated = min(map(str, repeated_terms))
        raise ValueError(
            f"In a formula, '{symbol}' makes interactions, and {repeated} with itself is only {repeated} again, so "
            f"this term would be dropped. For a power, write I({repeated}**{right if is_power else 2})."
        )
