"""Finds the BE pods that make memory scarce themselves, by growing far past their request."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.memory.reserve import default_reserve_bytes
from agent.policy.victims import is_over_request

_LEAST_GROWTH_BYTES = 16 * 2**20
_REMEMBERED_S = 24 * 3600


class _Mark(NamedTuple):
    at: float
    obtainable_bytes: int
    held: Mapping[str, int]  # By the UID of each BE pod.


class _Offence(NamedTuple):
    at: float
    residents: frozenset[str]  # The UIDs of the BE pods that were here then, and so are no retry.


class HogState(Struct, frozen=True):
    marks: tuple[_Mark, ...] = ()  # At most two. Growth is taken from the older one.
    uids: frozenset[str] = frozenset()
    # Those whose Job would otherwise retry them for ever, since every try ends the same way.
    leaking: frozenset[str] = frozenset()
    offences: Mapping[str, _Offence] = {}  # By the UID of a controller that lost a hog.


NO_HOGS = HogState()


def advance(state: HogState, snapshot: Snapshot, window_s: float) -> HogState:
    """A hog has grown by at least half of all that the node has lost within the window."""
    offences, now = _offences(state, snapshot), snapshot.now
    if (memory := snapshot.memory) is None or not memory.pods:
        return HogState(offences=offences) if offences else NO_HOGS
    held = {uid: use.held_bytes for uid, use in memory.pods.items()}
    marks = state.marks
    if not marks or now - marks[-1].at >= window_s:
        marks = (*marks[-1:], _Mark(now, memory.obtainable_bytes, held))
    least = max(_LEAST_GROWTH_BYTES, (marks[0].obtainable_bytes - memory.obtainable_bytes) // 2)
    hogs = [
        pod
        for pod in snapshot.roster.live_batch
        if (size := held.get(pod.uid, 0)) - marks[0].held.get(pod.uid, 0) >= least
        and is_over_request(pod, size)
    ]
    reserve, total = default_reserve_bytes(snapshot.node), sum(held.values())

    def is_leaking(pod: Workload) -> bool:
        """A pod that is merely larger than it said gets another try, perhaps on an emptier node."""
        size, request = held[pod.uid], pod.memory.total_request_bytes
        is_bounded = 0 < (pod.memory_limit_bytes or 0) < memory.obtainable_bytes + total
        offence = offences.get(pod.controller_uid)
        is_retry = offence is not None and pod.uid not in offence.residents
        is_far_over = size >= request + max(request, reserve)
        return (
            pod.is_of_job
            and is_far_over
            and not is_bounded
            and (is_retry or total - size < reserve)
        )

    leaking = frozenset(pod.uid for pod in hogs if is_leaking(pod))
    return HogState(marks, frozenset(pod.uid for pod in hogs), leaking, offences)


def _offences(state: HogState, snapshot: Snapshot) -> Mapping[str, _Offence]:
    now = snapshot.now
    found = {uid: each for uid, each in state.offences.items() if now - each.at < _REMEMBERED_S}
    for pod in snapshot.roster.leaving_batch if state.uids else ():
        if pod.uid in state.uids and pod.is_uncounted:
            found[pod.controller_uid] = _Offence(now, snapshot.roster.live_batch_uids)
    return found
