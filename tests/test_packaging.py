"""The package declares what it needs, and reads its files alike on every system."""

import ast
import re
import sys
import tomllib

import pytest

from tests.support import PROJECT_ROOT

# Each has its reason beside it in pyproject.toml.
DECLARED_BUT_NOT_IMPORTED = {"arviz", "dask", "numpyro"}


def iterate_ast_nodes(*directories):
    for path in sorted(path for directory in directories for path in (PROJECT_ROOT / directory).rglob("*.py")):
        if "_build" not in path.parts:
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield path, node


def read_requirements():
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return [
        *project["dependencies"],
        *(requirement for extra in project["optional-dependencies"].values() for requirement in extra),
    ]


def find_imported_packages(directory):
    modules = set()
    for _, node in iterate_ast_nodes(directory):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
    return {module.partition(".")[0] for module in modules}


def test_declared_dependencies_match_imports():
    imported = find_imported_packages("src") - sys.stdlib_module_names - {"bayesrule"}
    declared = {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in read_requirements()}
    assert imported == declared - DECLARED_BUT_NOT_IMPORTED


@pytest.mark.parametrize(
    ("directory", "forbidden"),
    [("tests", {"benchmarks"}), ("benchmarks", {"tests"}), ("reference_models", {"benchmarks", "tests"})],
)
def test_tests_and_benchmarks_share_only_reference_models(directory, forbidden):
    assert find_imported_packages(directory) & forbidden == set()


def test_every_dependency_has_a_lower_bound():
    assert [requirement for requirement in read_requirements() if ">=" not in requirement] == []


def uses_default_encoding(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    keywords = {keyword.arg for keyword in call.keywords}
    is_binary = any(getattr(argument, "value", None) in ("rb", "wb", "ab") for argument in call.args)
    opens_text = name in ("read_text", "write_text", "open", "fdopen") and not is_binary
    pipes_text = name in ("run", "check_output", "Popen") and "text" in keywords
    return (opens_text or pipes_text) and "encoding" not in keywords


def test_text_io_specifies_encoding():
    # Ruff's rule for this misses most calls, since it cannot tell that their object is a path.
    nodes = iterate_ast_nodes("src", "tests", "docs", "notebooks", "benchmarks", "reference_models")
    calls = [(path, node) for path, node in nodes if isinstance(node, ast.Call)]
    assert [f"{path}:{call.lineno}" for path, call in calls if uses_default_encoding(call)] == []
