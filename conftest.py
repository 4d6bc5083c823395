"""Set-up shared by the tests and the docstring examples."""

import os

# Tests run in two processes; threads within each would only compete.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import numpy as np
import pytest
from hypothesis import settings

import bayesrule

# Tests run these as separate processes. Importing one to look for docstring examples would run it too.
collect_ignore_glob = ["tests/*_program.py"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _populate_doctest_namespace(doctest_namespace):
    doctest_namespace.update(br=bayesrule, np=np)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skipped test is a failure in CI: {report.longrepr}"
    return report
