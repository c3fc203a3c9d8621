"""Where kubelet keeps its pods, found by looking at the cgroup tree itself."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cgroups.model import Version

Driver = Literal["cgroupfs", "systemd"]

_SEARCH_DEPTH = 4
_V1_MARKERS = {
    "cpu": "cpu.shares",
    "cpuacct": "cpuacct.usage",
    "cpuset": "cpuset.cpus",
    "memory": "memory.usage_in_bytes",
    "blkio": "blkio.reset_stats",
}
_POD_NAME = re.compile(r"(?:.*-)?pod([0-9a-f_]+)\.slice|pod([0-9a-f-]+)")
_CONTAINER_NAME = re.compile(r"(?:.*[-:])?([0-9a-f]+)(?:\.scope)?")
# A cluster that runs inside a container (kind, k3d) has a kubepods that is not this node's.
_CONTAINER_PARENTS = re.compile(r"docker|.*\.scope|[0-9a-f]{64}")


class LayoutError(Exception):
    """The pods' cgroups cannot be found."""


@dataclass(frozen=True)
class Layout:
    version: Version
    mounts: Mapping[str, str]  # By v1 controller name; on v2 they are all the same.
    kubepods: str  # Relative to a mount.

    @property
    def driver(self) -> Driver:
        return _driver_of(self.kubepods)

    @cached_property
    def tiers(self) -> tuple[str, ...]:
        """The Burstable and BestEffort tiers. Guaranteed pods sit in `kubepods` itself."""
        stem = os.path.basename(self.kubepods).removesuffix(".slice")
        pattern = f"{stem}-{{}}.slice" if self.driver == "systemd" else "{}"
        return tuple(f"{self.kubepods}/{pattern.format(t)}" for t in ("burstable", "besteffort"))


@dataclass(frozen=True)
class Hints:
    """What the operator said about the layout. Without hints, the tree decides."""

    root: str = ""
    driver: Driver | None = None
    version: Version | None = None


def pod_uid(directory_name: str) -> str | None:
    match = _POD_NAME.fullmatch(directory_name)
    return (match[1] or match[2]).replace("_", "-") if match else None


def container_id(directory_name: str) -> str | None:
    """None for a directory that holds no container, such as CRI-O's conmon."""
    match = _CONTAINER_NAME.fullmatch(directory_name)
    return match[1] if match and "conmon" not in directory_name else None


def subdirectories(path: str) -> tuple[str, ...]:
    """Empty if the directory has vanished."""
    try:
        with os.scandir(path) as entries:
            return tuple(sorted(e.name for e in entries if e.is_dir(follow_symlinks=False)))
    except (FileNotFoundError, NotADirectoryError):
        return ()


def discover(base: str, hints: Hints) -> Layout:
    """`base` is the host's /sys/fs/cgroup."""
    version: Version = hints.version or (2 if os.path.exists(f"{base}/cgroup.controllers") else 1)
    mounts = dict.fromkeys(_V1_MARKERS, base) if version == 2 else _v1_mounts(base)
    if "cpu" not in mounts:
        raise LayoutError(f"no cgroup cpu controller is mounted under {base}")
    root = hints.root.strip("/")
    layouts = [
        Layout(version, mounts, path)
        for path in _kubepods_directories(mounts["cpu"], root)
        if hints.driver in (None, _driver_of(path))
    ]
    if not layouts:
        wanted = f" for the {hints.driver} driver" if hints.driver else ""
        place = os.path.join(mounts["cpu"], root)
        raise LayoutError(f"no kubepods cgroup{wanted} under {place}")
    # A change of driver or root leaves the old tree behind, without pods.
    return max(layouts, key=_pod_count)


def _driver_of(kubepods: str) -> Driver:
    return "systemd" if kubepods.endswith(".slice") else "cgroupfs"


def _v1_mounts(base: str) -> dict[str, str]:
    directories = [f"{base}/{name}" for name in subdirectories(base)]
    return {
        controller: directory
        for controller, marker in _V1_MARKERS.items()
        for directory in directories
        if os.path.exists(f"{directory}/{marker}")
    }


def _kubepods_directories(mount: str, root: str) -> Iterator[str]:
    """Shallowest first."""
    level = [root, f"{root}.slice"] if root else [""]
    for _ in range(_SEARCH_DEPTH):
        below = []
        for parent in level:
            for name in subdirectories(os.path.join(mount, parent)):
                path = os.path.join(parent, name)
                if name == "kubepods" or name.endswith("kubepods.slice"):
                    yield path
                elif not _CONTAINER_PARENTS.fullmatch(name):
                    below.append(path)
        level = below


def _pod_count(layout: Layout) -> int:
    return sum(
        pod_uid(name) is not None
        for tier in (layout.kubepods, *layout.tiers)
        for name in subdirectories(f"{layout.mounts['cpu']}/{tier}")
    )
