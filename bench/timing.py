"""What the benchmarks share: clocks, processes and tables."""

import os
import signal
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context


def timed(function, n_seeds=5, most_seconds=3):
    """The median seconds of `function(seed)`, and its results. Slow ones run with fewer seeds."""
    seconds, results = [], []
    while len(seconds) < n_seeds and sum(seconds) < most_seconds:
        started = time.perf_counter()
        results.append(function(len(seconds)))
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), results


def alone(function, *arguments, most_seconds=None):
    """Call a function in a process of its own, which is ended if it takes too long."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        pid = process.submit(os.getpid).result()
        try:
            return process.submit(function, *arguments).result(most_seconds)
        except TimeoutError:
            os.kill(pid, signal.SIGKILL)
            raise


def header(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)
