"""The least CPU that BE pods get when services want it all: enough to start, be probed and end.

At the lowest weight a pod would get none, and the runtime and kubelet would wait for it too. So in
a peak BE pods get a weight that is worth a small share of the node. While one starts or ends that
share is larger, and the others are capped, so that they do not take it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.cpu import load

_PEAK_FROM_PERCENT, _STARVED_BELOW_PERCENT = 70, 10
# For each pod, while one has a probe that times out within seconds.
_PROBED_MILLICORES = 100
_STARTING_OR_ENDING_MILLICORES, _STARTING_OR_ENDING_S = 500, 15
_FREEING_MEMORY_MILLICORES = 1000
# The most that services give up, in percent of the node.
_MOST_LASTING, _MOST_PASSING, _MOST_FOR_MEMORY = 10, 20, 40

_Stage = tuple[frozenset[str], bool]


@dataclass(frozen=True)
class Minimum:
    """In millicores, by pod UID."""

    grants: Mapping[str, int] = field(default_factory=dict)
    caps: Mapping[str, int] = field(default_factory=dict)
    left_to_services: int = 0

    @property
    def total(self) -> int:
        return sum(self.grants.values())


@dataclass(frozen=True)
class MinimumState:
    minimum: Minimum = Minimum()
    # Each pod's containers and whether it is being deleted, and since when that has been so.
    stages: Mapping[str, tuple[_Stage, float]] = field(default_factory=dict)


NO_PEAK = MinimumState()


def advance(
    state: MinimumState, snapshot: Snapshot, least_millicores: int, is_memory_short: bool
) -> MinimumState:
    if (used := load.of(snapshot)) is None:
        return state
    granted = state.minimum.total
    is_peak = (
        used.online + granted >= used.size * _PEAK_FROM_PERCENT // 100
        and used.batch - granted < used.size * _STARVED_BELOW_PERCENT // 100
    )
    if not (is_peak or is_memory_short):
        return NO_PEAK

    roster, stages = snapshot.roster, {}
    ending = [
        pod for pod in roster.leaving_batch if pod.running_ids and pod.uid in snapshot.cgroups
    ]
    for pod in (*roster.live_batch, *ending):
        stage, earlier = (_containers(pod, snapshot), pod.terminating), state.stages.get(pod.uid)
        stages[pod.uid] = earlier if earlier and earlier[0] == stage else (stage, snapshot.now)
    recent = {uid for uid, (_, at) in stages.items() if snapshot.now - at < _STARTING_OR_ENDING_S}

    grants: dict[str, int] = {}
    if is_peak:
        is_probed = any(pod.has_impatient_probe for pod in roster.live_batch)
        each = max(least_millicores, _PROBED_MILLICORES if is_probed else 0)
        grants = _shared(list(stages), each, used.size * _MOST_LASTING // 100)
    if is_memory_short and ending:  # A process needs CPU to give its memory back.
        most = used.size * _MOST_FOR_MEMORY // 100
        larger = _shared([pod.uid for pod in ending], _FREEING_MEMORY_MILLICORES, most)
    else:
        busy = [pod.uid for pod in ending if pod.uid in recent] + [
            pod.uid
            for pod in roster.live_batch
            if pod.awaits_startup_probe or (pod.uid in recent and _is_starting(pod, snapshot))
        ]
        most = used.size * _MOST_PASSING // 100
        larger = _shared(busy if is_peak else [], _STARTING_OR_ENDING_MILLICORES, most)
    caps = {uid: max(least_millicores, each) for uid, each in grants.items() if uid not in larger}
    grants |= {uid: grants.get(uid, 0) + each for uid, each in larger.items()}
    minimum = Minimum(grants, caps if larger else {}, used.size - sum(grants.values()))
    return MinimumState(minimum if grants else Minimum(), stages)


def with_throttle(minimum: Minimum, throttled: Mapping[str, int]) -> Mapping[str, int]:
    """The caps of both. The throttle holds no pod under its minimum."""
    if not minimum.grants:
        return throttled
    raised = {uid: max(cap, minimum.grants.get(uid, 0)) for uid, cap in throttled.items()}
    return raised | dict(minimum.caps)


def _shared(uids: list[str], each_millicores: int, most_millicores: int) -> dict[str, int]:
    return dict.fromkeys(uids, min(each_millicores, most_millicores // len(uids))) if uids else {}


def _containers(pod: Workload, snapshot: Snapshot) -> frozenset[str]:
    groups = snapshot.cgroups.get(pod.uid)
    return groups.container_ids if groups else frozenset()


def _is_starting(pod: Workload, snapshot: Snapshot) -> bool:
    """One cgroup that the status does not list is the sandbox's. Another is a new container's."""
    return not pod.running_ids or len(_containers(pod, snapshot) - pod.running_ids) > 1
