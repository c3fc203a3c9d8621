"""Finds the containers that our memory.high has all but stopped. The kernel never ends that."""

import contextlib
from collections.abc import Iterable, Mapping

from agent.model.entry import PodEntries
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, PodGroups
from cgroups.tree import Tree

_READING_INTERVAL_S = 5
_STALLED_PERCENT = 40
# So far over, each allocation gets the kernel's longest delay. Huge pages can carry a container
# there within one system call, which leaves no stall to measure.
_FAR_OVER_RATIO, _FAR_OVER_S = 1.2, 30


class StuckAtHigh:
    def __init__(self) -> None:
        self._due_at = 0.0
        self._far_over_since: dict[str, float] = {}
        self.container_ids: frozenset[str] = frozenset()

    def update(
        self, now: float, tree: Tree, pods: Iterable[PodGroups], recorded: Mapping[str, PodEntries]
    ) -> None:
        """A container stays listed for as long as it runs, or it would only get stuck again."""
        if now < self._due_at:
            return
        self._due_at = now + _READING_INTERVAL_S
        stuck: set[str] = set()
        earlier, self._far_over_since = self._far_over_since, {}
        for pod in pods:
            stuck |= pod.container_ids & self.container_ids
            for group in pod.groups:
                high_bytes, key = group.values.get(Knob.MEMORY_HIGH, UNLIMITED), group.container_id
                is_ours = Knob.MEMORY_HIGH in recorded.get(pod.uid, {}).get(group.path, ())
                if not (key and is_ours and high_bytes != UNLIMITED):
                    continue
                with contextlib.suppress(OSError, ValueError):
                    directory = f"{pod.directory}/{group.path}"
                    ratio = tree.files.charged_bytes(directory) / high_bytes
                    if ratio >= _FAR_OVER_RATIO:
                        self._far_over_since[key] = earlier.get(key, now)
                    if now - self._far_over_since.get(key, now) >= _FAR_OVER_S or (
                        ratio >= 1
                        and tree.files.memory_stall_percent(directory) >= _STALLED_PERCENT
                    ):
                        stuck.add(key)
        self.container_ids = frozenset(stuck)
