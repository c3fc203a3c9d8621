"""A pod's threads: how they are scheduled, and how long they wait. It needs the host's PIDs.

A thread yields by its policy and its slice. Its children inherit both.
"""

import contextlib
import ctypes
import errno
import os
import random
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from cgroups import layout
from cgroups.model import Manner, Version
from cgroups.textfile import read_text

# sched_setattr, which Python lacks. sched_getattr is the next.
_SET = {"x86_64": 314, "aarch64": 274, "riscv64": 274, "ppc64le": 355, "s390x": 345}.get(
    os.uname().machine, -2
)
_POLICIES = {
    Manner.IDLE: os.SCHED_IDLE,
    Manner.BATCH: os.SCHED_BATCH,
    Manner.LONG_SLICE: os.SCHED_BATCH,
}
# By the manner, and the policy that the thread had. So its slice says what to restore, also in its
# children. The short ones are about the least that the kernel takes. The long ones only have to
# exceed a service's, since a service can lose the CPU for a whole slice.
_SLICES_NS = {
    (Manner.IDLE, os.SCHED_OTHER): 100_001,
    (Manner.IDLE, os.SCHED_BATCH): 100_002,
    (Manner.BATCH, os.SCHED_OTHER): 100_003,
    (Manner.BATCH, os.SCHED_BATCH): 100_004,
    (Manner.LONG_SLICE, os.SCHED_OTHER): 10_000_001,
    (Manner.LONG_SLICE, os.SCHED_BATCH): 10_000_002,
}
_MEANINGS = {slice_ns: meaning for meaning, slice_ns in _SLICES_NS.items()} | {
    # As an earlier release marked threads, which may still be running.
    100_000_000: (Manner.LONG_SLICE, os.SCHED_OTHER),
    99_999_000: (Manner.LONG_SLICE, os.SCHED_BATCH),
}
_LAST_CPU_FIELD = 36  # Of /proc/ID/stat, after the name.
_RESET_ON_FORK = 1
_GONE = (FileNotFoundError, ProcessLookupError)
_syscall = ctypes.CDLL(None, use_errno=True).syscall


class _Attributes(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_uint32),
        ("policy", ctypes.c_uint32),
        ("flags", ctypes.c_uint64),
        ("nice", ctypes.c_int32),
        ("priority", ctypes.c_uint32),
        ("slice_ns", ctypes.c_uint64),
        ("deadline_ns", ctypes.c_uint64),
        ("period_ns", ctypes.c_uint64),
    )


class Times(NamedTuple):
    ran_ns: int
    waited_ns: int  # For a CPU, while it was ready to run.
    turns: int = 0  # How often it got one.


@cache
def has_slices() -> bool:
    """Only a kernel that takes a slice reports one."""
    with contextlib.suppress(OSError):
        return bool(_get(0).slice_ns)
    return False


def newest_id() -> int:
    """IDs are handed out in a circle, so the threads made since lie just after an earlier one."""
    return int(read_text("/proc/loadavg").rpartition(" ")[2])


def beneath(path: str, version: Version) -> Iterator[int]:
    """The IDs of the threads in a cgroup and all cgroups in it."""
    name = "tasks" if version == 1 else "cgroup.threads"
    for directory, _, _ in os.walk(path):
        with contextlib.suppress(OSError), open(f"{directory}/{name}", "rb") as file:
            # A thread of another PID namespace is listed as 0, or not at all.
            yield from filter(None, map(int, file.read().split()))


def times(thread: int) -> Times | None:
    """None once it has ended."""
    with contextlib.suppress(*_GONE):
        return Times(*map(int, read_text(f"/proc/{thread}/schedstat").split()))
    return None


def last_cpu(thread: int) -> int | None:
    fields = _stat(thread)
    return int(fields[_LAST_CPU_FIELD]) if fields else None


def any_runnable(path: str, version: Version, most_sampled: int) -> bool:
    """Whether a thread of the cgroup wants a CPU just now. Of very many, a sample is looked at."""
    found = list(beneath(path, version))
    sampled = random.sample(found, min(len(found), most_sampled))
    return any(_stat(thread)[:1] == [b"R"] for thread in sampled)


def pod_of(thread: int) -> str | None:
    """The UID in the name of its pod's cgroup."""
    with contextlib.suppress(*_GONE), open(f"/proc/{thread}/cgroup", "rb", 0) as file:
        names = os.fsdecode(file.read()).replace("\n", "/").split("/")
        return next(filter(None, (layout.pod_uid(n) for n in names if "pod" in n)), None)
    return None


def would_change(thread: int, manner: Manner | None) -> bool:
    with contextlib.suppress(*_GONE):
        return bool(_changes(_get(thread), manner))
    return False


def set_manner(thread: int, pod_uid: str, manner: Manner | None) -> None:
    """None restores the thread. It must be that pod's, or nothing is done. Takes CAP_SYS_NICE."""
    with contextlib.suppress(*_GONE):
        # This stays with the thread, and so tells afterwards whether the ID was its own all along.
        handle = os.open(f"/proc/{thread}", os.O_DIRECTORY | os.O_CLOEXEC)
        try:
            changes = _changes(_get(thread), manner)
            if changes and pod_of(thread) == pod_uid and _is_alive(handle):
                for each in changes:
                    _set(thread, each)
                # No call takes a handle, so the ID could have passed on in that last instant.
                if manner and not _is_alive(handle) and pod_of(thread) != pod_uid:
                    for each in _changes(_get(thread), None):
                        _set(thread, each)
        finally:
            os.close(handle)


def _changes(now: _Attributes, manner: Manner | None) -> list[_Attributes]:
    """The calls to make. Real-time and idle threads keep what they have chosen."""
    if now.policy not in (os.SCHED_OTHER, os.SCHED_BATCH, os.SCHED_IDLE):
        return []
    given, own = _MEANINGS.get(now.slice_ns, (None, now.policy))
    if given and now.policy != _POLICIES[given]:  # The thread has chosen anew since.
        own = now.policy
    if not has_slices():  # Then nothing tells what the thread had.
        policy, slice_ns = _POLICIES[manner] if manner else os.SCHED_OTHER, 0
    elif manner and own != os.SCHED_IDLE:
        policy, slice_ns = _POLICIES[manner], _SLICES_NS[manner, own]
    elif given:
        policy, slice_ns = own, 0
    else:
        return []
    if (policy, slice_ns) == (now.policy, now.slice_ns):
        return []
    # SCHED_IDLE takes no slice, but keeps the one that the thread has.
    policies = [os.SCHED_BATCH] * (policy == os.SCHED_IDLE and has_slices()) + [policy]
    flags = now.flags & _RESET_ON_FORK
    return [_Attributes(now.size, each, flags, now.nice, 0, slice_ns) for each in policies]


def _stat(thread: int) -> list[bytes]:
    """The fields after its name. Empty once it has ended."""
    with contextlib.suppress(*_GONE), open(f"/proc/{thread}/stat", "rb", 0) as file:
        return file.read().rpartition(b") ")[2].split()
    return []


def _is_alive(handle: int) -> bool:
    return os.access("stat", os.F_OK, dir_fd=handle)


def _get(thread: int) -> _Attributes:
    found = _Attributes()
    _call(_SET + 1, thread, found, ctypes.sizeof(found))
    return found


def _set(thread: int, attributes: _Attributes) -> None:
    _call(_SET, thread, attributes, 0)


def _call(number: int, thread: int, attributes: _Attributes, size: int) -> None:
    if _syscall(ctypes.c_long(number), thread, ctypes.byref(attributes), size, 0):
        code = ctypes.get_errno() or errno.ENOSYS
        raise OSError(code, os.strerror(code))
