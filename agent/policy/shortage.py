"""When memory runs short: reclaim BE pods' cache, then stop them growing until there is room."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.config.sections import MemoryQos
from agent.policy import wording
from agent.policy.node import NodeView
from agent.policy.options import MEMORY
from agent.policy.plan import PodSettings, Reclaim, Setting
from agent.policy.snapshot import Snapshot
from agent.policy.workload import Workload
from cgroups.model import UNLIMITED, Knob, PodGroups, Version, memory_limit_bytes

_MIB = 2**20
_SMALLEST_RESERVE_BYTES = 256 * _MIB
# In reserves of available memory: reclaim starts at the first, and clamps go at the second.
RECLAIM_BELOW, RELIEVED_FROM = 3, 2
_SMALLEST_RECLAIM_BYTES, _RECLAIM_STEP_BYTES = 8 * _MIB, 64 * _MIB
_RECLAIMS_PER_TICK = 4


@dataclass(frozen=True, slots=True)
class Clamp:
    limit_bytes: int
    frozen: bool = False


@dataclass(frozen=True)
class ShortageState:
    since: float | None = None  # None while there is enough.
    clamps: Mapping[str, Clamp] = field(default_factory=dict)  # By pod UID.
    reason: str = ""
    is_settling: bool = False  # A clamp was only just set, and may have come too late to hold.
    # Set while online pods wait for memory that they requested. No batch memory may be sold then.
    room_reason: str = ""


def reserve_bytes(node: NodeView, config: MemoryQos) -> int:
    allocatable = node.allocatable.get(MEMORY, 0)
    smallest = min(_SMALLEST_RESERVE_BYTES, allocatable // 5)
    return (
        max(allocatable * config.reserve_percent // 100, smallest) if config.reserve_percent else 0
    )


def advance(state: ShortageState, snapshot: Snapshot, config: MemoryQos) -> ShortageState:
    """Only a measurement ends a shortage: an eviction that was granted has freed nothing yet."""
    memory, reserve = snapshot.memory, reserve_bytes(snapshot.node, config)
    if not reserve or not any(pod.is_batch and not pod.finished for pod in snapshot.pods):
        return ShortageState()
    if memory is None:
        return state
    if memory.available_bytes >= reserve * (1 if state.since is None else RELIEVED_FROM):
        return ShortageState()

    # The room that is left to each pod lets a write land before a fast one has outgrown it.
    # Working sets, or a pod could go on turning its idle page cache into memory in use.
    sizes = {uid: use.working_set_bytes for uid, use in memory.pods.items()}
    total = max(1, sum(sizes.values()))
    clamps = {}
    for uid, size_bytes in sizes.items():
        room = reserve // 8 * size_bytes // total + reserve // 8 // len(sizes)
        clamp = state.clamps.get(uid)
        if clamp is None or (
            snapshot.kernel.cgroup_version == 1 and size_bytes > clamp.limit_bytes
        ):
            clamp = Clamp(memory_limit_bytes(size_bytes + room))
        elif snapshot.kernel.cgroup_version == 2 and size_bytes > clamp.limit_bytes + room:
            # memory.high only slows a pod down.
            clamp = Clamp(clamp.limit_bytes, frozen=True)
        clamps[uid] = clamp
    reason = state.reason or (
        f"only {wording.amount(MEMORY, max(0, memory.available_bytes))} of memory was available, "
        f"less than the reserve of {wording.amount(MEMORY, reserve)}"
    )
    since = snapshot.now if state.since is None else state.since
    return ShortageState(since, clamps, reason, is_settling=clamps != state.clamps)


def settings(pod: Workload, clamp: Clamp, reason: str, version: Version) -> PodSettings:
    """A pod at its clamp waits. It is not killed, which would override its disruption budget."""
    sizes = pod.limits.pod if pod.limits else None
    own_bytes = sizes and (sizes.batch.memory_limit or sizes.native.memory_limit)
    if own_bytes and own_bytes <= clamp.limit_bytes:
        return {}
    if version == 1:
        native_bytes = memory_limit_bytes(sizes.native.memory_limit if sizes else None)
        return {
            ("", Knob.OOM_WAIT): Setting(1, reason, 0),
            ("", Knob.MEMORY_LIMIT): Setting(clamp.limit_bytes, reason, native_bytes),
        }
    frozen = (
        {("", Knob.FROZEN): Setting(1, f"it kept growing; {reason}", 0)} if clamp.frozen else {}
    )
    return {("", Knob.MEMORY_HIGH): Setting(clamp.limit_bytes, reason, UNLIMITED), **frozen}


def strays(cgroups: PodGroups) -> PodSettings:
    """What must never outlast a clamp. A container that starts under one inherits OOM_WAIT."""
    stopped = Setting(1, "", 0)
    high = next((g.values.get(Knob.MEMORY_HIGH) for g in cgroups.groups if not g.path), None)
    slowed = Setting(high or UNLIMITED, "", UNLIMITED)
    return {("", Knob.FROZEN): stopped, ("", Knob.MEMORY_HIGH): slowed} | {
        (g.path, Knob.OOM_WAIT): stopped for g in cgroups.groups
    }


def reclaims(snapshot: Snapshot) -> tuple[Reclaim, ...]:
    """The snapshot has the pods' memory only while that is short or over the high watermark."""
    if snapshot.memory is None or not snapshot.kernel.can_reclaim:
        return ()
    caches = {uid: use.cache_bytes for uid, use in snapshot.memory.pods.items()}
    worthwhile = [pod for pod in snapshot.pods if caches.get(pod.uid, 0) >= _SMALLEST_RECLAIM_BYTES]
    largest = sorted(worthwhile, key=lambda pod: -caches[pod.uid])[:_RECLAIMS_PER_TICK]
    # Half at most, which leaves the pod the code that it is running.
    return tuple(Reclaim(p.uid, min(caches[p.uid] // 2, _RECLAIM_STEP_BYTES)) for p in largest)
