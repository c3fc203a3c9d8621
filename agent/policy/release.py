"""The plan that leaves the node as kubelet alone would have it. It evicts nothing."""

from collections.abc import Collection, Iterable

from agent.config.sections import Config
from agent.model.node import MANAGED_LABEL, NodeView, Stored
from agent.model.plan import NodeGoal, Plan, PodPlan
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.cgroup import cgroup_plan, kept_limits, limits, readback
from agent.policy.offer import oversubscription
from agent.policy.options import Feature, Options
from agent.policy.state import State


def plan(snapshot: Snapshot, options: Options, stays: bool) -> Plan:
    """An agent that `stays` until the last batch pod has gone holds them to their limits."""
    snapshot, node = kept_limits.applied(snapshot), snapshot.node
    names = batch_resources(node, options.batch_names.values())
    offers = {name: oversubscription.withdrawal(snapshot, name) for name in names}
    managed = bool(names) or (snapshot.has_local_changes and MANAGED_LABEL in node.labels)
    # Volcano's agent, or one whose ledger is lost, may have left these. A minimum is not among
    # them, since it could as well be kubelet's own.
    found = cgroup_plan.pod_plans(snapshot, Config(), set(Feature), State())
    cgroups = {
        uid: PodPlan(
            {}, {key: s for key, s in each.settings.items() if not s.is_minimum} | each.strays
        )
        for uid, each in found.items()
    }
    for pod in snapshot.pods if stays and Feature.RESOURCES in options.supported else ():
        if pod.limits and pod.uid in cgroups and any(map(pod.uses, names)):
            version = snapshot.kernel.cgroup_version
            held = limits.settings(pod.limits, snapshot.cgroups[pod.uid], version)
            kept = PodPlan(held, cgroups[pod.uid].strays)
            cgroups[pod.uid] = readback.made_safe(kept, pod, node, version)
    return Plan(
        node=NodeGoal(node, managed, Stored(published=names), False, "Pumice is leaving", offers),
        cgroups=cgroups,
    )


def batch_resources(node: NodeView, configured: Iterable[str] = ()) -> tuple[str, ...]:
    return tuple(sorted(filter(node.has_resource, {*node.stored.published, *configured})))


def blocking_pods(pods: Iterable[Workload], names: Collection[str]) -> list[str]:
    """The pods, as namespace/name, for whose sake the resources `names` have to stay."""
    return sorted(pod.reference.path for pod in pods if any(map(pod.uses, names)))
