"""Combines the policies that write cgroup files. Where two meet on a file, the later one wins."""

from collections.abc import Mapping, Set
from dataclasses import replace

from agent.config.sections import Config
from agent.model.memo import remember_last
from agent.model.plan import Notice, PodPlan, PodSettings
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.cgroup import burst, disk, limits, priority, protection, readback, throttle
from agent.policy.memory import clamp
from agent.policy.options import Feature
from agent.policy.state import State
from cgroups.model import TIERS_UID, PodGroups, Tiers


def advance(state: State, snapshot: Snapshot, config: Config, active: Set[Feature]) -> State:
    """While no input has changed, the plans stay the same object."""
    observed = (snapshot.pods, snapshot.cgroups, snapshot.tiers, snapshot.working_sets)
    held = (state.throttle.caps, state.shortage.clamps, snapshot.stuck_containers)
    inputs = (observed, held, snapshot.kernel, snapshot.node.kubelet_release, config, active)
    is_same = inputs == state.pod_plan_inputs
    plans = state.pod_plans if is_same else pod_plans(snapshot, config, active, state)
    return replace(state, pod_plans=plans, pod_plan_inputs=inputs)


def pod_plans(
    snapshot: Snapshot, config: Config, active: Set[Feature], state: State
) -> dict[str, PodPlan]:
    """By pod UID. A plan in `state` is used again while all that it was made from is the same."""
    has_best_effort_batch = priority.has_best_effort_batch(snapshot)
    platform = (snapshot.kernel, snapshot.node.kubelet_release)
    shared = (platform, config, active, has_best_effort_batch, snapshot.stuck_containers)
    plans = {}
    for pod in snapshot.pods:
        # The cgroup of a pod that has ended is about to go, so it is left as it is.
        if (cgroups := snapshot.cgroups.get(uid := pod.uid)) and not pod.gone_for_scheduler:
            held = state.throttle.caps.get(uid), state.shortage.clamps.get(uid)
            inputs: object = (pod, cgroups, held, snapshot.working_sets.get(uid), shared)
            plan = state.pod_plans.get(uid)
            if plan is None or plan.inputs != inputs:
                wanted = _pod_settings(pod, cgroups, snapshot, config, active, state)
                plan = PodPlan(wanted, inputs=inputs)
                if pod.is_batch and held[1]:
                    signals = clamp.signals(held[1], cgroups, state.shortage.reason)
                    plan = replace(plan, signals=signals)
                plan = readback.made_safe(plan, pod, snapshot.node, snapshot.kernel.cgroup_version)
            plans[uid] = plan
    if tiers := snapshot.tiers:
        inputs = (snapshot.pods, tiers.cgroups, None, snapshot.working_sets, shared)
        plan = state.pod_plans.get(TIERS_UID)
        if plan is None or plan.inputs != inputs:
            plan = PodPlan(_tier_settings(tiers, snapshot, config, active), {}, inputs)
        plans[TIERS_UID] = plan
    return plans


@remember_last
def notices(plans: Mapping[str, PodPlan]) -> tuple[Notice, ...]:
    return tuple(dict.fromkeys(notice for plan in plans.values() for notice in plan.notices))


def _tier_settings(
    tiers: Tiers, snapshot: Snapshot, config: Config, active: Set[Feature]
) -> PodSettings:
    wanted = protection.tier_settings(tiers, snapshot, active)
    if Feature.CPU_QOS in active:
        wanted |= priority.tier_settings(tiers, snapshot, config.cpu_qos)
    if Feature.DISK_QOS in active:
        wanted |= disk.tier_settings(tiers, snapshot, config.disk_qos)
    return wanted


def _pod_settings(
    pod: Workload,
    cgroups: PodGroups,
    snapshot: Snapshot,
    config: Config,
    active: Set[Feature],
    state: State,
) -> PodSettings:
    version = snapshot.kernel.cgroup_version
    wanted = protection.settings(pod, cgroups, snapshot, active)
    if pod.limits and Feature.RESOURCES in active:
        wanted |= limits.settings(pod.limits, cgroups, version)
    if Feature.CPU_QOS in active:
        wanted |= priority.settings(pod, cgroups, snapshot, config.cpu_qos)
    if pod.is_batch and Feature.DISK_QOS in active:
        wanted |= disk.settings(cgroups, config.disk_qos, version)
    # A pod can become an online one while a failed reading holds the caps and clamps as they are.
    if pod.is_batch and pod.limits and (cap := state.throttle.caps.get(pod.uid)):
        wanted |= throttle.settings(pod.limits, cgroups, cap, state.throttle.reason, version)
    if pod.is_batch and (held := state.shortage.clamps.get(pod.uid)):
        wanted |= clamp.settings(pod, held, wanted, state.shortage.reason)
    if pod.wants_burst and Feature.CPU_BURST in active and snapshot.kernel.has_burst:
        wanted |= burst.settings(pod, cgroups, wanted)
    return wanted
