"""Runs tasks on all cores, and shows how far they have got."""

import operator
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from rich.console import Console
from rich.progress import track

Result = TypeVar("Result")


def run_all(what: str, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Returns the results in order, or raises a task's error. Both must be picklable."""
    cores = min(len(tasks), _usable_cores())
    if cores < 2:
        return list(with_progress(what, map(operator.call, tasks), len(tasks)))
    # Ctrl-C ends a worker at once, and without a traceback.
    ending = signal.SIGINT, signal.SIG_DFL
    with ProcessPoolExecutor(cores, initializer=signal.signal, initargs=ending) as pool:
        return list(with_progress(what, pool.map(operator.call, tasks), len(tasks)))


def with_progress(what: str, items: Iterable[Result], total: int) -> Iterable[Result]:
    console = Console(stderr=True)
    is_hidden = not console.is_terminal
    return track(items, what, total, console=console, transient=True, disable=is_hidden)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
