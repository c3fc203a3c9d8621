"""Where the host's files are, which depends on how the agent's container mounts them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self, get_args

from cgroups.layout import Driver, Hints
from cgroups.model import Version
from kube.text import quoted

_VERSIONS: dict[str, Version] = {"v1": 1, "1": 1, "v2": 2, "2": 2}
_DRIVERS: dict[str, Driver] = {driver: driver for driver in get_args(Driver)}


@dataclass(frozen=True)
class Host:
    cgroup_base: str
    cgroup_hints: Hints
    stat_path: str
    meminfo_path: str
    cpu_manager_state_path: str
    scheduler_path: str = ""

    @classmethod
    def from_environment(cls, environ: Mapping[str, str], cgroup_root: str = "") -> Self:
        def path(variable: str, native: str) -> str:
            return _mounted(environ.get(variable) or f"/host{native}")

        driver = environ.get("CGROUP_DRIVER", "").strip().lower()
        cgroup_version = environ.get("VOLCANO_TEST_CGROUP_VERSION", "").strip().lower()
        if driver and driver not in _DRIVERS:
            raise ValueError(f"CGROUP_DRIVER is {quoted(driver)}; it must be systemd or cgroupfs")
        if cgroup_version and cgroup_version not in _VERSIONS:
            raise ValueError(
                f"VOLCANO_TEST_CGROUP_VERSION is {quoted(cgroup_version)}; it must be v1 or v2"
            )
        kubelet_root = environ.get("KUBELET_ROOT_DIR") or "/var/lib/kubelet"
        return cls(
            cgroup_base=f"{path('SYS_FS_PATH', '/sys/fs')}/cgroup",
            cgroup_hints=Hints(cgroup_root, _DRIVERS.get(driver), _VERSIONS.get(cgroup_version)),
            stat_path=path("PROC_STAT_PATH", "/proc/stat"),
            meminfo_path=path("MEM_INFO_PATH_ENV", "/proc/meminfo"),
            cpu_manager_state_path=f"{kubelet_root}/cpu_manager_state",
            scheduler_path=f"{_mounted('/host/sys/kernel/debug')}/sched/features",
        )


def _mounted(path: str) -> str:
    """Outside a container, the host's files are not under /host."""
    is_absent = path.startswith("/host/") and not os.path.exists(path)
    return path.removeprefix("/host") if is_absent else path
