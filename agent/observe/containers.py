"""Follows containers through their cgroups, which change before any status does."""

from collections.abc import Iterable, Mapping

from agent.model.workload import Workload

# A status can lag by a few seconds, and a short-lived container may never have been seen.
_MISPLACED_AFTER_S = 10
_REMEMBERED_PER_POD = 64


class ContainerTracker:
    def __init__(self) -> None:
        self._seen: dict[str, frozenset[str]] = {}
        self._unseen_since: dict[str, float] = {}
        self.exited: frozenset[str] = frozenset()
        self.misplaced_pods: frozenset[str] = frozenset()

    @property
    def is_waiting(self) -> bool:
        """Whether time alone could make another pod a misplaced one."""
        return len(self._unseen_since) > len(self.misplaced_pods)

    def update(
        self, now: float, pods: Iterable[Workload], present: Mapping[str, frozenset[str]]
    ) -> None:
        """`present` holds the container IDs in each pod's cgroup; a pod it lacks is unknown."""
        seen, unseen_since = {}, {}
        exited: set[str] = set()
        for pod in pods:
            ids = self._seen.get(pod.uid, frozenset())
            if (current := present.get(pod.uid)) is not None:
                if len(ids) > _REMEMBERED_PER_POD:
                    ids &= pod.running_ids
                ids |= current
                # Only an ID that was seen can be known to have exited. One that never was may be
                # running under another parent.
                exited |= ids - current
                if pod.running_ids and pod.running_ids.isdisjoint(ids):
                    unseen_since[pod.uid] = self._unseen_since.get(pod.uid, now)
            seen[pod.uid] = ids
        self._seen, self._unseen_since = seen, unseen_since
        self.exited = frozenset(exited)
        self.misplaced_pods = frozenset(
            uid for uid, since in unseen_since.items() if now - since >= _MISPLACED_AFTER_S
        )
