"""Finds the agent that runs in this container, so that a command can start from its flags."""

import os
from collections.abc import Callable, Iterator
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import psutil


class RunningAgent(NamedTuple):
    pid: int
    arguments: list[str]


def find() -> RunningAgent | None:
    """The agent whose flags can be trusted. None unless there is exactly one."""
    found = list(_agents_sharing(_identity))
    return found[0] if len(found) == 1 else None


def under_same_mounts() -> Iterator[RunningAgent]:
    """Whoever runs them. That is enough to learn which port to ask."""
    return _agents_sharing(_mounts)


def agent_arguments(command: list[str]) -> list[str] | None:
    """What follows `pumice agent` or `python -m ctl agent`; None for any other command."""
    if command and os.path.basename(command[0]).startswith("python"):
        command = list(dropwhile(lambda word: word.startswith("-"), command[1:]))
        if command[:2] == ["ctl", "agent"]:
            return command[2:]
    is_agent = command[1:2] == ["agent"] and os.path.basename(command[0]) == "pumice"
    return command[2:] if is_agent else None


def _agents_sharing(trait: Callable[[psutil.Process], object]) -> Iterator[RunningAgent]:
    own = trait(psutil.Process())
    for process in psutil.process_iter():
        try:
            arguments = agent_arguments(process.cmdline())
            if arguments is not None and trait(process) == own:
                yield RunningAgent(process.pid, arguments)
        except (psutil.Error, OSError):  # It has gone, or is not ours to look at.
            continue


def _mounts(process: psutil.Process) -> str:
    """An agent's paths mean the same files only under the same mounts."""
    return os.readlink(f"/proc/{process.pid}/ns/mnt")


def _identity(process: psutil.Process) -> tuple[object, ...]:
    """With the host's PIDs every pod's processes show, and any of them can call itself pumice."""
    return process.uids(), Path(f"/proc/{process.pid}/cgroup").read_bytes(), _mounts(process)
