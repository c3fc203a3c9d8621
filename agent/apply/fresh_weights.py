"""Leaves a CPU weight alone for a moment after someone else has changed it.

On cgroup v1, kubelet and the runtime write a weight and at once read it back. Their write wakes the
agent, which would often get its own value in between. A resize then fails, and a kubelet that is
starting exits.
"""

import math
from collections.abc import Collection

from cgroups.knobs import Knob
from cgroups.model import PodGroups

# The writer may have to wait for a CPU before it can read.
_LEFT_ALONE_S = 0.25


class FreshWeights:
    def __init__(self) -> None:
        self._last_read: dict[str, dict[str, int | None]] = {}  # By pod UID, and then by path.
        self._free_at: dict[tuple[str, str], float] = {}

    def compare(self, pod: PodGroups, now: float) -> None:
        """Notes the weights that differ from those of the last reading."""
        weights = {group.path: group.values.get(Knob.WEIGHT) for group in pod.groups}
        for path, earlier in self._last_read.get(pod.uid, {}).items():
            if weights.get(path, earlier) != earlier:
                self._free_at[pod.uid, path] = now + _LEFT_ALONE_S
        self._last_read[pod.uid] = weights

    def note_own_write(self, uid: str, path: str, weight: int) -> None:
        if uid in self._last_read:
            self._last_read[uid][path] = weight

    def is_fresh(self, uid: str, path: str, now: float) -> bool:
        return now < self._free_at.get((uid, path), now)

    def next_free_at(self, now: float) -> float:
        return min((at for at in self._free_at.values() if at > now), default=math.inf)

    def keep_only(self, uids: Collection[str], now: float) -> None:
        self._last_read = {uid: each for uid, each in self._last_read.items() if uid in uids}
        self._free_at = {key: at for key, at in self._free_at.items() if at > now}
