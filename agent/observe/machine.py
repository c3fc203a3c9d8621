"""Reads the machine: joins the API's pods with their cgroups and counters into one snapshot."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from agent.model.entry import PodEntries
from agent.model.memo import remember_last
from agent.model.names import MEMORY
from agent.model.node import NodeView
from agent.model.snapshot import Kernel, Memory, OnlineMemory, Snapshot
from agent.model.workload import Workload
from agent.observe.cores import CoreReader
from agent.observe.host import Host
from agent.observe.interest import Interest
from agent.observe.memory import MemoryGauge, ProtectedUse
from agent.observe.online_memory import OnlineMemoryReader
from agent.observe.pods import PodReader, PodsWanted
from agent.observe.stuck import StuckAtHigh
from agent.observe.usage import UsageMeter
from agent.observe.waits import WaitMeter
from agent.observe.work import WorkDone
from cgroups import host, processes, scheduler, threads
from cgroups.knobs import COMMON_KNOBS, Knob, Trait, having
from cgroups.layout import LayoutError, discover
from cgroups.model import Tiers
from cgroups.tree import Tree
from cgroups.watcher import Watcher

log = logging.getLogger(__name__)

_REDISCOVER_AFTER_S = 5
_NOT_FOLLOWED = OnlineMemory()


class Reading(NamedTuple):
    snapshot: Snapshot
    tree: Tree | None
    directories: Mapping[str, str]
    failures: Mapping[str, str]
    gauge: MemoryGauge | None  # To follow memory with, until the next reading.


class Machine:
    def __init__(
        self, host: Host, include_system_usage: bool, own_pod: str, watcher: Watcher
    ) -> None:
        """`own_pod` is the namespace/name of the pod that this runs in."""
        self._host = host
        self._meter = UsageMeter(host, include_system_usage)
        self._pods = PodReader(own_pod)
        self.container_names = self._pods.names
        self._discovered_at: float | None = None
        self._kernel = Kernel()
        self._layout_failure = ""
        self._protected, self._online = ProtectedUse(), OnlineMemoryReader()
        self._stuck, self._work = StuckAtHigh(), WorkDone()
        self._waits, self._cores, self._own_pod = WaitMeter(host.stat_path), CoreReader(), own_pod
        self._memory: Memory | None = None
        self._probed_at = -math.inf
        self._watcher = watcher
        self._tree: Tree | None = None
        self._directories: Mapping[str, str] = {}
        self._batch: tuple[Mapping[str, str], Mapping[str, str]] = {}, {}  # Listed, and metered.

    def read(
        self,
        now: float,
        node: NodeView,
        pods: tuple[Workload, ...],
        recorded: Mapping[str, PodEntries],
        interest: Interest,
        has_local_changes: bool,
        yielding: frozenset[str] = frozenset(),
    ) -> Reading:
        self._watcher.poll()
        tiers = self._read_tiers(now, expect_pods=any(pod.running_ids for pod in pods))
        located, batch = _locate(pods, self._directories)
        usage = self._meter.measure(
            now, self._tree, located, self._metered(located, batch), interest
        )
        tree, failures = self._tree, dict(self._meter.failures)
        if tree is None or tiers is None:
            snapshot = Snapshot(
                now, node, pods, usage, recorded=recorded, has_local_changes=has_local_changes
            )
            return Reading(snapshot, None, {}, {"cgroups": self._layout_failure, **failures}, None)

        if now - self._probed_at >= _REDISCOVER_AFTER_S:
            self._probed_at, is_writable = now, tree.files.is_writable(tiers.besteffort)
            why = scheduler.refusal(self._host.scheduler_path) if interest.tunes_host else ""
            if (is_writable, why) != (self._kernel.is_writable, self._kernel.why_untunable):
                self._kernel = replace(self._kernel, is_writable=is_writable, why_untunable=why)
        wanted = PodsWanted(
            tree,
            pods,
            located,
            recorded,
            interest.online_cgroups,
            interest.disk_caps,
            interest.cores,
        )
        cgroups = self._pods.read(now, wanted)
        if self._pods.failure:
            failures["pod"] = self._pods.failure
        pinned = 0, 0
        if self._kernel.cgroup_version == 2:
            protected = {uid: located[uid] for uid in interest.pods_with_minimum & located.keys()}
            self._protected.update(now, tree, protected)
            slowed = (cgroups[p.uid] for p in pods if p.memory.ratios and p.uid in cgroups)
            self._stuck.update(now, tree, slowed, recorded)
            pinned = self._protected.pinned_bytes(cgroups)
            if usage and pinned[1]:
                usage = replace(usage, droppable_bytes=max(0, usage.droppable_bytes - pinned[1]))
        earlier, self._memory, gauge = self._memory, None, None
        if interest.pod_memory_below_bytes and node.allocatable.get(MEMORY):
            gauge = MemoryGauge.of(tree, self._host.meminfo_path, node, tiers, pinned)
            try:
                level = gauge.level(self._meter.pods_memory)
                self._memory = gauge.read(level, located, batch, interest, earlier)
            except (OSError, ValueError) as error:
                failures[MEMORY] = str(error)
        self._measure_waits(now, tree, pods, located, interest)
        is_high = bool(usage and usage.node.get(MEMORY, 0) >= interest.pod_use_from_bytes)
        is_scarce, online = is_high or bool(self._memory and self._memory.pods), _NOT_FOLLOWED
        if interest.work and is_scarce:
            self._work.update(now, tree, batch)
        if interest.follows_online:
            online = self._online.read(now, tree, pods, located, is_scarce and bool(batch))
        is_weighed = interest.cores and now >= interest.waits_at
        needs_cores = is_weighed or interest.has_taken_cores or _has_cpus(recorded)
        snapshot = Snapshot(
            now,
            node,
            pods,
            usage,
            work_s=self._work.seconds if interest.work else None,
            online_memory=online,
            waits=self._waits.waits,
            cores=self._cores.read(now, tree, pods, located) if needs_cores else None,
            yielding=yielding,
            memory=self._memory,
            working_sets=self._protected.working_sets,
            cgroups=cgroups,
            tiers=tiers,
            kernel=self._kernel,
            exited_containers=self._pods.containers.exited,
            stuck_containers=self._stuck.container_ids,
            misplaced_pods=self._pods.containers.misplaced_pods,
            recorded=recorded,
            has_local_changes=has_local_changes,
        )
        return Reading(snapshot, tree, self._directories, failures, gauge)

    def _metered(self, located: Mapping[str, str], batch: Mapping[str, str]) -> Mapping[str, str]:
        """The BE pods' directories. One that outlasts its Pod still holds no online use."""
        if batch is not self._batch[0]:
            existing = set(self._directories.values()).difference(located.values())
            departed = {uid: each for uid, each in self._batch[1].items() if each in existing}
            self._batch = batch, {**departed, **batch} if departed else batch
        return self._batch[1]

    def _measure_waits(
        self,
        now: float,
        tree: Tree,
        pods: tuple[Workload, ...],
        located: Mapping[str, str],
        interest: Interest,
    ) -> None:
        if interest.waits_at == math.inf or not self._kernel.shows_processes:
            self._waits.rest()
        elif now >= interest.waits_at:
            online = {
                pod.uid: located[pod.uid]
                for pod in pods
                if not pod.is_batch and pod.uid in located and pod.reference.path != self._own_pod
            }
            self._waits.measure(now, tree, online, interest.waiting_pods, interest.cores)

    def _read_tiers(self, now: float, expect_pods: bool) -> Tiers | None:
        tiers = None
        try:
            if self._tree:
                tiers, self._directories = self._tree.read_tiers(now)
            # kubelet may have come back with another driver or root.
            lost = self._tree is None or (expect_pods and not self._directories)
            last_at = self._discovered_at
            if lost and (last_at is None or now - last_at >= _REDISCOVER_AFTER_S):
                self._discovered_at = now
                tiers = self._discover(now)
        except (LayoutError, OSError, ValueError) as error:
            if self._tree:
                self._tree.forget_pods_except(())
            tiers, self._tree, self._directories, self._layout_failure = None, None, {}, str(error)
        return tiers

    def _discover(self, now: float) -> Tiers:
        layout = discover(self._host.cgroup_base, self._host.cgroup_hints)
        if self._tree is None or self._tree.layout != layout:
            log.info(
                "pods are under %s (cgroup v%d, %s driver)",
                f"{layout.mounts['cpu']}/{layout.kubepods}",
                layout.version,
                layout.driver,
            )
        self._tree = Tree(layout, self._watcher)
        tiers, self._directories = self._tree.read_tiers(now)
        files = self._tree.files
        offered = frozenset(files.settings(layout.kubepods, COMMON_KNOBS)[0])
        # These files are there or not with the kernel. Others come with a controller or a module.
        self._pods.common_knobs = COMMON_KNOBS - (having(Trait.VENDOR) - offered)
        self._kernel = Kernel(
            cgroup_version=layout.version,
            release=host.kernel_release(),
            has_slices=threads.has_slices(),
            why_untunable=self._kernel.why_untunable,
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


@remember_last
def _has_cpus(recorded: Mapping[str, PodEntries]) -> bool:
    return any(Knob.CPUS in knobs for entries in recorded.values() for knobs in entries.values())
