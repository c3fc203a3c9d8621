"""Tells the online pods' memory from that of batch work, also of batch work that has ended."""

import contextlib
import math
from collections.abc import Mapping

from cgroups.model import MemoryUse
from cgroups.tree import Tree

# It takes a reading of every pod, so that is done only when something may have changed.
_READ_AGAIN_AFTER_S, _READ_AGAIN_FROM_BYTES = 300, 8 * 2**20


class MemorySplit:
    def __init__(self) -> None:
        self.online_bytes = self.batch_bytes = 0
        self._pods: tuple[Mapping[str, str], Mapping[str, str]] = {}, {}
        self._due_at, self._totals = -math.inf, (0, 0)

    def update(self, now: float, tree: Tree, batch_pods: Mapping[str, str]) -> None:
        """`batch_pods` has their directories by UID. Raises OSError or ValueError."""
        read, pods = tree.files.memory_use, (tree.directories, batch_pods)
        before = read(tree.layout.kubepods)
        totals = before.working_set_bytes, read(tree.layout.tiers[1]).working_set_bytes
        moved = max(abs(new - old) for new, old in zip(totals, self._totals, strict=True))
        if now < self._due_at and moved < _READ_AGAIN_FROM_BYTES and pods == self._pods:
            return
        use: dict[str, MemoryUse] = {}
        for directory in tree.directories.values():
            with contextlib.suppress(OSError, ValueError):  # It has just gone.
                use[directory] = read(directory)
        # Ended pods leave their cache behind, which is nobody's. What can't be dropped still
        # counts, unless it is only there because a pod grew or shrank during the reading.
        held = min(before.held_bytes, read(tree.layout.kubepods).held_bytes)
        unowned = max(0, held - sum(each.held_bytes for each in use.values()))
        batch = set(batch_pods.values())
        self.batch_bytes = sum(u.working_set_bytes for d, u in use.items() if d in batch)
        owned = sum(each.working_set_bytes for each in use.values())
        self.online_bytes = owned - self.batch_bytes + unowned
        self._pods, self._totals, self._due_at = pods, totals, now + _READ_AGAIN_AFTER_S
