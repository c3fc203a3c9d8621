"""Follows the memory of each online pod: often while it is new or memory is scarce, else seldom."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

from agent.model.snapshot import OnlineMemory
from agent.model.workload import Workload
from cgroups.tree import Tree

_START_UP_S = 10  # Until then a pod's use says nothing of what it needs.
_SHORTEST_S, _LONGEST_S = 5, 60
_RISE_WINDOW_S = 600


@dataclass(slots=True)
class _Followed:
    since: float
    read_at: float = -math.inf
    held: int = 0
    # The least that it held in the last window, and in the one that is open.
    lows: tuple[int, int] = (0, 0)
    opened_at: float = -math.inf

    def due_at(self, is_scarce: bool) -> float:
        if is_scarce:
            return self.read_at + _SHORTEST_S
        if self.read_at == -math.inf or self.read_at < self.since + _START_UP_S:
            return self.since + _START_UP_S
        return self.read_at + min((self.read_at - self.since) / 4, _LONGEST_S)

    def note(self, now: float, held: int) -> None:
        is_first, (earlier, low) = self.read_at == -math.inf, self.lows
        if is_first:
            earlier = low = held if self.since == -math.inf else 0
        if now - self.opened_at >= _RISE_WINDOW_S:
            earlier, low, self.opened_at = low, held, now
        self.read_at, self.held, self.lows = now, held, (earlier, min(low, held))


class OnlineMemoryReader:
    def __init__(self) -> None:
        self._pods: tuple[Workload, ...] | None = None
        self._followed: dict[str, _Followed] = {}
        self._due_at, self._reading = 0.0, OnlineMemory()

    def read(
        self,
        now: float,
        tree: Tree,
        pods: tuple[Workload, ...],
        located: Mapping[str, str],
        is_scarce: bool,
    ) -> OnlineMemory:
        due_at = self._reading.read_at + _SHORTEST_S if is_scarce else self._due_at
        if pods == self._pods and now < due_at:
            return self._reading
        earlier = {pod.uid for pod in self._pods or ()}
        # A new pod is expected to use what its replicas use just now.
        joined = {pod.family.key for pod in pods if pod.family and pod.uid not in earlier}
        stale = {pod.uid for pod in pods if pod.family and pod.family.key in joined} & earlier
        since, self._pods = -math.inf if self._pods is None else now, pods
        self._followed = {
            pod.uid: self._followed.get(pod.uid) or _Followed(since)
            for pod in pods
            if not pod.is_batch and pod.running_ids
        }
        for uid, each in self._followed.items():
            if (uid in stale or now >= each.due_at(is_scarce)) and uid in located:
                with contextlib.suppress(OSError, ValueError):
                    each.note(now, tree.files.memory_use(located[uid]).held_bytes)
        due = (each.due_at(False) for each in self._followed.values())
        self._due_at = max(now + _SHORTEST_S / 2, min(due, default=math.inf))
        read = {uid: each for uid, each in self._followed.items() if each.read_at > -math.inf}
        self._reading = OnlineMemory(
            now,
            {uid: e.held for uid, e in read.items() if e.read_at >= e.since + _START_UP_S},
            {uid: each.held - min(each.lows) for uid, each in read.items()},
        )
        return self._reading
