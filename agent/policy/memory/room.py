"""Finds out how much memory online pods are about to take of what they requested.

Unused requests are what Pumice sells, so they count only at two moments: when a pod arrives that is
expected to need more than is free, and when one grows so fast that memory would run out
before an eviction could free any.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from agent.model.causes import ServiceNeedsMemory
from agent.model.memo import remember_last
from agent.model.names import MEMORY
from agent.model.snapshot import Memory, Snapshot
from agent.model.workload import Workload
from agent.policy.history.replicas import Replicas, requests_of, still_to_take

# How soon memory comes back from killed processes, and from a tmpfs that kubelet has to unmount.
_PROCESSES_GO_S, FILES_GO_S = 1, 5
# Room is kept for a new pod until it has run this long, or for ten times as long if it never does.
_START_UP_S = 60
_LONGEST_WAIT_S = 10 * _START_UP_S
# A rate is taken over a window within these bounds.
_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 0.2, 2
_SLOWEST_RATE = 2**24  # Bytes a second. Anything slower is left to the reserve.


@dataclass(frozen=True)
class Growth:
    """The online pods' memory at one moment, and how fast it rose until then."""

    at: float = -math.inf
    held: Mapping[str, int] = field(default_factory=dict)  # By UID, like the rates.
    rates: Mapping[str, float] | None = None  # Of those that grow. None after only one reading.
    grown: Mapping[str, int] = field(default_factory=dict)  # By each of those, without a rest.


@dataclass(frozen=True)
class RoomState:
    requests: Mapping[str, int] | None = None  # Those that have been looked at, by UID.
    # The new pods, by UID: when each arrived, and when it was last seen not running.
    arrivals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    growth: Growth = Growth()
    kept_until: float = -math.inf  # Room has been made, and is not to be sold before then.
    kept_for: frozenset[str] = frozenset()  # Nor while one of these pods is new.
    cause: ServiceNeedsMemory | None = None  # Set while room is kept. No memory is sold then.
    lacking_bytes: int = 0
    urgent_bytes: int = 0  # The part of that which can't wait for a grace period.
    time_left_s: float = math.inf  # Until memory runs out, if the growing pods go on.
    is_too_soon_for_files: bool = False  # Only killing processes frees that in time.

    @property
    def is_following_growth(self) -> bool:
        growth = self.growth
        return bool(growth.held) and (growth.rates is None or bool(growth.rates))


def needs_reading(state: RoomState, pods: tuple[Workload, ...]) -> bool:
    """Whether the next snapshot must have the online pods' memory."""
    return bool(state.cause) or state.is_following_growth or _has_news(state.requests, pods)


def kept_for_s(state: RoomState, now: float) -> float:
    """How much longer room is kept, if the new pods start now."""
    ends = (state.arrivals[uid][1] + _START_UP_S for uid in state.kept_for & state.arrivals.keys())
    return max((state.kept_until, *ends)) - now if state.cause else 0


def advance(
    state: RoomState, snapshot: Snapshot, expected: Replicas, margin_bytes: int
) -> RoomState:
    """`margin_bytes` are freed on top of what a new pod needs, once anything has to be."""
    now, memory, requests = snapshot.now, snapshot.memory, requests_of(snapshot.pods)
    if not (state.arrivals or needs_reading(state, snapshot.pods) or (memory and memory.online)):
        return state
    pods = {pod.uid: pod for pod in snapshot.roster.live_online if pod.uid in requests}
    known = state.requests
    if known is None:
        known = {uid: requests[uid] for uid, pod in pods.items() if _has_started(pod)}
    new = [uid for uid in _new(known, snapshot, pods) if uid in (expected.spare or ())]
    arrivals = {
        uid: (arrived_at, waited_at if _is_running(pods[uid]) else now)
        for uid, (arrived_at, waited_at) in state.arrivals.items()
        if uid in pods and now < min(arrived_at + _LONGEST_WAIT_S, waited_at + _START_UP_S)
    } | dict.fromkeys(new, (now, now))
    known = {
        uid: request if uid in new or uid not in pods else min(request, known.get(uid, 0))
        for uid, request in requests.items()
    }
    kept_for = state.kept_for.intersection(arrivals)
    is_kept = now < state.kept_until or bool(kept_for)
    cause = state.cause if is_kept else None
    calm = RoomState(known, arrivals, Growth(), state.kept_until, kept_for, cause)
    if memory is None or not memory.online:
        return calm

    growth = _growth(state.growth, now, memory, pods)
    online = memory.online
    unfilled = {uid: requests[uid] - online[uid].held_bytes for uid in pods.keys() & online.keys()}
    rates = {uid: rate for uid, rate in (growth.rates or {}).items() if unfilled.get(uid, 0) > 0}
    obtainable = memory.obtainable_bytes

    def growing_by(within_s: int) -> dict[str, int]:
        """A burst says little, so each second ahead adds no more than has been taken so far."""
        return {
            uid: min(unfilled[uid], int(min(rate, growth.grown[uid]) * within_s))
            for uid, rate in rates.items()
        }

    files = sum(use.shared_bytes for use in memory.pods.values())
    without_files = obtainable + sum(use.held_bytes for use in memory.pods.values()) - files
    needs_files = files > margin_bytes // 4 and sum(growing_by(FILES_GO_S).values()) > without_files
    growing = growing_by(FILES_GO_S if needs_files else _PROCESSES_GO_S)
    # An arrival that fitted has had its turn. From then on, only its growth counts.
    awaited = {
        uid: amount
        for uid in (arrivals.keys() & online.keys() if new or is_kept else ())
        if (amount := still_to_take(expected, snapshot, pods[uid], online[uid].held_bytes))
        > growing.get(uid, 0)
    }
    claims, margin_bytes = growing | awaited, margin_bytes if awaited else 0
    claimed = sum(claims.values())
    is_short = claimed > (obtainable - margin_bytes if state.lacking_bytes else obtainable)
    if not (claimed and is_short):
        return replace(calm, growth=growth)
    runs_out = sum(growing.values()) > obtainable
    largest = max(claims, key=claims.__getitem__)
    rate = None if largest in awaited else int(rates[largest])
    return RoomState(
        known,
        arrivals,
        growth,
        kept_until=now + _START_UP_S if growing else state.kept_until,
        kept_for=kept_for | {largest} if largest in awaited else kept_for,
        cause=(state.lacking_bytes and state.cause)
        or ServiceNeedsMemory(pods[largest].reference, rate, claimed, obtainable),
        lacking_bytes=claimed + margin_bytes - obtainable,
        urgent_bytes=max(0, sum(growing.values()) - obtainable) if growing else 0,
        time_left_s=max(0, obtainable) / sum(rates.values()) if runs_out and rates else math.inf,
        is_too_soon_for_files=runs_out and not needs_files,
    )


@remember_last
def _has_news(known: Mapping[str, int] | None, pods: tuple[Workload, ...]) -> bool:
    return known != requests_of(pods)


def _has_started(pod: Workload) -> bool:
    return any(container.container_id for container in pod.memory.containers)


def _is_running(pod: Workload) -> bool:
    """An init container does not count."""
    return all(container.container_id in pod.running_ids for container in pod.memory.containers)


def _new(known: Mapping[str, int], snapshot: Snapshot, pods: Mapping[str, Workload]) -> list[str]:
    """The pods that are new or were resized upwards, as far as kubelet has agreed to it."""
    new = [uid for uid, pod in pods.items() if pod.memory.request_bytes > known.get(uid, 0)]
    if not new or snapshot.memory is None:
        return new
    # kubelet gives a pod its cgroup once it has admitted it, and defers a resize that is too large.
    admitted = snapshot.memory.online.keys() & pods.keys()
    total = sum(pods[uid].memory.request_bytes for uid in admitted)
    fits = total <= snapshot.node.allocatable.get(MEMORY, 0)
    return [uid for uid in new if uid in admitted and (fits or not known.get(uid))]


def _growth(earlier: Growth, now: float, memory: Memory, uids: Iterable[str]) -> Growth:
    held = {uid: memory.online[uid].held_bytes for uid in uids if uid in memory.online}
    window_s = now - earlier.at
    if window_s > _LONGEST_WINDOW_S:
        return Growth(now, held)
    if window_s < _SHORTEST_WINDOW_S:
        return Growth(earlier.at, {**held, **earlier.held}, earlier.rates, earlier.grown)
    rates = {uid: (size - earlier.held.get(uid, size)) / window_s for uid, size in held.items()}
    rates = {uid: rate for uid, rate in rates.items() if rate >= _SLOWEST_RATE}
    grown = {uid: earlier.grown.get(uid, 0) + int(rate * window_s) for uid, rate in rates.items()}
    return Growth(now, held, rates, grown)
