"""Runs tasks on all cores, and says how far they have got."""

import multiprocessing
import os
import signal
from collections.abc import Callable, MutableSequence, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from functools import partial
from typing import TypeVar

Result = TypeVar("Result")
Report = Callable[[float], None]  # Gets the share that is done, from 0 to 1.

_LOOK_EVERY_S = 0.2
_shares: MutableSequence[float] = []  # In a worker: how far each task has got.


class _CalledOffError(Exception):
    pass


def run_all(tasks: Sequence[Callable[[Report], Result]], on_progress: Report) -> list[Result]:
    """The first error of any task is raised here. Tasks and results must be picklable."""
    cores = min(len(tasks), _usable_cores())
    if cores < 2:
        return [
            task(partial(_scaled, on_progress, number, len(tasks)))
            for number, task in enumerate(tasks)
        ]
    shares = multiprocessing.RawArray("d", len(tasks) + 1)  # The last one calls them off.
    with ProcessPoolExecutor(cores, initializer=_start, initargs=(shares,)) as pool:
        try:
            futures = [pool.submit(_run, number, task) for number, task in enumerate(tasks)]
            waiting = set(futures)
            while waiting:
                done, waiting = wait(waiting, _LOOK_EVERY_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                on_progress(sum(shares) / len(tasks))
            return [future.result() for future in futures]
        finally:
            shares[-1] = 1
            pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _scaled(on_progress: Report, number: int, count: int, done: float) -> None:
    on_progress((number + done) / count)


def _start(shares: MutableSequence[float]) -> None:
    global _shares
    _shares = shares
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command hears it, and calls them off.


def _run(number: int, task: Callable[[Report], Result]) -> Result:
    def report(done: float) -> None:
        if _shares[-1]:
            raise _CalledOffError
        _shares[number] = done

    result = task(report)
    report(1)
    return result
