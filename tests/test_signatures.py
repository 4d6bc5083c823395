"""Public signatures have specific type annotations."""

import inspect
import re
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin

import pytest

import bayesrule as br
import bayesrule.typing
from tests.support import PROJECT_ROOT

REFERENCE = (PROJECT_ROOT / "docs" / "api.rst").read_text(encoding="utf-8")
LISTED_MEMBERS = {name for line in re.findall(r":members: (.*)", REFERENCE) for name in line.split(", ")}
PUBLIC_METHODS = {"__init__", "__call__", "mcse", *LISTED_MEMBERS}
# A result that returns one of the user's actions, of any type.
ANY_BY_DESIGN = {("Decision.__init__", "action")}


def is_package_function(member):
    return (inspect.isfunction(member) or inspect.ismethod(member)) and member.__module__.startswith("bayesrule")


def iterate_public_functions():
    for module in (br, br.losses, br.rules, br.experiments):
        for name in module.__all__:
            member = getattr(module, name)
            if inspect.isfunction(member):
                yield name, member
            elif inspect.isclass(member):
                for method_name, method in inspect.getmembers(member, is_package_function):
                    if method_name in PUBLIC_METHODS:
                        yield f"{name}.{method_name}", method


def is_untyped(annotation):
    if isinstance(annotation, TypeAliasType):
        return is_untyped(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType, tuple):
        return any(map(is_untyped, get_args(annotation)))
    return annotation is Any or annotation is inspect.Parameter.empty


def test_no_public_parameter_is_any():
    untyped = {
        (name, parameter.name)
        for name, function in iterate_public_functions()
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self" and is_untyped(parameter.annotation)
    }
    assert untyped == ANY_BY_DESIGN


@pytest.mark.parametrize("alias", bayesrule.typing.__all__)
def test_every_alias_is_in_the_reference(alias):
    assert f"* - ``{alias}``" in REFERENCE
