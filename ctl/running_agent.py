"""Finds the agent that runs in this container, so that a command can start from its flags."""

import os
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import psutil


class RunningAgent(NamedTuple):
    pid: int
    arguments: list[str]


def find() -> RunningAgent | None:
    """Returns the agent of this container, or None unless there is exactly one."""
    found = list(_agents())
    return found[0] if len(found) == 1 else None


def agent_arguments(command: list[str]) -> list[str] | None:
    """Returns what follows `pumice agent` or `python -m ctl agent`, or None for other commands."""
    if command and os.path.basename(command[0]).startswith("python"):
        command = list(dropwhile(lambda word: word.startswith("-"), command[1:]))
        if command[:2] == ["ctl", "agent"]:
            return command[2:]
    is_agent = command[1:2] == ["agent"] and os.path.basename(command[0]) == "pumice"
    return command[2:] if is_agent else None


def _agents() -> Iterator[RunningAgent]:
    own = _identity(psutil.Process())
    for process in psutil.process_iter():
        try:
            arguments = agent_arguments(process.cmdline())
            if arguments is not None and _identity(process) == own:
                yield RunningAgent(process.pid, arguments)
        except (psutil.Error, OSError):  # It has gone, or is not ours to look at.
            continue


def _identity(process: psutil.Process) -> tuple[object, ...]:
    """Tells containers apart, since any pod's process can show here and call itself pumice."""
    own = Path(f"/proc/{process.pid}")
    return process.uids(), (own / "cgroup").read_bytes(), (own / "ns/mnt").readlink()
