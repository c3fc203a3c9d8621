"""How long online pods wait for a CPU, from the kernel's pressure stall information."""

import contextlib
from collections.abc import Mapping

from cgroups.layout import subdirectories
from cgroups.tree import Tree


class StallMeter:
    def __init__(self) -> None:
        self._stalled_us: dict[str, int] = {}
        self._throttled: dict[str, int] = {}

    @property
    def is_counting(self) -> bool:
        return bool(self._stalled_us)

    def worst_percent(
        self, tree: Tree, pods: Mapping[str, str], elapsed_s: float, from_percent: int
    ) -> float:
        """`pods` maps UIDs to directories. Stalls under `from_percent` read as 0.

        A pod that is held by its own CPU limit is stalled too, and is left out.
        """
        stalled_us, throttled, worst = {}, {}, 0.0
        for uid, directory in pods.items():
            with contextlib.suppress(OSError, ValueError):
                stalled_us[uid] = total_us = tree.files.cpu_stall_us(directory)
                percent = (total_us - self._stalled_us.get(uid, total_us)) / elapsed_s / 1e4
                if percent >= from_percent:
                    throttled[uid] = _throttled_periods(tree, directory)
                    if throttled[uid] == self._throttled.get(uid):
                        worst = max(worst, percent)
        self._stalled_us, self._throttled = stalled_us, throttled
        return worst


def _throttled_periods(tree: Tree, directory: str) -> int:
    """The counter is not hierarchical, so this sums the pod's and its descendants'."""
    total = 0
    with contextlib.suppress(ValueError):  # The cpu controller does not reach this far down.
        total = tree.files.throttled_periods(directory)
        for name in subdirectories(f"{tree.layout.mounts['cpu']}/{directory}"):
            total += _throttled_periods(tree, f"{directory}/{name}")
    return total
