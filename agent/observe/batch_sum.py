"""The CPU use of all BE pods together, from far fewer readings than there are pods.

Most BE pods are in the BestEffort tier, and few others are. So the sum is the tier's use, less
that of the other cgroups in it, plus that of the BE pods elsewhere.
"""

from collections.abc import Iterable, Mapping

from agent.model.memo import remember_last
from cgroups.tree import Tree


class BatchSum:
    def __init__(self) -> None:
        self.terms: Mapping[str, int] = {}  # The cgroups to read, each with its sign.
        self._has_pods = self._had_pods = False
        self._directories: Mapping[str, str] = {}
        self._millicores: dict[str, int] = {}  # Of each term, signed, at the last measurement.

    def follow(self, tree: Tree, batch_pods: Mapping[str, str]) -> None:
        """`batch_pods` has their directories by UID."""
        self._directories = tree.directories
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


@remember_last
def _terms(
    tier: str, directories: Mapping[str, str], batch_pods: Mapping[str, str]
) -> dict[str, int]:
    """A cgroup whose pod is not known counts as an online one."""
    batch, in_tier = set(batch_pods.values()), _within(tier, directories.values())
    return {tier: 1} | dict.fromkeys(in_tier - batch, -1) | dict.fromkeys(batch - in_tier, 1)


def _within(tier: str, directories: Iterable[str]) -> set[str]:
    return {each for each in directories if each.startswith(f"{tier}/")}
