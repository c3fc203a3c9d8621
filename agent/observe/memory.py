"""How far the node is from running out of memory. Cheap enough to ask many times a second."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from agent.model.names import MEMORY
from agent.model.node import NodeView
from agent.model.snapshot import Memory
from agent.observe.interest import Interest
from cgroups import host
from cgroups.knobs import Knob
from cgroups.model import MemoryUse, PodGroups, Tiers
from cgroups.tree import Tree

_SLOW_READING_INTERVAL_S = 5
_SMALLEST_FALL_BYTES = 16 * 2**20


@dataclass(frozen=True)
class MemoryGauge:
    tree: Tree
    meminfo_path: str
    allocatable_bytes: int
    # kubelet's hard eviction threshold: what it takes off allocatable but not off the pods' limit.
    threshold_bytes: int
    # Page cache that memory.min keeps from being reclaimed, although it is not in use.
    pinned_cache_bytes: int = 0
    pinned_droppable_bytes: int = 0  # The same, of the cache that is in use.

    @classmethod
    def of(
        cls, tree: Tree, meminfo_path: str, node: NodeView, tiers: Tiers, pinned: tuple[int, int]
    ) -> Self:
        kubepods = (g for g in tiers.cgroups.groups if g.path == tree.layout.kubepods)
        limit = next((group.values.get(Knob.MEMORY_LIMIT, 0) for group in kubepods), 0)
        # Huge pages are off allocatable too, and the machine's free memory lacks them already.
        huge = sum(size for name, size in node.capacity.items() if name.startswith("hugepages-"))
        allocatable = node.allocatable[MEMORY]
        return cls(tree, meminfo_path, allocatable, max(0, limit - allocatable - huge), *pinned)

    def level(self, use: MemoryUse | None = None) -> Memory:
        """What is left until kubelet starts to evict, for the pods' sake or the whole machine's.

        `use` is that of all pods, if it has only just been read.
        """
        use = use or self.tree.files.memory_use(self.tree.layout.kubepods)
        free_bytes, cache_bytes = host.available_memory_bytes(self.meminfo_path)
        for_pods = self.allocatable_bytes - use.working_set_bytes
        for_machine = free_bytes - self.threshold_bytes
        left = min(for_pods, for_machine)
        without_cache = min(for_pods + use.droppable_bytes, for_machine + cache_bytes)
        droppable_bytes = max(0, without_cache - left - self.pinned_droppable_bytes)
        return Memory(left - self.pinned_cache_bytes, droppable_bytes=droppable_bytes)

    def read(
        self,
        memory: Memory,
        located: Mapping[str, str],
        batch: Mapping[str, str],
        interest: Interest,
        earlier: Memory | None,
    ) -> Memory:
        """Adds to a level the pods, given as directories by UID, if memory is scarce."""
        tree = self.tree
        online: Mapping[str, MemoryUse] = {}
        if interest.online_memory or (earlier and has_fallen_fast(earlier, memory)):
            requesting = interest.online_requests.keys() & located.keys()
            online = _use_of(tree, {uid: located[uid] for uid in requesting})
        unfilled = sum(max(0, interest.online_requests[u] - online[u].held_bytes) for u in online)
        may_lack = unfilled > max(0, memory.obtainable_bytes - interest.reserve_bytes)
        is_scarce = may_lack or memory.available_bytes < interest.pod_memory_below_bytes
        if not (online or is_scarce):
            return memory
        pods, most = _use_of(tree, batch) if is_scarce else {}, interest.processes_over
        grown = (uid for uid, use in pods.items() if use.held_bytes > most.get(uid, math.inf))
        processes = {uid: tree.files.processes(batch[uid]) for uid in grown}
        return replace(memory, online=online, pods=pods, processes=processes)


def has_fallen_fast(earlier: Memory, now: Memory) -> bool:
    """Whether so much went between two readings that whoever took it is worth a look."""
    fall_bytes = earlier.obtainable_bytes - now.obtainable_bytes
    return fall_bytes >= max(_SMALLEST_FALL_BYTES, now.obtainable_bytes // 32)


class ProtectedUse:
    """The memory use of the pods that have a memory.min, read every few seconds."""

    def __init__(self) -> None:
        self._directories: Mapping[str, str] = {}
        self._use: dict[str, MemoryUse] = {}
        self._due_at = 0.0
        self.working_sets: Mapping[str, int] = {}

    def update(self, now: float, tree: Tree, directories: Mapping[str, str]) -> None:
        if now >= self._due_at or directories != self._directories:
            self._directories, self._due_at = directories, now + _SLOW_READING_INTERVAL_S
            self._use = _use_of(tree, directories)
            self.working_sets = {uid: use.working_set_bytes for uid, use in self._use.items()}

    def pinned_bytes(self, cgroups: Mapping[str, PodGroups]) -> tuple[int, int]:
        """The cache that memory.min keeps: outside the working sets, and inside them."""
        outside = inside = 0
        for uid, use in self._use.items():
            if uid in cgroups and cgroups[uid].groups:
                least = cgroups[uid].groups[0].values.get(Knob.MEMORY_MIN, 0)
                outside += max(0, min(use.charged_bytes, least) - use.working_set_bytes)
                inside += max(0, min(use.working_set_bytes, least) - use.held_bytes)
        return outside, inside


def _use_of(tree: Tree, directories: Mapping[str, str]) -> dict[str, MemoryUse]:
    use = {}
    for key, directory in directories.items():
        with contextlib.suppress(OSError, ValueError):
            use[key] = tree.files.memory_use(directory)
    return use
