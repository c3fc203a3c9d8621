"""Which of the costlier readings the policies need next."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from agent.config.sections import Config
from agent.model.memo import remember_last
from agent.model.node import NodeView
from agent.model.workload import Workload
from agent.policy.cgroup import disk, protection
from agent.policy.memory import room, shortage
from agent.policy.options import MEMORY, Feature, Options, active_features
from agent.policy.state import State

_HALF_A_TICK_S = 0.5
_ISOLATION = {Feature.CPU_QOS, Feature.MEMORY_QOS, Feature.MEMORY_QOS_V2}


@dataclass(frozen=True)
class Interest:
    online_cgroups: bool = False
    disk_caps: bool = False
    pods_with_minimum: frozenset[str] = frozenset()  # Of memory.min, by UID.
    pod_use_from_bytes: float = 0  # Rank BE pods by memory once the node uses this much.
    sample_at: float = math.inf  # The offer needs their memory too, from then on.
    stall_percent: int = 0  # Look for stalls of at least this much; 0 for not at all.
    reserve_bytes: int = 0  # Follow available memory; 0 for not at all.
    pod_memory_below_bytes: float = 0  # Read each BE pod's memory once less is available.
    processes_below_bytes: float = 0  # And its processes.
    online_requests: Mapping[str, int] = field(default_factory=dict)  # Of memory, by UID.
    online_memory: bool = False  # Read those pods' memory, even if none is being taken fast.


def interest_of(
    node: NodeView, pods: tuple[Workload, ...], config: Config, options: Options, state: State
) -> Interest:
    active = active_features(options, config, node.labels)
    interest = Interest(
        online_cgroups=not active.isdisjoint(_ISOLATION),
        disk_caps=Feature.DISK_QOS in active and any(disk.caps(config.disk_qos).values()),
        pod_use_from_bytes=node.allocatable.get(MEMORY, 0) * config.evicting.memory_high // 100,
        pods_with_minimum=_with_minimum(pods, active),
    )
    if Feature.OVERSUBSCRIPTION in active:
        last_at, interval_s = state.offer.sampled_at, config.oversubscription.sample_interval_s
        sample_at = -math.inf if last_at is None else last_at + interval_s - _HALF_A_TICK_S
        interest = replace(interest, sample_at=sample_at)
    if config.mode.pause or not any(map(shortage.may_hold_memory, pods)):
        return interest
    if Feature.CPU_THROTTLE in active:
        interest = replace(interest, stall_percent=config.cpu_throttling.stall_percent)
    if Feature.MEMORY_QOS in active:
        reserve = shortage.reserve_bytes(node, config.memory_qos)
        over_watermark = node.allocatable.get(MEMORY, 0) - interest.pod_use_from_bytes
        is_short = state.shortage.since is not None
        interest = replace(
            interest,
            reserve_bytes=reserve,
            pod_memory_below_bytes=(
                math.inf if is_short else max(over_watermark, reserve * shortage.RECLAIM_BELOW)
            ),
            processes_below_bytes=math.inf if is_short else reserve,
            online_requests=room.requests_of(pods),
            online_memory=room.needs_reading(state.shortage.room, pods),
        )
    return interest


@remember_last
def _with_minimum(pods: tuple[Workload, ...], active: Set[Feature]) -> frozenset[str]:
    return frozenset(pod.uid for pod in pods if protection.has_minimum(pod, active))
