"""The use of all BE pods together, from far fewer readings than there are pods.

Most BE pods are in the BestEffort tier, and few others are. So the sum is the tier's use, less
that of the other cgroups in it, plus that of the BE pods elsewhere.
"""

import math
from collections.abc import Iterable, Mapping

from agent.model.memo import remember_last
from cgroups.tree import Tree

# What pods have left behind only shrinks until the next one goes, so an old figure errs safely.
_LEFTOVER_LIFE_S = 300


class BatchSum:
    def __init__(self) -> None:
        self.terms: Mapping[str, int] = {}  # The cgroups to read, each with its sign.
        self._has_pods = self._had_pods = False
        self._directories: Mapping[str, str] = {}
        self._millicores: dict[str, int] = {}  # Of each term, signed, at the last measurement.
        self._leftover_bytes, self._leftover_due_at = 0, -math.inf

    def follow(self, tree: Tree, batch_pods: Mapping[str, str]) -> None:
        """`batch_pods` has their directories by UID."""
        if tree.directories != self._directories:
            self._directories, self._leftover_due_at = tree.directories, -math.inf
        self._had_pods, self._has_pods = self._has_pods, bool(batch_pods)
        self.terms = _terms(tree.layout.tiers[1], tree.directories, batch_pods)

    def millicores(self, measured: Mapping[str, int]) -> int:
        earlier = self._millicores
        self._millicores = {
            k: sign * measured[k] for k, sign in self.terms.items() if k in measured
        }
        if not (self._has_pods or self._had_pods):
            return 0
        # The tier's figure, and the node's, still hold part of what a vanished pod used.
        missing = earlier.keys() - self._millicores.keys()
        vanished = missing and missing.difference(self._directories.values())
        return max(0, sum(self._millicores.values()) + sum(earlier[key] for key in vanished))

    def working_set_bytes(self, now: float, tree: Tree) -> int:
        if not self._has_pods:
            return 0
        read, tier = tree.files.working_set_bytes, tree.layout.tiers[1]
        if now >= self._leftover_due_at:
            # Memory that deleted pods left charged to the tier is nobody's to evict.
            in_pods = sum(map(read, _within(tier, self._directories.values())))
            self._leftover_bytes = max(0, read(tier) - in_pods)
            self._leftover_due_at = now + _LEFTOVER_LIFE_S
        total = sum(sign * read(directory) for directory, sign in self.terms.items())
        return max(0, total - self._leftover_bytes)


@remember_last
def _terms(
    tier: str, directories: Mapping[str, str], batch_pods: Mapping[str, str]
) -> dict[str, int]:
    """A cgroup whose pod is not known counts as an online one."""
    batch, in_tier = set(batch_pods.values()), _within(tier, directories.values())
    return {tier: 1} | dict.fromkeys(in_tier - batch, -1) | dict.fromkeys(batch - in_tier, 1)


def _within(tier: str, directories: Iterable[str]) -> set[str]:
    return {each for each in directories if each.startswith(f"{tier}/")}
