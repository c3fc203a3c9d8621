"""Joins the API's pods with their cgroups into one snapshot."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace

from agent.daemon.settings import Host
from agent.model.memo import remember_last
from agent.model.node import NodeView
from agent.model.plan import Notice
from agent.model.snapshot import Kernel, Memory, Snapshot
from agent.model.workload import Workload
from agent.observe.interest import Interest
from agent.observe.memory import MemoryGauge, ProtectedUse
from agent.observe.pods import PodReader
from agent.observe.stuck import StuckAtHigh
from agent.observe.usage import UsageMeter
from agent.policy.options import MEMORY
from agent.store.ledger import PodEntries
from cgroups import processes
from cgroups.files import SETTING_FILES
from cgroups.layout import LayoutError, discover
from cgroups.model import COMMON_KNOBS, Knob, Tiers
from cgroups.tree import Tree
from cgroups.watcher import Watcher

log = logging.getLogger(__name__)

_REDISCOVER_AFTER_S = 5
_CONSEQUENCES = {
    "cgroups": "Cannot find the pods' cgroups, so nothing is offered, limited or evicted",
    "pod": "Cannot read a pod's cgroup, so its settings stay as they are",
    "cpu": "Cannot measure cpu use, so no decision is based on it",
    "memory": "Cannot measure memory use, so no decision is based on it",
}


class Observer:
    def __init__(self, host: Host, include_system_usage: bool, own_pod: str = "") -> None:
        """`own_pod` is the namespace/name of the pod that this runs in."""
        self._host = host
        self._meter = UsageMeter(host, include_system_usage)
        self._pods = PodReader(own_pod)
        self._discovered_at: float | None = None
        self._kernel = Kernel()
        self._layout_failure = ""
        self._protected = ProtectedUse()
        self._stuck = StuckAtHigh()
        self._memory: Memory | None = None
        self._probed_at = -math.inf
        self.watcher = Watcher(SETTING_FILES)
        self.tree: Tree | None = None
        # From the last snapshot: the pod cgroups that exist, what could not be read, and a way
        # to follow memory until the next one.
        self.directories: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        self.memory_gauge: MemoryGauge | None = None

    def snapshot(
        self,
        now: float,
        node: NodeView,
        pods: tuple[Workload, ...],
        recorded: Mapping[str, PodEntries],
        interest: Interest,
    ) -> Snapshot:
        """`recorded` is what the ledger has, by the UID in each cgroup's name."""
        self.watcher.poll()
        self.failures, self.memory_gauge = {}, None
        tiers = self._read_tiers(now, expect_pods=any(pod.running_ids for pod in pods))
        located, batch = _locate(pods, self.directories)
        usage = self._meter.measure(now, self.tree, located, batch, interest)
        self.failures |= self._meter.failures
        if self.tree is None or tiers is None:
            return Snapshot(now, node, pods, usage)

        if now - self._probed_at >= _REDISCOVER_AFTER_S:
            self._probed_at, is_writable = now, self.tree.files.is_writable(tiers.besteffort)
            if is_writable != self._kernel.is_writable:
                self._kernel = replace(self._kernel, is_writable=is_writable)
        self._pods.update(now, self.tree, pods, located, recorded, interest)
        cgroups = self._pods.cgroups
        if self._pods.failure:
            self.failures["pod"] = self._pods.failure
        if self._kernel.cgroup_version == 2:
            protected = {uid: located[uid] for uid in interest.pods_with_minimum & located.keys()}
            self._protected.update(now, self.tree, protected)
            slowed = (cgroups[p.uid] for p in pods if p.memory.ratios and p.uid in cgroups)
            self._stuck.update(now, self.tree, slowed, recorded)
            if usage and usage.droppable_bytes:
                _, pinned = self._protected.pinned_bytes(cgroups)
                usage = replace(usage, droppable_bytes=max(0, usage.droppable_bytes - pinned))
        return Snapshot(
            now,
            node,
            pods,
            usage,
            memory=self._read_memory(self.tree, node, tiers, located, batch, interest),
            working_sets=self._protected.working_sets,
            cgroups=cgroups,
            tiers=tiers,
            kernel=self._kernel,
            exited_containers=self._pods.containers.exited,
            stuck_containers=self._stuck.container_ids,
            misplaced_pods=self._pods.containers.misplaced_pods,
        )

    def pids_of(self, pod: Workload) -> tuple[int, ...]:
        """A process of each of the pod's containers, read now."""
        directory = self.directories.get(pod.cgroup_uid)
        if self.tree is None or directory is None:
            return ()
        return processes.first_pids(f"{self.tree.layout.mounts['cpu']}/{directory}")

    def notices(self, node: NodeView) -> list[Notice]:
        return [
            Notice(node.reference, "ReadingFailed", f"{_CONSEQUENCES[source]}: {cause}")
            for source, cause in self.failures.items()
        ]

    def _read_memory(
        self,
        tree: Tree,
        node: NodeView,
        tiers: Tiers,
        located: Mapping[str, str],
        batch: Mapping[str, str],
        interest: Interest,
    ) -> Memory | None:
        allocatable, earlier, self._memory = node.allocatable.get(MEMORY), self._memory, None
        if not (allocatable and interest.pod_memory_below_bytes):
            return None
        kubepods = (g for g in tiers.cgroups.groups if g.path == tree.layout.kubepods)
        limit = next((group.values.get(Knob.MEMORY_LIMIT, 0) for group in kubepods), 0)
        # Huge pages are off allocatable too, and the machine's free memory lacks them already.
        huge = sum(size for name, size in node.capacity.items() if name.startswith("hugepages-"))
        threshold = max(0, limit - allocatable - huge)
        gauge = MemoryGauge(
            tree,
            self._host.meminfo_path,
            allocatable,
            threshold,
            *self._protected.pinned_bytes(self._pods.cgroups),
        )
        try:
            self._memory = gauge.read(located, batch, interest, earlier)
        except (OSError, ValueError) as error:
            self.failures[MEMORY] = str(error)
            return None
        self.memory_gauge = gauge
        return self._memory

    def _read_tiers(self, now: float, expect_pods: bool) -> Tiers | None:
        tiers = None
        try:
            if self.tree:
                tiers, self.directories = self.tree.read_tiers(now)
            # kubelet may have come back with another driver or root.
            lost = self.tree is None or (expect_pods and not self.directories)
            last_at = self._discovered_at
            if lost and (last_at is None or now - last_at >= _REDISCOVER_AFTER_S):
                self._discovered_at = now
                tiers = self._discover(now)
        except (LayoutError, OSError, ValueError) as error:
            if self.tree:
                self.tree.forget_pods_except(())
            tiers, self.tree, self.directories, self._layout_failure = None, None, {}, str(error)
        if self.tree is None:
            self.failures["cgroups"] = self._layout_failure
        return tiers

    def _discover(self, now: float) -> Tiers:
        layout = discover(self._host.cgroup_base, self._host.cgroup_hints)
        if self.tree is None or self.tree.layout != layout:
            log.info(
                "pods are under %s (cgroup v%d, %s driver)",
                f"{layout.mounts['cpu']}/{layout.kubepods}",
                layout.version,
                layout.driver,
            )
        self.tree = Tree(layout, self.watcher)
        tiers, self.directories = self.tree.read_tiers(now)
        files = self.tree.files
        offered = frozenset(files.settings(layout.kubepods, COMMON_KNOBS)[0])
        # These files are there or not with the kernel. Others come with a controller or a module.
        self._pods.common_knobs = COMMON_KNOBS - ({Knob.CPU_LEVEL, Knob.MEMORY_LEVEL} - offered)
        self._kernel = Kernel(
            cgroup_version=layout.version,
            has_burst=Knob.BURST in offered,
            has_idle=files.has_idle(layout.kubepods),
            can_reclaim=files.can_reclaim(layout.kubepods),
            shows_processes=processes.are_visible(),
            is_writable=self._kernel.is_writable,
        )
        return tiers


@remember_last
def _locate(
    pods: tuple[Workload, ...], directories: Mapping[str, str]
) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """The directories of all pods that have one, and of the BE pods among them, by UID."""
    located = {p.uid: directories[p.cgroup_uid] for p in pods if p.cgroup_uid in directories}
    return located, {p.uid: located[p.uid] for p in pods if p.is_batch and p.uid in located}
