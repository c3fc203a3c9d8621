"""All that a cgroup policy may know. Each input is frozen, and is also the key of its cache.

A policy sees nothing but its input, so a plan that was made from an equal one is still right.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.config.sections import Config, CpuLimits
from agent.model.causes import Cause
from agent.model.snapshot import Kernel
from agent.model.workload import Workload
from agent.policy.cpu.minimum import Minimum
from agent.policy.options import Feature
from cgroups.model import PodGroups, Tiers
from kube.objects import Reference


@dataclass(frozen=True, slots=True)
class Platform:
    """What is the same for every pod, and seldom changes."""

    node: Reference
    kernel: Kernel
    kubelet_release: tuple[int, int] | None
    config: Config
    active: frozenset[Feature]
    tunes_host: bool = False
    cpu_limits: CpuLimits = CpuLimits.EXACT


@dataclass(frozen=True, slots=True)
class TakenCpus:
    """The CPUs that batch work may not use, beside those of `Cores`. All are bit masks."""

    cpus: int
    usable: int
    shared: int
    reason: Cause | str


@dataclass(frozen=True, slots=True)
class NodeInput:
    """For the tiers above the pods. The mappings are by pod UID."""

    platform: Platform
    pods: tuple[Workload, ...]
    cgroups: Mapping[str, PodGroups]
    tiers: Tiers | None
    working_sets: Mapping[str, int]
    stuck_containers: frozenset[str]
    caps: Mapping[str, int] = field(default_factory=dict)
    caps_reason: Cause | str = ""
    taken_cpus: TakenCpus | None = None
    minimum: Minimum = field(default_factory=Minimum)


@dataclass(frozen=True, slots=True)
class PodInput:
    platform: Platform
    pod: Workload
    cgroups: PodGroups
    working_set_bytes: int | None = None  # Measured only where it has a memory.min.
    stuck_containers: frozenset[str] = frozenset()
    has_batch_in_its_tier: bool = False  # Known only for the BestEffort tier.
    # In a CPU peak, the request whose weight keeps a BE pod at its minimum. For an online pod in
    # the BestEffort tier, how many times a BE pod's weight leaves them theirs.
    peak_millicores: int = 0
    peak_factor: int = 0
    cap: tuple[int, Cause | str] | None = None  # Millicores, and why.
    taken_cpus: TakenCpus | None = None
