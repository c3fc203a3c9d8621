"""Keeps the lab's control plane out of a service's way, since a worker node has none."""

import contextlib
import os
import signal
from collections.abc import Iterator

from lab.layout import run_dir

_PROGRAMS = ("kube-scheduler", "kube-controller-manager", "kube-apiserver", "etcd")


def _pids() -> list[int]:
    return [int((run_dir() / f"{program}.pid").read_text()) for program in _PROGRAMS]


@contextlib.contextmanager
def control_plane_stopped() -> Iterator[None]:
    for pid in _pids():
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in reversed(_pids()):
            os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def control_plane_last() -> Iterator[None]:
    """For when it has work to do. Any pod's thread that wakes then preempts it."""

    def schedule(policy: int) -> None:
        for thread in (t for pid in _pids() for t in os.listdir(f"/proc/{pid}/task")):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setscheduler(int(thread), policy, os.sched_param(0))

    schedule(os.SCHED_IDLE)
    try:
        yield
    finally:
        schedule(os.SCHED_OTHER)
