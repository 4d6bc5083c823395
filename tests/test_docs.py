"""Every example in the README and the manual runs, and prints what its comments say."""

import re
import runpy

import matplotlib.pyplot as plt
import pytest

import bayesrule as br
from tests.support import PROJECT_ROOT

MANUAL = [PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if "```python" in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_print_documented_output(page, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    exec(compile(code, page.name, "exec"), {})
    plt.close("all")
    printed = capsys.readouterr().out.splitlines()
    for expected_line in re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE):
        assert expected_line in printed


def test_quickstart_prints_expected_verdicts(capsys):
    runpy.run_path(PROJECT_ROOT / "docs" / "quickstart.py")
    printed = capsys.readouterr().out
    counts = [printed.count(text) for text in ("check: pass", "by quadrature", "by draws", "check: ")]
    assert counts == [3, 4, 3, 5]
    assert printed.rpartition("check: ")[2].startswith("fail")


@pytest.mark.parametrize("module", [br, br.losses, br.experiments, br.rules])
def test_api_reference_lists_every_public_name(module):
    reference = (PROJECT_ROOT / "docs" / "api.rst").read_text(encoding="utf-8")
    assert set(re.findall(r":: (?:bayesrule\.)?(\w+)", reference)) >= set(module.__all__)
