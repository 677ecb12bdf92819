"""Time jobs side by side in one run, and print them as a Markdown table."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

Job = Callable[[], object]


class Timing(NamedTuple):
    """Median seconds on the clock, and on the processor with child processes included."""

    wall: float
    cpu: float


def measure(job: Job, repeats: int = 3, warm_up: bool = True) -> Timing:
    """Time a job, after one untimed call if ``warm_up``."""
    if warm_up:
        job()
    runs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), _cpu_seconds()
        job()
        runs.append((time.perf_counter() - wall, _cpu_seconds() - cpu))
    return Timing(*map(statistics.median, zip(*runs, strict=True)))


def compare(title: str, jobs: Mapping[str, Job], repeats: int = 3, warm_up: bool = True) -> dict[str, Timing]:
    """Time each job and print it, with its wall time as a multiple of the first job's."""
    print(f"\n| {title} | wall s | CPU s | ratio |\n|---|--:|--:|--:|")
    timings: dict[str, Timing] = {}
    for name, job in jobs.items():
        timings[name] = wall, cpu = measure(job, repeats, warm_up)
        print(f"| {name} | {wall:.3f} | {cpu:.3f} | {wall / next(iter(timings.values())).wall:.2f} |", flush=True)
    return timings


def python(*arguments: object) -> Job:
    """Make a job that runs a new Python process, which must succeed."""

    def run() -> None:
        done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)

    return run


def command(*arguments: object) -> Job:
    """Make a job that runs ``vlnkit`` with these arguments in a new process."""
    return python("-c", "from vlnkit.cli.main import main; main()", *arguments)


def print_machine() -> None:
    """Say what the timings were taken on."""
    threads = os.environ.get("OMP_NUM_THREADS", "unset")
    print(f"{platform.platform()}, {os.cpu_count()} cores, OMP_NUM_THREADS {threads}, Python {sys.version.split()[0]}")


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
