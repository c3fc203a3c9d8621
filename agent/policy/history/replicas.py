"""Expects a new online pod to use what its other replicas use, and else all that it requests."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from agent.model.memo import remember_last
from agent.model.names import MEMORY
from agent.model.node import NodeView
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload

_REMEMBERED_S = 24 * 3600  # After the last replica has left the node.
_SMALLEST_PERCENT_OF_NODE = 1  # A smaller request is not worth a question to the API server.


class _Use(NamedTuple):
    at: float
    held_bytes: int
    request_bytes: int


class Replicas(Struct, frozen=True):
    families: Mapping[str, _Use] = {}  # By key.
    # By UID, how much of its request each online pod is expected to leave. Fixed as it arrives.
    spare: Mapping[str, int] | None = None
    read_at: float = 0


@remember_last
def requests_of(pods: tuple[Workload, ...]) -> dict[str, int]:
    """The memory request of each online pod that has one, by UID."""
    online = (pod for pod in pods if not (pod.is_batch or pod.terminating or pod.finished))
    return {pod.uid: pod.memory.request_bytes for pod in online if pod.memory.request_bytes}


def strangers(state: Replicas, node: NodeView, pods: tuple[Workload, ...]) -> Iterator[Workload]:
    """The new pods whose replicas this node has not seen, but other nodes may have."""
    if state.spare is None or not (new := requests_of(pods).keys() - state.spare.keys()):
        return
    least = node.allocatable.get(MEMORY, 0) * _SMALLEST_PERCENT_OF_NODE // 100
    for pod in pods:
        is_large = pod.uid in new and pod.memory.request_bytes >= least
        if is_large and pod.family and pod.family.key not in state.families and not pod.is_of_job:
            yield pod


def advance(state: Replicas, snapshot: Snapshot) -> Replicas:
    requests, reading, now = requests_of(snapshot.pods), snapshot.online_memory, snapshot.now
    earlier = state.spare or {}
    is_same = state.spare is not None and requests.keys() == earlier.keys()
    if is_same and reading.read_at == state.read_at:
        return state
    families = {key: use for key, use in state.families.items() if now - use.at < _REMEMBERED_S}
    pods, spare = [pod for pod in snapshot.pods if pod.uid in requests], {}
    measured = (pod for pod in pods if pod.uid in reading.held)
    for pod in sorted(measured, key=lambda each: reading.held[each.uid]):  # The largest wins.
        if pod.family and not pod.is_of_job:  # Those are many, and seldom come again.
            families[pod.family.key] = _Use(now, reading.held[pod.uid], requests[pod.uid])
    for pod in pods:
        request, use = requests[pod.uid], pod.family and families.get(pod.family.key)
        if pod.uid in earlier:
            spare[pod.uid] = earlier[pod.uid]
        elif use:  # A revision that requests more is taken to need that.
            spare[pod.uid] = max(0, min(request, use.request_bytes) - use.held_bytes)
        elif (elsewhere := snapshot.replicas_bytes.get(pod.uid, request)) is not None:
            spare[pod.uid] = max(0, request - elsewhere)
    return Replicas(families, spare, reading.read_at)


def still_to_take(state: Replicas, snapshot: Snapshot, pod: Workload, held_bytes: int) -> int:
    """How much more memory a new pod is expected to need, beyond what its predecessors free."""
    if state.spare is None or pod.uid not in state.spare:
        return 0
    key, held = pod.family and pod.family.key, snapshot.online_memory.held
    leaving = (p for p in snapshot.pods if p.terminating and p.family and p.family.key == key)
    freed = sum(held.get(each.uid, 0) for each in leaving)
    return max(0, pod.memory.request_bytes - state.spare[pod.uid] - held_bytes - freed)
