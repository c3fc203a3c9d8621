"""Reads the cgroups of the pods that have, or had, settings of ours."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from agent.model.workload import Workload
from agent.observe.containers import ContainerTracker
from agent.observe.interest import Interest
from agent.store.ledger import PodEntries
from cgroups.model import COMMON_KNOBS, DISK_CAPS, Knob, PodGroups
from cgroups.tree import Tree


class PodReader:
    """While nothing has changed, `cgroups` stays the same object."""

    def __init__(self, own_pod: str) -> None:
        self._own_pod = own_pod
        self._inputs: object = None
        self.common_knobs = COMMON_KNOBS
        self.containers = ContainerTracker()
        self.cgroups: Mapping[str, PodGroups] = {}
        self.failure: str | None = None

    def update(
        self,
        now: float,
        tree: Tree,
        pods: tuple[Workload, ...],
        located: Mapping[str, str],
        recorded: Mapping[str, PodEntries],
        interest: Interest,
    ) -> None:
        inputs = (tree, pods, located, recorded, interest.online_cgroups, interest.disk_caps)
        is_at_rest = not (self.failure or self.containers.is_waiting) and tree.is_current(now)
        earlier, self._inputs = self._inputs, inputs
        if is_at_rest and inputs == earlier:
            return
        self.failure = None
        followed = [pod for pod in pods if _is_followed(tree, pod, recorded, interest)]
        cgroups, present = {}, {}
        for pod in followed:
            if pod.uid not in located:
                present[pod.uid] = frozenset[str]()
                continue
            knobs = self._knobs_for(pod, recorded.get(pod.cgroup_uid, {}), interest)
            if groups := self._read(tree, pod, knobs, now):
                cgroups[pod.uid], present[pod.uid] = groups, groups.container_ids
                if pod.reference.path == self._own_pod:
                    # The kernel lets no container write the root of its own cgroup namespace.
                    cgroups[pod.uid] = replace(groups, groups=groups.groups[:1])
        tree.forget_pods_except({pod.cgroup_uid for pod in followed if pod.uid in located})
        self.containers.update(now, followed, present)
        self.cgroups = cgroups

    def _knobs_for(self, pod: Workload, entries: PodEntries, interest: Interest) -> frozenset[Knob]:
        costly = {knob for knobs in entries.values() for knob in knobs} - self.common_knobs
        if pod.is_batch and interest.disk_caps:
            costly |= DISK_CAPS
        # kubelet gives BestEffort pods the highest score already.
        if pod.is_batch and pod.qos_class != "BestEffort":
            costly.add(Knob.OOM_SCORE)
        return self.common_knobs | costly if costly else self.common_knobs

    def _read(
        self, tree: Tree, pod: Workload, knobs: frozenset[Knob], now: float
    ) -> PodGroups | None:
        try:
            groups = tree.read_pod(pod.cgroup_uid, knobs, pod.running_ids, now)
        except (OSError, ValueError) as error:
            self.failure = str(error)
            return None
        # Anyone can write the annotation that names a static pod's cgroup; only kubelet writes
        # the status, so the containers have to match.
        if pod.cgroup_uid != pod.uid and pod.running_ids.isdisjoint(groups.container_ids):
            return None
        return groups


def _is_followed(
    tree: Tree, pod: Workload, changed_uids: Collection[str], interest: Interest
) -> bool:
    if pod.limits or pod.wants_burst or pod.cgroup_uid in changed_uids:
        return True
    protectable = tree.layout.version == 2 and (pod.memory.request_bytes or pod.memory.ratios)
    return interest.online_cgroups and bool(
        pod.level or protectable or pod.qos_class == "BestEffort"
    )
