"""Combines the policies that write cgroup files, and spares them the pods that have not changed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from agent.config.sections import Config, CpuLimits
from agent.model.plan import PodPlan, PodSettings, Yielding
from agent.model.snapshot import Snapshot
from agent.model.statement import Statement
from agent.policy.cgroup import (
    burst,
    cores,
    disk,
    limits,
    priority,
    protection,
    readback,
    throttle,
)
from agent.policy.cgroup.inputs import NodeInput, Platform, PodInput
from agent.policy.options import Feature
from cgroups.model import TIERS_UID

# Each is given what those before it want. Where two meet on a file, the later one wins.
_POD_POLICIES: tuple[Callable[[PodInput, PodSettings], PodSettings], ...] = (
    protection.settings,
    limits.settings,
    priority.settings,
    cores.settings,
    disk.settings,
    throttle.settings,
    burst.settings,
)
_TIER_POLICIES = (protection.tier_settings, priority.tier_settings, disk.tier_settings)


@dataclass(frozen=True)
class Planned:
    """Plans by pod UID, beside what they were made from. One that still holds stays one object."""

    node: NodeInput | None = None
    inputs: Mapping[str, PodInput] = field(default_factory=dict)
    plans: Mapping[str, PodPlan] = field(default_factory=dict)
    warnings: tuple[Statement, ...] = ()
    yielding: Mapping[str, Yielding] = field(default_factory=dict)


def input_of(
    snapshot: Snapshot,
    config: Config,
    active: frozenset[Feature],
    tunes_host: bool = False,
    default_cpu_limits: CpuLimits = CpuLimits.EXACT,
) -> NodeInput:
    """The input for a node on which no pod is throttled."""
    node, kind = snapshot.node, CpuLimits(config.cpu_qos.batch_limits or default_cpu_limits)
    return NodeInput(
        Platform(
            node.reference, snapshot.kernel, node.kubelet_release, config, active, tunes_host, kind
        ),
        snapshot.pods,
        snapshot.cgroups,
        snapshot.tiers,
        snapshot.working_sets,
        snapshot.stuck_containers,
    )


def plan(node: NodeInput, earlier: Planned | None = None) -> Planned:
    earlier = earlier or Planned()
    if node == earlier.node:
        return earlier
    inputs = _pod_inputs(node)
    plans = {
        uid: earlier.plans[uid] if earlier.inputs.get(uid) == each else _pod_plan(each)
        for uid, each in inputs.items()
    }
    if tiers := node.tiers:
        wanted = (policy(node, tiers) for policy in _TIER_POLICIES)
        plans[TIERS_UID] = PodPlan({key: s for each in wanted for key, s in each.items()})
    warnings = {(w.subject, w.what): w for each in plans.values() for w in each.warnings}
    return Planned(node, inputs, plans, tuple(warnings.values()), priority.yielding(node))


def _pod_inputs(node: NodeInput) -> dict[str, PodInput]:
    has_batch = any(
        p.is_batch and p.qos_class == "BestEffort" and not p.finished for p in node.pods
    )
    inputs, requests, factor = {}, priority.peak_requests(node), priority.peak_factor(node)
    for pod in node.pods:
        # The cgroup of a pod that has ended is about to go, so it is left as it is.
        if (cgroups := node.cgroups.get(uid := pod.uid)) and not pod.gone_for_scheduler:
            # A pod can become an online one while a failed reading keeps its cap.
            cap = node.caps.get(uid) if pod.is_batch else 0
            inputs[uid] = PodInput(
                node.platform,
                pod,
                cgroups,
                node.working_sets.get(uid),
                node.stuck_containers & cgroups.container_ids,
                has_batch and pod.qos_class == "BestEffort",
                round(requests.get(uid, 0)) if pod.qos_class != "BestEffort" else 0,
                factor if pod.qos_class == "BestEffort" and not pod.is_batch else 0,
                (cap, node.caps_reason) if cap else None,
                node.taken_cpus if pod.is_batch else None,
            )
    return inputs


def _pod_plan(given: PodInput) -> PodPlan:
    wanted: PodSettings = {}
    for policy in _POD_POLICIES:
        wanted |= policy(given, wanted)
    return readback.made_safe(PodPlan(wanted), given)
