"""Which of the costlier readings the next decision needs. The others are not made."""

import math
from collections.abc import Mapping, Set

from msgspec import Struct
from msgspec.structs import replace

from agent.config.sections import Config
from agent.model.memo import remember_last
from agent.model.mode import Mode
from agent.model.names import CPU, MEMORY
from agent.model.node import NodeView
from agent.model.workload import Workload
from agent.policy.cgroup import disk, protection
from agent.policy.cpu import back_off
from agent.policy.history import replicas
from agent.policy.memory import guard, reserve, room
from agent.policy.options import Feature
from agent.policy.situation import Situation
from agent.policy.state import State

_HALF_A_TICK_S, _TWO_TICKS_S = 0.5, 2
_ISOLATION = {Feature.CPU_QOS, Feature.MEMORY_QOS, Feature.MEMORY_QOS_V2}


class Interest(Struct, frozen=True):
    online_cgroups: bool = False
    disk_caps: bool = False
    pods_with_minimum: frozenset[str] = frozenset()  # Of memory.min, by UID.
    pod_cpu: bool = True  # Measure each BE pod, and not only their sum.
    pod_use_from_bytes: float = 0  # Rank BE pods by memory once the node uses this much.
    sample_at: float = math.inf  # The offer needs their memory too, from then on.
    samples_each_pod: bool = True  # Otherwise it needs only the sum.
    host_memory: bool = False  # Read the host's memory with each sample.
    runnable: bool = False  # And which BE pods want a CPU.
    work: bool = False  # Read the CPU time of pods that may be evicted.
    reserve_bytes: int = 0  # Follow available memory; 0 for not at all.
    pod_memory_below_bytes: float = 0  # Read each BE pod's memory once less is available.
    processes_over: Mapping[str, int] = {}  # And by UID, its processes once it holds more.
    online_requests: Mapping[str, int] = {}  # Of memory, by UID.
    waits_at: float = math.inf  # Measure how long online pods wait for a CPU, from then on.
    waiting_pods: tuple[str, ...] = ()  # These first, by UID.
    cores: bool = False  # Read each BE pod's CPUs, and with the waits which cores are shared.
    has_taken_cores: bool = False  # Then the shared cores are read on every tick.
    tunes_host: bool = False  # Find out whether the scheduler's features can be changed.
    online_memory: bool = False  # Read those pods' memory, even if none is being taken fast.
    follows_online: bool = False  # Read each online pod's memory now and then.
    strangers: tuple[Workload, ...] = ()  # Ask what their replicas use on other nodes.


def interest_of(
    now: float, node: NodeView, pods: tuple[Workload, ...], situation: Situation, state: State
) -> Interest:
    config, active = situation.config, situation.active
    if situation.mode is Mode.EXITING:
        return Interest(online_cgroups=True, pods_with_minimum=_with_minimum(pods, active))
    if situation.mode is Mode.CLEANING_UP:
        return _with_memory(Interest(online_cgroups=True), node, pods, situation, state)
    if config is None:
        return Interest()
    sample_at, is_sold = math.inf, Feature.OVERSUBSCRIPTION in active
    if is_sold:
        last_at, interval_s = state.offer.sampled_at, config.oversubscription.sample_interval_s
        sample_at = -math.inf if last_at is None else last_at + interval_s - _HALF_A_TICK_S
    allocatable, policy = node.allocatable.get(MEMORY, 0), situation.policy
    thresholds = policy.thresholds(config)
    high_bytes = allocatable * thresholds[MEMORY].high // 100
    holds_back = not config.mode.pause and any(map(reserve.may_hold_memory, pods))
    backed, has_priority = state.back_off, Feature.CPU_QOS in active
    # A pod's CPU use takes two readings, a second apart.
    may_starve = state.starvation.is_busy and now >= sample_at - _TWO_TICKS_S
    interest = Interest(
        online_cgroups=not active.isdisjoint(_ISOLATION),
        disk_caps=Feature.DISK_QOS in active and any(disk.caps(config.disk_qos).values()),
        pods_with_minimum=_with_minimum(pods, active),
        pod_cpu=config.cpu_throttling.enable
        or may_starve
        or (CPU in thresholds and _may_evict_for_cpu(state, config)),
        host_memory=policy.readings.host_memory,
        work=policy.readings.work,
        runnable=may_starve,
        pod_use_from_bytes=high_bytes,
        sample_at=sample_at,
        samples_each_pod=_is_scarce(state, MEMORY) or _has_fixed_batch(pods),
        waits_at=backed.next_reading_at - _HALF_A_TICK_S if has_priority else math.inf,
        waiting_pods=backed.watched,
        cores=has_priority and holds_back and back_off.may_act(config),
        has_taken_cores=bool(backed.taken),
        tunes_host=situation.options.tunes_host,
        follows_online=is_sold,
        strangers=tuple(replicas.strangers(state.offer.replicas, node, pods)) if is_sold else (),
    )
    return _with_memory(interest, node, pods, situation, state, allocatable - high_bytes)


def _with_memory(
    interest: Interest,
    node: NodeView,
    pods: tuple[Workload, ...],
    situation: Situation,
    state: State,
    high_below_bytes: int = 0,
) -> Interest:
    config = situation.config or Config()
    is_guarded = guard.is_on(node, pods, config, situation.options, situation.active)
    if not (is_guarded and any(map(reserve.may_hold_memory, pods))):
        return interest
    reserve_bytes = reserve.reserve_bytes(node, config.memory_qos)
    is_short = state.shortage.since is not None
    reclaim_below = max(high_below_bytes, reserve_bytes * reserve.RECLAIM_BELOW)
    return replace(
        interest,
        reserve_bytes=reserve_bytes,
        pod_memory_below_bytes=math.inf if is_short else reclaim_below,
        processes_over={
            uid: clamp.reads_processes_over_bytes
            for uid, clamp in state.shortage.clamps.items()
            if clamp.limited_at is None
        },
        online_requests=replicas.requests_of(pods),
        online_memory=room.needs_reading(state.shortage.room, pods),
    )


def _may_evict_for_cpu(state: State, config: Config) -> bool:
    """Whether it may soon, or did lately. Ranking victims takes two readings, a second apart."""
    hits = state.pressure.hits.get(CPU, 0) if state.pressure else 0
    checks_ahead = math.ceil(2 / config.evicting.monitor_interval_s)
    return _is_scarce(state, CPU) or hits + checks_ahead >= config.evicting.high_usage_count_limit


def _is_scarce(state: State, resource: str) -> bool:
    return state.pressure is not None and resource in state.pressure.scarce


@remember_last
def _has_fixed_batch(pods: tuple[Workload, ...]) -> bool:
    """Whether some BE pod holds memory that no further eviction would free."""
    return any(p.is_batch and (p.protected or p.terminating) for p in pods)


@remember_last
def _with_minimum(pods: tuple[Workload, ...], active: Set[Feature]) -> frozenset[str]:
    return frozenset(pod.uid for pod in pods if protection.has_minimum(pod, active))
