"""Cgroup values as plain data, with the kernel's units and bounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from mmap import PAGESIZE
from typing import Literal, NamedTuple

from cgroups.knobs import Knob

Version = Literal[1, 2]

UNLIMITED = -1
# As a weight: the cgroup runs only when nothing else wants to (cpu.idle).
IDLE = 0
# Stands where a pod's UID would, for the cgroups above the pods.
TIERS_UID = "kubepods"
# What a new cgroup has, on v1 and on v2.
_KERNEL_WEIGHTS = (1024, 100)
_RUNTIME_NAMES = frozenset({"pause", "crun", "youki", "conmon", "conmonrs", "runsc", "virtiofsd"})
_RUNTIME_PREFIXES = ("runc:[", "containerd-shim")
MIN_QUOTA_US = 1000
# The kernel refuses quota plus burst above 2^44 us, so each gets half.
_MAX_QUOTA_US = 2**43 - 1
# v1 shows "no limit" as the largest page-aligned int64.
NO_MEMORY_LIMIT_FROM_BYTES = 2**62


@dataclass(frozen=True, slots=True)
class Group:
    """One cgroup of a pod, or its caps on one disk. A knob that the kernel lacks is absent."""

    path: str  # Relative to the pod's cgroup, which is "". For a disk, "@MAJOR:MINOR" follows.
    container_id: str | None
    period_us: int
    values: Mapping[Knob, int]

    @property
    def cgroup(self) -> str:
        return self.path.partition("@")[0]

    @property
    def disk(self) -> str:
        return self.path.partition("@")[2]

    @property
    def depth(self) -> int:
        return self.cgroup.count("/") + 1 if self.cgroup else 0

    @property
    def may_be_unconfigured(self) -> bool:
        """kubelet and the runtime make a cgroup first, and write its weight and limits after."""
        return self.values.get(Knob.WEIGHT) in _KERNEL_WEIGHTS


@dataclass(frozen=True, slots=True)
class PodGroups:
    """A pod's cgroup and its descendants, parents first."""

    uid: str
    directory: str
    groups: tuple[Group, ...]
    # By ID, of the containers that the pod's status does not have yet.
    container_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def container_ids(self) -> frozenset[str]:
        return frozenset(group.container_id for group in self.groups if group.container_id)


@dataclass(frozen=True, slots=True)
class Tiers:
    """`kubepods`, its ancestors and its two tiers. Their paths are relative to the mount."""

    cgroups: PodGroups
    burstable: str
    besteffort: str


@dataclass(frozen=True, slots=True)
class MemoryUse:
    charged_bytes: int
    working_set_bytes: int  # As kubelet counts it: what is charged, less inactive page cache.
    cache_bytes: int
    droppable_bytes: int = 0  # Of the working set: clean cache, which the kernel takes at no cost.
    shared_bytes: int = 0  # Such as files on a tmpfs, which outlive the process that wrote them.

    @property
    def held_bytes(self) -> int:
        """What the kernel can't take back."""
        return self.working_set_bytes - self.droppable_bytes


class Manner(Enum):
    """How a thread is made to yield. A slice needs Linux 6.12, and is left out before that."""

    # A waking service takes its CPU for a free one.
    IDLE = "SCHED_IDLE"
    # Its wake-ups preempt nobody.
    BATCH = "SCHED_BATCH"
    # As that, and anyone else's wake-up preempts it.
    LONG_SLICE = "SCHED_BATCH with a 10 ms slice"


class ProcessId(NamedTuple):
    """A PID alone could be another process's by the time that it is used."""

    pid: int
    started_at: int  # In clock ticks since boot.


@dataclass(frozen=True, slots=True)
class Process:
    container_id: str
    name: str
    resident_bytes: int
    cpu_ticks: int  # Those of the children that it has waited for are included.
    is_stopped: bool
    parent_pid: int = 0
    group_id: int = 0

    @property
    def is_workload(self) -> bool:
        """False for the sandbox and the container runtime, which must never be held up."""
        is_runtime = self.name in _RUNTIME_NAMES or self.name.startswith(_RUNTIME_PREFIXES)
        return bool(self.container_id) and not is_runtime


def _shares(millicores: int) -> int:
    return max(2, min(millicores * 1024 // 1000, 262144))


def batch_weight(millicores: int, version: Version) -> int:
    return _shares(millicores) if version == 1 else max(1, min(millicores // 10, 10000))


def kubelet_weight(millicores: int, version: Version) -> int:
    """What kubelet gives a native request. On v2 this is its linear mapping from shares."""
    shares = _shares(millicores)
    return shares if version == 1 else 1 + (shares - 2) * 9999 // 262142


def quota_us(millicores: int | None, period_us: int) -> int:
    if millicores is None:
        return UNLIMITED
    return max(MIN_QUOTA_US, min(millicores * period_us // 1000, _MAX_QUOTA_US))


def memory_limit_bytes(limit_bytes: int | None) -> int:
    """The limit as the kernel will show it, in whole pages."""
    if limit_bytes is None or limit_bytes >= NO_MEMORY_LIMIT_FROM_BYTES:
        return UNLIMITED
    return max(PAGESIZE, whole_pages(limit_bytes))


def whole_pages(amount_bytes: int) -> int:
    return min(amount_bytes, NO_MEMORY_LIMIT_FROM_BYTES - 1) // PAGESIZE * PAGESIZE


def is_tighter(value: int, than: int) -> bool:
    return value != UNLIMITED and (than == UNLIMITED or value < than)
