"""Timing of a workload in a separate process, which isolates its peak memory. Requires Linux."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

Workload = Callable[[], object]

CPU_TIME_VARIABLE = "DPOBS_BENCHMARK_CPU_TIME"  # an environment variable reaches the measurement processes

_MIN_TIMED_SECONDS = 3
_MIN_ROUND_COUNT = 3
_MAX_RUN_COUNT = 25
_SINGLE_RUN_SECONDS = 9  # above this, warm-up effects are negligible and the first run is the measurement
# A child process inherits its parent's peak RSS, so commands start from this small intermediate process.
_LAUNCHER_SCRIPT = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Case(NamedTuple):
    """A workload to time.

    Attributes:
        prepare: Does the untimed setup and returns the function to time. It must be picklable.
        arguments: The arguments of `prepare`.
        unit_count: The number of items that one call processes. Times are reported per item.
        huge_pages: Whether torch allocates on huge pages, which the reference implementations do not.
    """

    prepare: Callable[..., Workload]
    arguments: tuple[Any, ...] = ()
    unit_count: int = 1
    huge_pages: bool = True


class Row(NamedTuple):
    """A row of the results table: a dpobs workload and its optional baseline."""

    label: str
    case: Case
    baseline_label: str = ""
    baseline: Case | None = None


class Measurement(NamedTuple):
    """The median time per unit, and the peak RSS of the process or of the `Command` that it ran."""

    seconds: float
    peak_bytes: int


class Command:
    """A workload that runs the program `argv` and records its peak RSS. `setup` is called before every run."""

    def __init__(self, *argv: object, setup: Workload = lambda: None) -> None:
        self.argv = [str(argument) for argument in argv]
        self.setup = setup
        self.peak_kib = 0

    def __call__(self) -> None:
        self.setup()
        self.peak_kib = int(subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER_SCRIPT, *self.argv]))


@cache
def measure_case(case: Case) -> Measurement:
    """Time `case` in a new process."""
    os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(case.huge_pages))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_run_case, case).result()


def _run_case(case: Case) -> Measurement:
    work = case.prepare(*case.arguments)
    seconds = time_call(work)
    if seconds < _SINGLE_RUN_SECONDS:  # that run was the warm-up
        durations: list[float] = []
        while sum(durations) < _MIN_TIMED_SECONDS and 1 + len(durations) < _MAX_RUN_COUNT:
            durations.append(time_call(work))
        seconds = median(durations)
    peak_kib = work.peak_kib if isinstance(work, Command) else read_peak_rss_kib()
    return Measurement(seconds / case.unit_count, 1024 * peak_kib)


def time_alternately(workloads: Sequence[Workload]) -> list[float]:
    """Return the median seconds of warmed-up `workloads`. They alternate, so that a change in load affects all."""
    rounds: list[list[float]] = []
    while len(rounds) < _MIN_ROUND_COUNT or sum(map(sum, rounds)) < _MIN_TIMED_SECONDS:
        rounds.append([time_call(work) for work in workloads])
    return [median(durations) for durations in zip(*rounds, strict=True)]


def time_call(work: Workload) -> float:
    """Return the seconds that one call takes, by `read_clock`."""
    start = read_clock()
    work()
    return read_clock() - start


def read_clock() -> float:
    """Return the wall time in seconds, or this process's CPU time if `CPU_TIME_VARIABLE` is set."""
    return time.process_time() if CPU_TIME_VARIABLE in os.environ else time.perf_counter()


def reset_peak_rss() -> None:
    """Set this process's peak RSS to its current RSS."""
    Path("/proc/self/clear_refs").write_text("5")


def read_peak_rss_kib() -> int:
    """Return this process's peak RSS."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0])
