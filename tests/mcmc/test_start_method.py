"""Parallel work under the default start method, which imports the main module in each child process."""

import os
import subprocess
import sys
from pathlib import Path


def test_script_without_main_guard_runs_once_and_leaks_no_semaphore():
    program = Path(__file__).with_name("unguarded_program.py")
    environment = os.environ | {"PYTHON_CPU_COUNT": "4"}  # with fewer, PyMC starts no process
    completed = subprocess.run([sys.executable, program], env=environment, capture_output=True, encoding="utf-8")
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.count("started") == 1
    assert "leaked" not in completed.stderr
