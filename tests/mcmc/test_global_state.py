"""The package changes no global state of the user's process."""

import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bayesrule.mcmc.worker import call_in_worker


def test_public_api_leaves_settings_of_other_libraries_unchanged():
    program = Path(__file__).with_name("global_state_program.py")
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    completed = subprocess.run([sys.executable, program], env=environment, capture_output=True, encoding="utf-8")
    assert completed.returncode == 0, completed.stderr


def test_call_in_worker_reuses_process_after_error_and_output():
    worker_pid = call_in_worker(os.getpid)
    with pytest.raises(ValueError, match="factorial"):
        call_in_worker(math.factorial, -1)
    call_in_worker(os.write, 1, b"noise")
    assert call_in_worker(os.getpid) == worker_pid != os.getpid()


def test_call_in_worker_reports_and_replaces_exited_process():
    with pytest.raises(RuntimeError, match="status 3"):
        call_in_worker(os._exit, 3)
    assert call_in_worker(abs, -2) == 2


def test_call_in_worker_leaves_no_stale_response_after_keyboard_interrupt():
    worker_pid = call_in_worker(os.getpid)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            call_in_worker(time.sleep, 60)
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    assert call_in_worker(os.getpid) not in (worker_pid, None)
