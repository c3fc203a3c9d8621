"""Measures CPU and memory use, once a second."""

import contextlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from agent.model.names import CPU, MEMORY
from agent.model.snapshot import Amounts, HostMemory, Usage
from agent.observe.batch_sum import BatchSum
from agent.observe.host import Host
from agent.observe.interest import Interest
from agent.observe.memory_split import MemorySplit
from cgroups import host, threads
from cgroups.model import MemoryUse
from cgroups.tree import Tree

T = TypeVar("T")

_SHORTEST_WINDOW_S = 0.9
_CPU_MANAGER_INTERVAL_S = 10
_MOST_THREADS_READ = 512  # Of all BE pods together, since the tick waits for it.
_NODE, _PODS = "/node", "/pods"  # Keys that no directory has.
_NOTHING: Amounts = {}


class UsageMeter:
    def __init__(self, paths: Host, include_system: bool) -> None:
        self._paths = paths
        self._include_system = include_system
        self._counted_at: float | None = None
        self._counters_ns: dict[str, int] = {}
        self._usage: Usage | None = None
        self._present_pods: Mapping[str, str] = {}
        self._known_pods: Mapping[str, str] = {}
        self._has_each_pod = False
        self._batch, self._split = BatchSum(), MemorySplit()
        self._exclusive_cores = False
        self._cpu_manager_read_at: float | None = None
        # Why readings are missing from the last measurement, by resource.
        self.failures: dict[str, str] = {}
        self.pods_memory: MemoryUse | None = None  # If the last call read it.

    def measure(
        self,
        now: float,
        tree: Tree | None,
        all_pods: Mapping[str, str],
        batch_pods: Mapping[str, str],
        interest: Interest,
    ) -> Usage | None:
        """The pods are given as directories by UID. Returns None for the first second."""
        self.pods_memory = None
        if self._counted_at is not None and now - self._counted_at < _SHORTEST_WINDOW_S:
            return self._usage
        self.failures = {}
        self._read_cpu_manager(now)
        earlier_ns, earlier_at = self._counters_ns, self._counted_at
        if tree:
            self._batch.follow(tree, batch_pods)
        counted = {*self._batch.terms, *(batch_pods.values() if interest.pod_cpu else ())}
        self._counters_ns = self._read_cpu_counters(tree, counted) if tree else {}
        self._counted_at = now
        known_pods, self._known_pods = self._known_pods, all_pods
        had_each_pod, self._has_each_pod = self._has_each_pod, interest.pod_cpu
        if earlier_at is None:
            return self._usage
        if all_pods is not known_pods:
            # A new cgroup counts from zero. Left out, its use would pass for someone else's.
            earlier_ns = {all_pods[u]: 0 for u in all_pods.keys() - known_pods.keys()} | earlier_ns
        millicores = {
            key: int((count_ns - earlier_ns[key]) / (now - earlier_at) / 1e6)
            for key, count_ns in self._counters_ns.items()
            # A counter that fell belongs to a cgroup that was made anew.
            if count_ns >= earlier_ns.get(key, count_ns + 1)
        }
        summed = {CPU: self._batch.millicores(millicores)}
        if had_each_pod and interest.pod_cpu:
            del summed[CPU]
        is_split = False
        if tree and now >= interest.sample_at:
            with contextlib.suppress(OSError, ValueError):
                self._split.update(now, tree, batch_pods)
                is_split = True
        if is_split and not interest.samples_each_pod:
            summed[MEMORY] = self._split.batch_bytes
        self._usage = (
            self._usage_of(now, tree, millicores, summed, batch_pods, interest)
            if tree
            else Usage(now, {})
        )
        if tree and now >= interest.sample_at:
            self._usage = replace(
                self._usage,
                leftover_bytes=self._leftover_bytes(self._usage) if is_split else 0,
                host=self._host_memory() if interest.host_memory else None,
                runnable=_runnable(tree, batch_pods) if interest.runnable else None,
            )
        return self._usage

    def _leftover_bytes(self, usage: Usage) -> int:
        if self._include_system or MEMORY not in usage.node:
            return 0  # The host's figure leaves cache out already.
        return max(0, usage.node[MEMORY] - (usage.of_batch(MEMORY) or 0) - self._split.online_bytes)

    def _usage_of(
        self,
        now: float,
        tree: Tree,
        millicores: dict[str, int],
        summed: Amounts,
        batch_pods: Mapping[str, str],
        interest: Interest,
    ) -> Usage:
        droppable_bytes = 0  # The host's figure leaves such cache out already.
        if self._include_system:
            used = self._try(MEMORY, partial(host.used_memory_bytes, self._paths.meminfo_path))
        elif use := self._try(MEMORY, partial(tree.files.memory_use, tree.layout.kubepods)):
            used, droppable_bytes = use.working_set_bytes, use.droppable_bytes
            self.pods_memory = use
        else:
            used = None
        node_key = _NODE if self._include_system else _PODS
        node = _known({CPU: millicores.get(node_key), MEMORY: used})

        is_sampled = now >= interest.sample_at and MEMORY not in summed
        ranked = is_sampled or node.get(MEMORY, 0) >= interest.pod_use_from_bytes
        pods: dict[str, Amounts] = dict.fromkeys(batch_pods, _NOTHING)
        droppable = {}
        for uid, directory in batch_pods.items() if ranked or CPU not in summed else ():
            use = _unless_gone(partial(tree.files.memory_use, directory)) if ranked else None
            memory = use.working_set_bytes if use else None
            pods[uid] = _known({CPU: millicores.get(directory), MEMORY: memory})
            if use:
                droppable[uid] = use.droppable_bytes
        # The node's CPU figure still includes part of what a pod used before it vanished.
        for uid in self._present_pods.keys() - batch_pods.keys():
            earlier = self._usage.pods.get(uid, _NOTHING) if self._usage else _NOTHING
            pods[uid] = _known({CPU: earlier.get(CPU)})
        self._present_pods = batch_pods

        shared = None
        if self._exclusive_cores and {node_key, _PODS, *tree.layout.tiers} <= millicores.keys():
            system = max(0, millicores[node_key] - millicores[_PODS])
            shared = system + sum(millicores[tier] for tier in tree.layout.tiers)
        return Usage(
            now,
            node,
            pods,
            shared,
            self._exclusive_cores,
            has_pod_memory=ranked,
            droppable_bytes=droppable_bytes,
            pod_droppable_bytes=droppable,
            summed=summed,
        )

    def _host_memory(self) -> HostMemory | None:
        """None also where the node's use has the host's in it already."""
        if self.pods_memory is None:
            return None
        path = self._paths.meminfo_path
        used = _unless_gone(partial(host.used_memory_bytes, path))
        total = _unless_gone(partial(host.total_memory_bytes, path))
        if used is None or total is None:
            return None
        return HostMemory(total, max(0, used - self.pods_memory.held_bytes))

    def _read_cpu_counters(self, tree: Tree, directories: Iterable[str]) -> dict[str, int]:
        readers = {_PODS: partial(tree.files.cpu_time_ns, tree.layout.kubepods)}
        if self._exclusive_cores:
            readers |= {tier: partial(tree.files.cpu_time_ns, tier) for tier in tree.layout.tiers}
        if self._include_system:
            readers[_NODE] = partial(host.busy_cpu_time_ns, self._paths.stat_path)
        counters = {key: self._try(CPU, read) for key, read in readers.items()}
        for directory in directories:
            counters[directory] = _unless_gone(partial(tree.files.cpu_time_ns, directory))
        return _known(counters)

    def _read_cpu_manager(self, now: float) -> None:
        read_at = self._cpu_manager_read_at
        if read_at is not None and now - read_at < _CPU_MANAGER_INTERVAL_S:
            return
        self._cpu_manager_read_at = now
        try:
            with open(self._paths.cpu_manager_state_path, "rb") as file:
                policy = json.load(file).get("policyName")
        except (OSError, ValueError, AttributeError):
            policy = None
        self._exclusive_cores = policy not in (None, "", "none")

    def _try(self, resource: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except (OSError, ValueError) as error:
            self.failures[resource] = str(error)
            return None


def _runnable(tree: Tree, pods: Mapping[str, str]) -> frozenset[str]:
    mount, version = tree.layout.mounts["cpu"], tree.layout.version
    share = math.ceil(_MOST_THREADS_READ / max(1, len(pods)))
    return frozenset(
        uid
        for uid, directory in pods.items()
        if threads.any_runnable(f"{mount}/{directory}", version, share)
    )


def _unless_gone(read: Callable[[], T]) -> T | None:
    """A pod's figure only ranks victims, so one that cannot be read is simply left out."""
    try:
        return read()
    except (OSError, ValueError):
        return None


def _known(values: Mapping[str, T | None]) -> dict[str, T]:
    return {key: value for key, value in values.items() if value is not None}
