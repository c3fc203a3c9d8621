"""All that the policies know about the node at one moment. What could not be read is absent."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from agent.model.entry import PodEntries
from agent.model.memo import remember_last
from agent.model.names import CPU
from agent.model.node import NodeView
from agent.model.workload import Workload
from cgroups.model import MemoryUse, PodGroups, Process, ProcessId, Tiers, Version

# Millicores for "cpu" and bytes for "memory".
Amounts = Mapping[str, int]

# Ticks jitter, and a check that is a few milliseconds early should not wait for the next one.
_EARLY_S = 0.1
_LEAST_WAIT_MS_PER_S = 5


class HostMemory(NamedTuple):
    total_bytes: int
    outside_pods_bytes: int


@dataclass(frozen=True)
class Usage:
    """One measurement. CPU is the mean over about the last second."""

    measured_at: float
    node: Amounts
    # By UID, for BE pods. One that vanished during the measurement is still listed.
    pods: Mapping[str, Amounts] = field(default_factory=dict)
    # Use outside the Guaranteed tier; measured only under kubelet's static CPU manager.
    shared_millicores: int | None = None
    has_exclusive_cores: bool = False
    has_pod_memory: bool = True  # It is read only when a policy needs it.
    # The part of the memory in `node` that the kernel can simply drop, such as clean page cache.
    droppable_bytes: int = 0
    pod_droppable_bytes: Mapping[str, int] = field(default_factory=dict)  # The same, of `pods`.
    # The cache that ended pods have left in `node`. Read at the offer's samples.
    leftover_bytes: int = 0
    # What BE pods use together, of the resources for which they were not read one by one.
    summed: Amounts = field(default_factory=dict)
    # These two are read at the offer's samples, if the policy asks. The second has the UIDs of the
    # BE pods with a thread that is ready to run, and only while the node is busy.
    host: HostMemory | None = None
    runnable: Container[str] | None = None

    @property
    def batch_millicores(self) -> int:
        return self.of_batch(CPU) or 0

    def of_batch(self, resource: str) -> int | None:
        if resource in self.summed or not self.has_each_pod(resource):
            return self.summed.get(resource)
        return sum([amounts.get(resource, 0) for amounts in self.pods.values()])

    def has_each_pod(self, resource: str) -> bool:
        is_read = CPU not in self.summed if resource == CPU else self.has_pod_memory
        return is_read or not self.pods

    def is_due(self, last_at: float, interval_s: float) -> bool:
        return self.measured_at - last_at >= interval_s - _EARLY_S


@dataclass(frozen=True)
class Memory:
    """Read on every tick, while there are BE pods."""

    available_bytes: int  # Until kubelet starts to evict.
    pods: Mapping[str, MemoryUse] = field(default_factory=dict)  # BE pods, while memory is short.
    droppable_bytes: int = 0  # Cache that kubelet counts as in use, but the kernel would give up.
    # Online pods that have a request, while one is new or memory is being taken fast.
    online: Mapping[str, MemoryUse] = field(default_factory=dict)
    # By the UID of each BE pod that has outgrown its clamp.
    processes: Mapping[str, Mapping[ProcessId, Process]] = field(default_factory=dict)

    @property
    def obtainable_bytes(self) -> int:
        """What a pod could get with nobody being killed."""
        return self.available_bytes + self.droppable_bytes


@dataclass(frozen=True)
class OnlineMemory:
    """The latest of each online pod that has run for a while. Some are a minute old."""

    read_at: float = 0
    held: Mapping[str, int] = field(default_factory=dict)  # By UID.
    risen: Mapping[str, int] = field(default_factory=dict)  # Within about ten minutes.


@dataclass(frozen=True, slots=True)
class Wait:
    """What an online pod's threads did for a while. Waits are those that others caused."""

    since: float
    until: float
    ran_ms_per_s: float = 0  # A very short turn on a CPU counts as a longer one.
    waited_ms_per_s: float = 0
    longest_ms_per_s: float = 0  # Of any one thread.
    throttled_ms_per_s: float = 0  # At its own quota.
    cpus: int = 0  # Where the threads that waited the longest last ran, as a mask.

    @property
    def is_noticeable(self) -> bool:
        """A pod that hardly runs gets a large percentage from a single late wake-up."""
        return self.waited_ms_per_s >= _LEAST_WAIT_MS_PER_S

    @property
    def percent(self) -> float:
        """Of the time in which they wanted a CPU."""
        # Without the throttled time, a pod at a small quota would seem hurt by a wait that only
        # shortens its stop, or by counters that are read one period apart.
        wanted = self.ran_ms_per_s + self.throttled_ms_per_s + self.waited_ms_per_s
        return 100 * self.waited_ms_per_s / wanted if wanted else 0


@dataclass(frozen=True)
class Waits:
    measured_at: float
    pods: Mapping[str, Wait]  # The latest of each online pod, by UID.


@dataclass(frozen=True)
class Cores:
    """CPUs as bit masks."""

    usable: int  # By pods.
    shared: int  # Those that are no pod's own.
    domains: tuple[tuple[int, ...], ...]  # The shared cores, by the last-level cache that they use.

    @property
    def count(self) -> int:
        return sum(map(len, self.domains))


@dataclass(frozen=True)
class Kernel:
    cgroup_version: Version = 2
    release: tuple[int, int] = (6, 12)
    has_slices: bool = True
    why_untunable: str = ""  # Read only if the host's scheduler is to be tuned.
    has_burst: bool = True
    has_idle: bool = True
    can_reclaim: bool = True
    shows_processes: bool = True
    is_writable: bool = True  # False where SELinux or a read-only mount refuses every limit.


@dataclass(frozen=True)
class Roster:
    live_online: tuple[Workload, ...]
    live_batch: tuple[Workload, ...]
    leaving_batch: tuple[Workload, ...]  # Terminating, or ended.
    requested: Mapping[str, int]  # By all live pods, of each resource name with a prefix.

    @cached_property
    def live_batch_uids(self) -> frozenset[str]:
        return frozenset(pod.uid for pod in self.live_batch)


# When each BE pod began to leave, by its UID and grace period: one that is hurried starts anew.
LeavingSince = Mapping[tuple[str, int], float]


@dataclass(frozen=True)
class Snapshot:
    now: float  # Monotonic seconds.
    node: NodeView
    pods: tuple[Workload, ...]
    usage: Usage | None = None
    memory: Memory | None = None
    online_memory: OnlineMemory = OnlineMemory()
    # By a new pod's UID, the memory that its replicas use on other nodes. None until that is in.
    replicas_bytes: Mapping[str, int | None] = field(default_factory=dict)
    # By UID, of the pods that have a memory.min. Measured every few seconds.
    working_sets: Mapping[str, int] = field(default_factory=dict)
    # By pod UID, for the pods that have or had settings of ours.
    cgroups: Mapping[str, PodGroups] = field(default_factory=dict)
    tiers: Tiers | None = None
    kernel: Kernel = Kernel()
    # IDs of containers whose cgroup was there and is gone.
    exited_containers: frozenset[str] = frozenset()
    # IDs of containers that hardly ran for a while, because of their memory.high.
    stuck_containers: frozenset[str] = frozenset()
    # UIDs of pods whose containers have long been running outside the pod's cgroup.
    misplaced_pods: frozenset[str] = frozenset()
    # What the ledger has, by the UID in each cgroup's name.
    recorded: Mapping[str, PodEntries] = field(default_factory=dict)
    yielding: frozenset[str] = frozenset()  # Likewise, the pods whose threads were made to yield.
    # By UID, the CPU seconds that evicting a BE pod would lose. Read if the policy asks.
    work_s: Mapping[str, float] | None = None
    waits: Waits | None = None
    cores: Cores | None = None  # Read with the waits, and while batch work has given some up.
    # The ledger or the shaper still has something to undo.
    has_local_changes: bool = False
    stopped: Mapping[str, frozenset[ProcessId]] = field(default_factory=dict)  # By pod UID.
    is_current: bool = True  # False while a watch is down, so that the API objects may be stale.

    def leaving_since(self, earlier: LeavingSince) -> LeavingSince:
        keys = ((pod.uid, pod.grace_period_s) for pod in self.roster.leaving_batch)
        return {key: earlier.get(key, self.now) for key in keys}

    def is_live(self, pod: Workload) -> bool:
        return _is_live(pod, self.exited_containers)

    @property
    def roster(self) -> Roster:
        return _roster(self.pods, self.exited_containers)


def _is_live(pod: Workload, exited_containers: frozenset[str]) -> bool:
    """Whether the pod runs or will run. The node sees the end before the API server does."""
    if pod.terminating or pod.finished:
        return False
    return not (pod.ends_with and pod.ends_with <= exited_containers)


@remember_last
def _roster(pods: tuple[Workload, ...], exited_containers: frozenset[str]) -> Roster:
    live = [pod for pod in pods if _is_live(pod, exited_containers)]
    requested = Counter[str]()
    for pod in live:
        requested.update(pod.batch_requests)
    return Roster(
        live_online=tuple(pod for pod in live if not pod.is_batch),
        live_batch=tuple(pod for pod in live if pod.is_batch),
        leaving_batch=tuple(p for p in pods if p.is_batch and not _is_live(p, exited_containers)),
        requested=requested,
    )
