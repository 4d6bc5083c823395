"""Time a call beside a peer's, and print the comparison as a row of a Markdown table."""

import time
import tracemalloc

from benchmarks.tables import print_header, print_row

MAX_REPEATS = 5
# tracemalloc slows a call several times, so the memory of a slower peer is not measured.
MAX_TRACED_PEER_SECONDS = 8


def measure_seconds(call, time_budget=1.0):
    """Return the least wall time of up to MAX_REPEATS calls. No call starts after ``time_budget`` seconds."""
    durations = []
    while len(durations) < MAX_REPEATS and sum(durations) < time_budget:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return min(durations)


def measure_peak_memory(call):
    """Return the peak that Python and NumPy allocate, as text in MB. Compiled samplers' memory is not traced."""
    tracemalloc.start()
    call()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{peak_bytes / 1e6:,.1f}"


def format_duration(seconds):
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def format_ratio(ratio):
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"


def print_timing_header():
    print_header("Work", "bayesrule", "Peak MB", "Peer", "Time", "Peak MB", "Speed-up", "Target")


def print_timing(label, seconds, peer_name, peer_seconds, speedup, target, memory="", peer_memory=""):
    durations = format_duration(seconds), format_duration(peer_seconds)
    print_row(label, durations[0], memory, peer_name, durations[1], peer_memory, format_ratio(speedup), target)


def time_call(label, call, peer_name="", peer_call=None, target="", peer_fraction=1.0):
    """Time ``call``, and ``peer_call`` if there is one, and print their row.

    ``peer_fraction`` is the fraction of the workload that a slow peer is given. Its time is extrapolated from that.
    """
    seconds = measure_seconds(call)
    memory = measure_peak_memory(call)
    if peer_call is None:
        print_row(label, format_duration(seconds), memory, "", "", "", "", target)
        return
    peer_seconds = measure_seconds(peer_call) / peer_fraction
    peer_memory = ""
    if peer_fraction < 1:
        peer_name = f"{peer_name}, scaled from {peer_fraction:.1%}"
    elif peer_seconds < MAX_TRACED_PEER_SECONDS:
        peer_memory = measure_peak_memory(peer_call)
    print_timing(label, seconds, peer_name, peer_seconds, peer_seconds / seconds, target, memory, peer_memory)
