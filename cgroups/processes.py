"""A cgroup's processes: their use, OOM score and signals. It needs the host's PID namespace."""

import contextlib
import os
import signal
import time
from mmap import PAGESIZE
from pathlib import Path

from cgroups import layout
from cgroups.model import Process, ProcessId
from cgroups.textfile import read_text

# The rest of a larger container inherit the value from these, or keep the runtime's.
_MAX_PROCESSES = 512
_STOP_LANDS_WITHIN_S = 0.05


def lowest_oom_score(procs_path: str) -> int | None:
    """None if no process can be seen."""
    scores = []
    for pid in _pids(procs_path):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            scores.append(int(read_text(f"/proc/{pid}/oom_score_adj")))
    return min(scores, default=None)


def set_oom_score(procs_path: str, score: int) -> None:
    with contextlib.ExitStack() as stack:
        files = {}
        for pid in _pids(procs_path):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                files[pid] = os.open(f"/proc/{pid}/oom_score_adj", os.O_WRONLY | os.O_CLOEXEC)
                stack.callback(os.close, files[pid])
        # An open file stays with its process. Looking again rules out a PID that was reused.
        for pid in files.keys() & set(_pids(procs_path)):
            with contextlib.suppress(ProcessLookupError):
                os.write(files[pid], str(score).encode())


def first_pids(pod_path: str) -> tuple[int, ...]:
    """One process of each container that can be seen, the sandbox included."""
    pids = []
    for directory, children, _ in os.walk(pod_path):
        with contextlib.suppress(OSError):  # The container has just gone.
            if found := _pids(f"{directory}/cgroup.procs"):
                pids.append(min(map(int, found)))
                if directory != pod_path:
                    children.clear()  # What a container makes beneath itself is its own business.
    return tuple(sorted(pids))


def mount_table(container_path: str) -> str:
    """Of a container's first process. Empty if it has none that can be seen."""
    with contextlib.suppress(OSError):
        for pid in first_pids(container_path)[:1]:
            return Path(f"/proc/{pid}/mountinfo").read_text(errors="replace")
    return ""


def beneath(path: str) -> dict[ProcessId, Process]:
    """The processes of a pod's or a container's cgroup, and of all cgroups in it."""
    found = {}
    for directory, _, _ in os.walk(path):
        top = os.path.relpath(directory, path).partition("/")[0]
        container_id = layout.container_id(top) or ""
        with contextlib.suppress(OSError):  # The container has just gone.
            for pid in _pids(f"{directory}/cgroup.procs", most=None):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    identity, process = _described(int(pid), container_id)
                    found[identity] = process
    return found


def send(process: ProcessId, number: signal.Signals) -> None:
    """Does nothing if the process has ended. Another user's process takes CAP_KILL."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        # A signal through this descriptor can't reach a later owner of the PID.
        descriptor = os.open(f"/proc/{process.pid}", os.O_DIRECTORY | os.O_CLOEXEC)
        try:
            identity, found = _described(process.pid, "")
            try:
                if identity == process:
                    signal.pidfd_send_signal(descriptor, number)
            except PermissionError:
                if number != signal.SIGCONT or found.is_stopped:  # Else it was never stopped.
                    raise
        finally:
            os.close(descriptor)


def kill(process: ProcessId) -> None:
    send(process, signal.SIGKILL)


def stop(process: ProcessId) -> None:
    """A shell with job control takes a stopped job for an ended one, so it is stopped first."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        identity, child = _described(process.pid, "")
        cgroups = {read_text(f"/proc/{pid}/cgroup") for pid in (process.pid, child.parent_pid)}
        shell, parent = _described(child.parent_pid, "")
        is_job = identity == process and len(cgroups) == 1 and parent.group_id != child.group_id
        if is_job and not parent.is_stopped and parent.group_id != os.getpgrp():
            stop(shell)
            deadline = time.monotonic() + _STOP_LANDS_WITHIN_S
            while not _described(shell.pid, "")[1].is_stopped and time.monotonic() < deadline:
                time.sleep(0.001)
    send(process, signal.SIGSTOP)


def resume(process: ProcessId) -> None:
    """Also resumes its shell, and wrappers such as su, which stop when their child does."""
    send(process, signal.SIGCONT)
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        identity, child = _described(process.pid, "")
        cgroup = read_text(f"/proc/{process.pid}/cgroup")
        while identity == process and read_text(f"/proc/{child.parent_pid}/cgroup") == cgroup:
            wrapper, child = _described(child.parent_pid, "")
            if not child.is_stopped:
                return
            send(wrapper, signal.SIGCONT)


def _described(pid: int, container_id: str) -> tuple[ProcessId, Process]:
    # A process chooses its own name, which may hold any bytes.
    head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
    fields = tail.split()
    return ProcessId(pid, int(fields[19])), Process(
        container_id,
        name=head.partition("(")[2],
        resident_bytes=int(fields[21]) * PAGESIZE,
        cpu_ticks=sum(map(int, fields[11:15])),
        is_stopped=fields[0] == "T",
        parent_pid=int(fields[1]),
        group_id=int(fields[2]),
    )


def _pids(procs_path: str, most: int | None = _MAX_PROCESSES) -> list[str]:
    # A process of another PID namespace is listed as 0, or not at all.
    return [pid for pid in Path(procs_path).read_text().split() if pid != "0"][:most]


def are_visible() -> bool:
    """False in a container with its own PID namespace, where the agent is the first process."""
    return os.getpid() != 1
