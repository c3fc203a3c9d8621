"""Holds BE pods to the CPU that online pods leave under the threshold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from agent.config.sections import CpuThrottling
from agent.model.causes import CpuBudget
from agent.model.declared import Sizes
from agent.model.names import CPU
from agent.model.plan import PodSettings, Setting
from agent.model.snapshot import Snapshot, Usage
from agent.model.workload import Workload
from agent.policy.cgroup import limits, shares
from agent.policy.cgroup.inputs import PodInput
from agent.policy.cgroup.shares import Claim
from cgroups.knobs import Knob
from cgroups.model import Group, quota_us

# A pod that uses this much of its cap is taken to want more.
_HUNGRY_RATIO = 0.9
# Enough above its use that a steady pod does not look hungry.
_HEADROOM_RATIO = 1.15
_WORTHWHILE_GAIN_RATIO = 1.03
_AIM_RATIO = 0.97
_LARGEST_LOAN_RATIO = 0.5
# The weight of a pod that requests less, or nothing.
_LEAST_WEIGHT = 100


@dataclass(frozen=True)
class ThrottleState:
    measured_at: float | None = None
    budget: int | None = None  # Millicores, like the caps.
    caps: Mapping[str, int] = field(default_factory=dict)  # By pod UID.
    # Handed out on top of the budget, since pods that work in bursts leave part of their caps.
    loan: int = 0
    cause: CpuBudget | None = None  # Of the budget, which moves with every reading.
    caps_cause: CpuBudget | None = None  # As it was when the caps were last set.


def advance(state: ThrottleState, snapshot: Snapshot, config: CpuThrottling) -> ThrottleState:
    usage, allocatable = snapshot.usage, snapshot.node.allocatable.get(CPU)
    measured = False
    if usage and allocatable and CPU in usage.node and usage.measured_at != state.measured_at:
        state, measured = _with_budget(state, usage, allocatable, config), True
    if state.budget is None or usage is None:
        return state
    pods = snapshot.roster.live_batch
    same_pods = {pod.uid for pod in pods} == state.caps.keys()
    if same_pods and not measured:
        return state

    use = {uid: amounts[CPU] for uid, amounts in usage.pods.items() if CPU in amounts}
    # Terminating pods run free so that they can finish, and the others make room.
    leaving = sum(use.get(pod.uid, 0) for pod in snapshot.roster.leaving_batch if pod.terminating)
    budget = max(0, state.budget - leaving)
    if same_pods and _are_ample(state.caps, use, budget):
        return replace(state, loan=0)
    claims = {pod.uid: _claim(pod, use.get(pod.uid), state.caps.get(pod.uid)) for pod in pods}
    loan = _loan(state, budget, use, claims) if measured and same_pods else state.loan
    state = replace(state, loan=min(loan, int(budget * _LARGEST_LOAN_RATIO)))
    floor = config.min_pod_millicores
    caps = {
        uid: max(floor, part) for uid, part in shares.split(budget + state.loan, claims).items()
    }
    if same_pods and not _is_worth_writing(state.caps, caps, claims, config):
        return state
    return replace(state, caps=caps, caps_cause=state.cause)


def settings(given: PodInput, _: PodSettings) -> PodSettings:
    """Quotas for the groups whose own limit is above the cap."""
    declared, cgroups, version = (
        given.pod.limits,
        given.cgroups,
        given.platform.kernel.cgroup_version,
    )
    if declared is None or given.cap is None:
        return {}
    cap, reason = given.cap
    wanted: PodSettings = {}

    def hold(group: Group, sizes: Sizes, millicores: int) -> None:
        if millicores < (limits.cpu_limit(sizes, limits.cpu_limits(given)) or math.inf):
            native_us = quota_us(sizes.native.cpu_limit, group.period_us)
            quota = Setting(
                quota_us(millicores, group.period_us), reason, native_us, is_volatile=True
            )
            wanted[group.path, Knob.QUOTA] = quota

    # v1 refuses a container's quota above the pod's. So the containers come down too, and where
    # the runtime needs room to start one, it is they that carry the cap.
    pod_cap = cap if version == 2 else max(cap, declared.largest_native_millicores)
    containers = declared.of_containers(cgroups)
    parts = {i: sizes.cpu_limit or pod_cap for i, sizes in containers.items()}
    for group in cgroups.groups:
        if not group.path:
            hold(group, declared.pod, pod_cap)
        elif version == 1 and (sizes := containers.get(group.container_id or "")):
            if pod_cap > cap:
                hold(group, sizes, cap * parts[group.container_id or ""] // sum(parts.values()))
            elif sizes.cpu_limit:
                hold(group, sizes, cap)
    return wanted


def _with_budget(
    state: ThrottleState, usage: Usage, allocatable: int, config: CpuThrottling
) -> ThrottleState:
    online = max(0, usage.node[CPU] - usage.batch_millicores)
    target = max(0, allocatable * config.threshold_percent // 100 - online)
    cause = CpuBudget(online, target, config.threshold_percent)
    if state.budget is not None and target > state.budget:
        # A percentage alone would never lift a budget of nearly nothing.
        step = max(state.budget * config.recover_limit_percent // 100, allocatable // 100, 1)
        if state.budget + step < target:
            target, cause = (
                state.budget + step,
                CpuBudget(online, target, config.threshold_percent, True),
            )
    return replace(state, measured_at=usage.measured_at, budget=target, cause=cause)


def _are_ample(caps: Mapping[str, int], use: Mapping[str, int], budget: int) -> bool:
    """Caps that fit the budget and hold no pod back need no new split."""
    return sum(caps.values()) <= budget and all(
        use.get(uid, cap) * _HEADROOM_RATIO < cap for uid, cap in caps.items()
    )


def _loan(
    state: ThrottleState, budget: int, use: Mapping[str, int], claims: Mapping[str, Claim]
) -> int:
    """Grows while budget goes unused although a pod wants more, and shrinks with any excess."""
    if not any(c.demand == math.inf and state.caps[uid] < c.limit for uid, c in claims.items()):
        return 0
    used = sum(use.get(uid, 0) for uid in claims)
    unused_caps = max(0, sum(state.caps.values()) - used)
    return max(0, min(state.loan + int(budget * _AIM_RATIO - used) // 2, unused_caps))


def _claim(pod: Workload, used: int | None, cap: int | None) -> Claim:
    hungry = used is None or cap is None or used >= cap * _HUNGRY_RATIO
    declared = pod.limits.pod if pod.limits else None
    request = declared and (declared.batch.cpu_request or declared.native.cpu_request)
    return Claim(
        weight=max(request or 0, _LEAST_WEIGHT),
        demand=math.inf if hungry or used is None else used * _HEADROOM_RATIO,
        limit=(declared and declared.cpu_limit) or math.inf,
    )


def _is_worth_writing(
    old: Mapping[str, int],
    new: Mapping[str, int],
    claims: Mapping[str, Claim],
    config: CpuThrottling,
) -> bool:
    """Every write hands the pod a fresh quota, so caps that are good enough are left alone."""
    jitter_ratio = 1 + max(1, config.jitter_limit_percent) / 100
    if sum(old.values()) > sum(new.values()) * jitter_ratio:
        return True
    gain_ratio = max(_WORTHWHILE_GAIN_RATIO, jitter_ratio)
    return any(
        c.demand > old[uid] and new[uid] > old[uid] * gain_ratio for uid, c in claims.items()
    )
