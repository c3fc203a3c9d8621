"""How much CPU time each BE pod has had, which is what evicting it would lose."""

import contextlib
import math
from collections.abc import Mapping

from cgroups.tree import Tree

_READ_AGAIN_AFTER_S = 5


class WorkDone:
    def __init__(self) -> None:
        self._read_at = -math.inf
        self.seconds: Mapping[str, float] = {}  # By UID. A pod that is not here yet is a new one.

    def update(self, now: float, tree: Tree, directories: Mapping[str, str]) -> None:
        if now - self._read_at >= _READ_AGAIN_AFTER_S:
            seconds = {}
            for uid, directory in directories.items():
                with contextlib.suppress(OSError, ValueError):
                    seconds[uid] = tree.files.cpu_time_ns(directory) / 1e9
            self._read_at, self.seconds = now, seconds
