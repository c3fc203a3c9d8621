"""What an agent that was live still does in a dry run: it lets go, and starts nothing.

Most settings are safe only while an agent keeps revising them, and a dry run can last for days. So
all are undone, except those that hold running batch pods down.
"""

from collections.abc import Mapping

from agent.model.memo import remember_last
from agent.model.node import MANAGED_LABEL, NodeView, Stored
from agent.model.plan import NodeGoal, Plan, PodPlan, Setting
from agent.model.snapshot import Snapshot
from agent.model.switches import colocation_on
from agent.model.workload import Workload
from agent.policy import release
from agent.policy.cgroup import kept_limits, limits, readback
from agent.policy.offer import oversubscription
from agent.store.ledger import PodEntries
from cgroups.model import DISK_CAPS, TIERS_UID, Knob, PodGroups, Version

_LOW_PRIORITY = DISK_CAPS | {
    Knob.WEIGHT,
    Knob.CPU_LEVEL,
    Knob.MEMORY_LEVEL,
    Knob.OOM_SCORE,
    Knob.IO_WEIGHT,
    Knob.BFQ_WEIGHT,
}


def plan(snapshot: Snapshot, recorded: Mapping[str, PodEntries], reason: str) -> Plan:
    """Changes nothing on a node where no agent has changed anything."""
    snapshot, node = kept_limits.applied(snapshot), snapshot.node
    names, is_opted_in = release.batch_resources(node), colocation_on(node.labels)
    is_needed = is_opted_in or bool(names) or snapshot.has_local_changes
    goal = NodeGoal(
        node,
        managed=MANAGED_LABEL in node.labels and is_needed,
        stored=Stored(published=names),
        tainted=node.tainted and not node.stored.pressure,
        taint_reason=reason,
        offers={name: oversubscription.withdrawal(snapshot, name) for name in names},
    )
    version = snapshot.kernel.cgroup_version
    return Plan(
        goal, _pod_plans(snapshot.pods, snapshot.cgroups, recorded, node, version, is_opted_in)
    )


@remember_last
def _pod_plans(
    pods: tuple[Workload, ...],
    cgroups: Mapping[str, PodGroups],
    recorded: Mapping[str, PodEntries],
    node: NodeView,
    version: Version,
    is_opted_in: bool,
) -> dict[str, PodPlan]:
    plans = {TIERS_UID: PodPlan({}, {})} if TIERS_UID in recorded else {}
    for pod in pods:
        if (entries := recorded.get(pod.cgroup_uid)) and (groups := cgroups.get(pod.uid)):
            kept = _pod_plan(pod, groups, entries, version, is_opted_in)
            plans[pod.uid] = readback.made_safe(kept, pod, node, version)
    return plans


def _pod_plan(
    pod: Workload, cgroups: PodGroups, entries: PodEntries, version: Version, is_opted_in: bool
) -> PodPlan:
    declared = limits.settings(pod.limits, cgroups, version) if pod.limits else {}
    kept = {key: each for key, each in declared.items() if key[1] in entries.get(key[0], ())}
    # An idle cgroup would refuse the weight that a resize writes.
    for group in cgroups.groups if pod.is_batch and is_opted_in and not pod.resizing else ():
        for knob, entry in entries.get(group.path, {}).items():
            current = group.values.get(knob)
            if knob in _LOW_PRIORITY and current is not None and entry.is_ours(current):
                kept[group.path, knob] = Setting(current, "it is a BE pod", entry.before)
    return PodPlan(kept)
