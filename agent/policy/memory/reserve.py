"""Keeps a reserve of memory: reclaims BE pods' cache, then stops them growing while it is short."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from agent.config.sections import Config, MemoryQos
from agent.model.causes import MemoryShort, ReserveTouched
from agent.model.names import MEMORY
from agent.model.node import NodeView
from agent.model.plan import Reclaim
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.history.replicas import Replicas
from agent.policy.memory import clamp, room
from agent.policy.memory.clamp import Clamp
from agent.policy.memory.room import RoomState

_MIB = 2**20
_SMALLEST_RESERVE_BYTES = 256 * _MIB
# In reserves of available memory: reclaim starts at the first, and clamps go at the second.
RECLAIM_BELOW, RELIEVED_FROM = 3, 2
_SMALLEST_RECLAIM_BYTES, _RECLAIM_STEP_BYTES = 8 * _MIB, 64 * _MIB
_RECLAIMS_PER_TICK = 4
# Enough for the runtime to start a probe or a container.
_SMALLEST_ROOM_BYTES = 16 * _MIB
# A dip into the upper half of the reserve evicts nothing unless it lasts this long.
_PATIENCE_S = 2


@dataclass(frozen=True)
class ShortageState:
    since: float | None = None  # None while there is enough.
    low_since: float | None = None  # When the reserve was touched.
    is_lasting: bool = False  # That was no mere dip, so it takes two reserves to end it.
    clamps: Mapping[str, Clamp] = field(default_factory=dict)  # By pod UID.
    cause: MemoryShort | None = None
    is_settling: bool = False  # A clamp has only just changed, and may not hold yet.
    room: RoomState = field(default_factory=RoomState)


def reserve_bytes(node: NodeView, config: MemoryQos) -> int:
    allocatable = node.allocatable.get(MEMORY, 0)
    smallest = min(_SMALLEST_RESERVE_BYTES, allocatable // 5)
    return (
        max(allocatable * config.reserve_percent // 100, smallest) if config.reserve_percent else 0
    )


def default_reserve_bytes(node: NodeView) -> int:
    """The reserve by default, which bounds whatever a mistaken setting must not enlarge."""
    return reserve_bytes(node, MemoryQos())


def advance(
    state: ShortageState, snapshot: Snapshot, config: Config, expected: Replicas, has_hog: bool
) -> ShortageState:
    """Only a measurement ends a shortage: an eviction that was granted has freed nothing yet."""
    memory, reserve = snapshot.memory, reserve_bytes(snapshot.node, config.memory_qos)
    now, max_stop_s = snapshot.now, config.memory_qos.max_stop_s
    if not reserve:
        return ShortageState()
    has_batch = any(map(may_hold_memory, snapshot.pods))
    if memory is None and has_batch:
        # With no reading there can be no limit, but processes are still not stopped for ever.
        clamps = {u: c for u, c in state.clamps.items() if not c.is_over(now, max_stop_s)}
        return replace(state, clamps=clamps, is_settling=False)
    margin = min(reserve, default_reserve_bytes(snapshot.node))
    needed = room.advance(state.room, snapshot, expected, margin)
    if memory is None or not has_batch:
        return ShortageState(room=needed)
    since = now if state.since is None else state.since
    # Stopped processes with no shortage are those of an earlier agent's.
    was_lasting = state.is_lasting or (state.since is None and bool(snapshot.stopped))
    if memory.available_bytes >= reserve * (RELIEVED_FROM if was_lasting else 1):
        if needed.lacking_bytes:
            # Evicted pods may need some memory to save their work, but not what the service does.
            leaving = {p.uid for p in snapshot.roster.leaving_batch if p.terminating}
            spare = max(reserve // 4, (memory.available_bytes - reserve) // 2)
            clamps = _clamps(state.clamps, snapshot, leaving, spare, reserve, max_stop_s)
            return ShortageState(since, clamps=clamps, cause=needed.cause, room=needed)
        return ShortageState(room=needed)

    low_since = now if state.low_since is None else state.low_since
    is_deep = memory.available_bytes < reserve // 2
    is_lasting = was_lasting or is_deep or has_hog or now - low_since >= _PATIENCE_S
    clamps = _clamps(state.clamps, snapshot, memory.pods.keys(), reserve // 4, reserve, max_stop_s)
    cause: MemoryShort | None = needed.cause
    if not needed.lacking_bytes:
        earlier = state.cause if state.low_since is not None else None
        cause = earlier or ReserveTouched(memory.available_bytes, reserve)
    is_settling = clamps != state.clamps
    return ShortageState(since, low_since, is_lasting, clamps, cause, is_settling, needed)


def may_hold_memory(pod: Workload) -> bool:
    """Whether it is a BE pod that runs, or one whose tmpfs kubelet may not have unmounted yet."""
    return pod.is_batch and (pod.terminating or not pod.finished)


def _clamps(
    earlier: Mapping[str, Clamp],
    snapshot: Snapshot,
    uids: Set[str],
    spare_bytes: int,
    reserve: int,
    max_stop_s: int,
) -> dict[str, Clamp]:
    """Together these pods may still take `spare_bytes`, and the larger ones more of it."""
    memory = snapshot.memory
    assert memory
    pods = {uid: use for uid, use in memory.pods.items() if uid in uids}
    total = max(1, sum(use.held_bytes for use in pods.values()))
    leaving = {pod.uid for pod in snapshot.roster.leaving_batch}
    clamps, step = {}, max(_SMALLEST_ROOM_BYTES, reserve // 8)
    for uid, use in pods.items():
        if uid in earlier:
            processes = memory.processes.get(uid, {})
            # A stopped process could not act on its SIGTERM.
            stop_s = 0 if uid in leaving else max_stop_s
            clamps[uid] = clamp.advance(earlier[uid], snapshot.now, use, processes, step, stop_s)
        else:
            share = spare_bytes // 2 * use.held_bytes // total + spare_bytes // 2 // len(pods)
            stopped = snapshot.stopped.get(uid, frozenset())
            clamps[uid] = Clamp(
                use.held_bytes + max(_SMALLEST_ROOM_BYTES, share),
                stopped=stopped,
                stopped_at=(snapshot.now,) if stopped else (),
            )
    return clamps


def reclaims(snapshot: Snapshot) -> tuple[Reclaim, ...]:
    """The snapshot has the pods' memory only while that is short or over the threshold."""
    if snapshot.memory is None or not snapshot.kernel.can_reclaim:
        return ()
    caches = {uid: use.cache_bytes for uid, use in snapshot.memory.pods.items()}
    worthwhile = [pod for pod in snapshot.pods if caches.get(pod.uid, 0) >= _SMALLEST_RECLAIM_BYTES]
    largest = sorted(worthwhile, key=lambda pod: -caches[pod.uid])[:_RECLAIMS_PER_TICK]
    # Half at most, which leaves the pod the code that it is running.
    return tuple(Reclaim(p.uid, min(caches[p.uid] // 2, _RECLAIM_STEP_BYTES)) for p in largest)
