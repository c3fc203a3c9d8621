"""The settings of a cgroup that Pumice can change, one row for each."""

from enum import Flag, StrEnum, auto
from typing import Self


class Trait(Flag):
    NONE = 0
    COSTLY = auto()  # Slow to read or rare, so it is read only for the pods that need it.
    KUBELETS = auto()  # kubelet writes it too, so it is restored to kubelet's value.
    RANK = auto()  # It ranks a BE pod low, which is safe to leave with no agent revising it.
    SIGNED = auto()  # -1 is a number, and not "unlimited".
    PER_DISK = auto()
    VENDOR = auto()  # Only openEuler has it.


_CAP = Trait.COSTLY | Trait.PER_DISK | Trait.RANK
_LEVEL = Trait.VENDOR | Trait.SIGNED | Trait.RANK


class Knob(StrEnum):
    """A row has the name in the agent's ledger, the files on v1 and on v2, and the traits.

    A file's name begins with its controller. Where a file holds several knobs, a key follows.
    """

    WEIGHT = "cpu-weight", "cpu.shares", "cpu.weight", Trait.KUBELETS | Trait.RANK  # or IDLE
    QUOTA = "cpu-quota", "cpu.cfs_quota_us", "cpu.max", Trait.KUBELETS  # microseconds a period
    BURST = "cpu-burst", "cpu.cfs_burst_us", "cpu.max.burst"
    CPU_LEVEL = "cpu-level", "cpu.qos_level", "cpu.qos_level", _LEVEL
    MEMORY_LIMIT = "memory-limit", "memory.limit_in_bytes", "memory.max", Trait.KUBELETS
    MEMORY_HIGH = "memory-high", None, "memory.high"
    MEMORY_LOW = "memory-low", None, "memory.low"
    MEMORY_MIN = "memory-min", None, "memory.min"
    MEMORY_LEVEL = "memory-level", "memory.qos_level", "memory.qos_level", _LEVEL
    # The lowest oom_score_adj among the cgroup's processes.
    OOM_SCORE = "oom-score", None, None, Trait.COSTLY | Trait.SIGNED | Trait.RANK
    IO_WEIGHT = "io-weight", None, "io.weight", Trait.RANK
    BFQ_WEIGHT = "bfq-weight", "blkio.bfq.weight", "io.bfq.weight", Trait.RANK
    READ_BPS = "read-bps", "blkio.throttle.read_bps_device", "io.max rbps", _CAP
    WRITE_BPS = "write-bps", "blkio.throttle.write_bps_device", "io.max wbps", _CAP
    READ_IOPS = "read-iops", "blkio.throttle.read_iops_device", "io.max riops", _CAP
    WRITE_IOPS = "write-iops", "blkio.throttle.write_iops_device", "io.max wiops", _CAP
    # These two block the container runtime. They are only ever restored, from a migrated ledger.
    OOM_WAIT = "oom-wait", "memory.oom_control", None, Trait.COSTLY
    FROZEN = "frozen", None, "cgroup.freeze", Trait.COSTLY
    CPUS = "cpus", "cpuset.cpus", "cpuset.cpus", Trait.COSTLY  # a bit for each CPU

    files: dict[int, str | None]  # By cgroup version.
    traits: Trait

    def __new__(
        cls, name: str, v1: str | None = None, v2: str | None = None, traits: Trait = Trait.NONE
    ) -> Self:
        knob = str.__new__(cls, name)
        knob._value_, knob.files, knob.traits = name, {1: v1, 2: v2}, traits
        return knob


def having(trait: Trait) -> frozenset[Knob]:
    return frozenset(knob for knob in Knob if trait in knob.traits)


DISK_CAPS = having(Trait.PER_DISK)
COMMON_KNOBS = frozenset(Knob) - having(Trait.COSTLY)
