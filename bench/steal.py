"""Tells when a hypervisor took this machine's CPUs away, which no agent can cause or prevent."""

import contextlib
import threading
import time
from collections.abc import Iterator

import psutil

_READ_EVERY_S = 0.05
_SHORTEST_STALL_NS = 30_000_000
_BACKLOG_NS = 100_000_000  # The requests that queued up in a stall delay those that follow.


@contextlib.contextmanager
def stalls() -> Iterator[list[range]]:
    """The list fills with spans of `time.time_ns()`, and is complete once the block has ended."""
    found: list[range] = []
    done = threading.Event()

    def watch() -> None:
        at_ns, total_ns, is_last = time.time_ns(), _stolen_ns(), False
        while not is_last:
            is_last = done.wait(_READ_EVERY_S)
            earlier_at_ns, earlier_ns = at_ns, total_ns
            at_ns, total_ns = time.time_ns(), _stolen_ns()
            # The kernel counts a stall only once it is over.
            if (stall_ns := total_ns - earlier_ns) >= _SHORTEST_STALL_NS:
                found.append(range(earlier_at_ns - stall_ns, at_ns + _BACKLOG_NS))

    thread = threading.Thread(target=watch, name="steal")
    thread.start()
    try:
        yield found
    finally:
        done.set()
        thread.join()


def _stolen_ns() -> int:
    return round(psutil.cpu_times().steal * 1000) * 10**6
