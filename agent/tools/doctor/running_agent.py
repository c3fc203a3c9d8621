"""Finds the agent that runs in this container, so that doctor can judge by its flags."""

import os
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")


class RunningAgent(NamedTuple):
    pid: int
    arguments: list[str]


def find() -> RunningAgent | None:
    """None unless there is exactly one."""
    own, found = _surroundings(_PROC / "self"), []
    for process in _PROC.glob("[0-9]*"):
        try:
            command = os.fsdecode((process / "cmdline").read_bytes()).removesuffix("\0")
            arguments = agent_arguments(command.split("\0"))
            if arguments is not None and _surroundings(process) == own:
                found.append(RunningAgent(int(process.name), arguments))
        except OSError:  # It has gone, or is not ours to look at.
            continue
    return found[0] if len(found) == 1 else None


def agent_arguments(command: list[str]) -> list[str] | None:
    """What follows `pumice agent` or `python -m agent agent`; None for any other command."""
    if command and os.path.basename(command[0]).startswith("python"):
        command = command[1:]
        if command[:3] == ["-m", "agent", "agent"]:
            return command[3:]
    is_agent = command[1:2] == ["agent"] and os.path.basename(command[0]) == "pumice"
    return command[2:] if is_agent else None


def _surroundings(process: Path) -> tuple[object, ...]:
    """With the host's PIDs every pod's processes show, and any of them can call itself pumice.

    Its paths also mean the same files only under the same mounts.
    """
    users = [line for line in (process / "status").read_bytes().splitlines() if line[:4] == b"Uid:"]
    return users, (process / "cgroup").read_bytes(), os.readlink(process / "ns/mnt")
