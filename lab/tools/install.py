"""Turning tool sets into programs that can be run."""

import fcntl
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError
from lab.layout import tools_dir
from lab.tools.catalog import ToolSet

_PROGRAM_FOLDERS = ("usr/sbin", "usr/bin", "sbin", "bin")


@dataclass(frozen=True)
class Tool:
    """A program, and the LD_LIBRARY_PATH it needs for libraries that were unpacked with it."""

    path: Path
    library_path: str = ""


def install(tool_sets: Iterable[ToolSet]) -> dict[str, Tool]:
    """Return every program of the sets by name, fetching those that the host lacks."""
    tools: dict[str, Tool] = {}
    for tool_set in tool_sets:
        found = _on_host(tool_set) or _fetched_tools(tool_set)
        subfolder = f"{tool_set.name}/" if tool_set.folders else ""
        tools |= {subfolder + name: tool for name, tool in found.items()}
    return tools


def link(tools: Mapping[str, Tool], folder: Path) -> None:
    """Fill a folder that can go on PATH."""
    for name, tool in tools.items():
        entry = folder / name
        entry.parent.mkdir(parents=True, exist_ok=True)
        if tool.library_path:
            libraries, program = shlex.quote(tool.library_path), shlex.quote(str(tool.path))
            entry.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {program} "$@"\n')
            entry.chmod(0o755)
        else:
            entry.symlink_to(tool.path)


def _on_host(tool_set: ToolSet) -> dict[str, Tool]:
    folders = [f"/{folder}" for folder in tool_set.folders]
    # A lab within a lab wants the real programs, not the outer one's wrappers.
    wrappers = os.path.join(os.environ.get("LAB", ""), "bin")
    path = [folder for folder in os.get_exec_path() if folder != wrappers]
    paths = _find(tool_set.programs, folders or [*path, "/usr/sbin", "/sbin"])
    if not (paths and tool_set.usable(paths)):
        return {}
    return {name: Tool(path) for name, path in paths.items()}


def fetched(tool_set: ToolSet) -> Path:
    """The folder that the set is unpacked in, whatever the host has."""
    prefix = tools_dir() / tool_set.name
    prefix.parent.mkdir(parents=True, exist_ok=True)
    receipt, wanted = prefix / ".fetched", " ".join(tool_set.packages)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (receipt.exists() and receipt.read_text() == wanted):
            print(f"lab: fetching {tool_set.name} into {prefix}", file=sys.stderr, flush=True)
            shutil.rmtree(prefix, ignore_errors=True)
            _fetch(tool_set, prefix)
            if tool_set.programs and not _find(tool_set.programs, _folders(tool_set, prefix)):
                raise LabError(f"{wanted} did not bring {', '.join(tool_set.programs)}")
            receipt.write_text(wanted)
    return prefix


def _folders(tool_set: ToolSet, prefix: Path) -> list[str]:
    return [str(prefix / folder) for folder in tool_set.folders or _PROGRAM_FOLDERS]


def _fetched_tools(tool_set: ToolSet) -> dict[str, Tool]:
    prefix = fetched(tool_set)
    libraries = [*prefix.glob("lib/*-linux-gnu*"), *prefix.glob("usr/lib/*-linux-gnu*")]
    library_path = ":".join(map(str, libraries))
    paths = _find(tool_set.programs, _folders(tool_set, prefix))
    return {name: Tool(path, library_path) for name, path in paths.items()}


def _fetch(tool_set: ToolSet, prefix: Path) -> None:
    try:
        tool_set.fetch(tool_set.packages, prefix)
    except LabError as error:
        log = prefix.with_suffix(".log")
        log.write_text(f"{error}\n")
        cause = str(error).splitlines()[-1].strip()
        raise LabError(
            f"missing {', '.join(tool_set.programs) or tool_set.name}: not on this machine, and "
            f"fetching {' '.join(tool_set.packages)} failed: {cause} (see {log})"
        ) from None


def _find(programs: Iterable[str], folders: list[str]) -> dict[str, Path]:
    """All of the programs, or none."""
    paths = {}
    for name in programs:
        if not (path := shutil.which(name, path=os.pathsep.join(folders))):
            return {}
        paths[name] = Path(path).absolute()
    return paths
