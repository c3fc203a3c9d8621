"""How long online pods wait for a CPU because of others, from the counters of their threads.

A round reads only so many files. Pods take turns, and of a pod with many threads the busiest count.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import sub

from agent.model.snapshot import Wait, Waits
from cgroups import host, threads
from cgroups.threads import Times
from cgroups.tree import Tree

_FILES_A_ROUND = 200
_FILES_TO_WALK_A_POD = 5
_FOLLOWED_THREADS, _NEW_THREADS, _EXPLORED_THREADS = 24, 16, 64
# Once the followed threads have done this much of a pod's work, no others are looked for.
_ENOUGH_RATIO = 0.9
_IDLE_BELOW_CORES = 0.002
_LOCATED_THREADS = 8
# A wait of some microseconds would be a large share of a very short turn, and nobody feels it.
_SHORTEST_TURN_NS = 1_000_000


@dataclass
class _Counters:
    at: float
    used_ns: int
    host_used_ns: int | None
    throttled_ns: Mapping[str, int]  # By cgroup, since a container's counter goes with it.
    threads: dict[int, Times] = field(default_factory=dict)
    cgroups: Mapping[int, str] = field(default_factory=dict)  # Of those threads.
    explored_to: int = 0  # A thread ID.


class WaitMeter:
    def __init__(self, stat_path: str) -> None:
        self._stat_path = stat_path
        self._counters: dict[str, _Counters] = {}
        self._visits: dict[str, tuple[float, int]] = {}  # When, and the pod's CPU time then.
        self._files_left = 0
        self.waits: Waits | None = None

    def rest(self) -> None:
        self._counters, self._visits, self.waits = {}, {}, None

    def measure(
        self,
        now: float,
        tree: Tree,
        pods: Mapping[str, str],
        first: Sequence[str],
        locates: bool = False,
    ) -> None:
        """`pods` has directories by UID. Those in `first` are read in any case.

        With `locates`, a pod that waits also tells on which CPUs.
        """
        self._counters = {uid: each for uid, each in self._counters.items() if uid in pods}
        self._visits = {uid: each for uid, each in self._visits.items() if uid in pods}
        found = {uid: w for uid, w in self.waits.pods.items() if uid in pods} if self.waits else {}
        host_used_ns = None
        with contextlib.suppress(OSError, ValueError):
            host_used_ns = host.busy_cpu_time_ns(self._stat_path)
        self._files_left, never = _FILES_A_ROUND, (-math.inf, 0)
        for uid in sorted(pods, key=lambda u: (u not in first, self._visits.get(u, never)[0])):
            if self._files_left <= 0 and uid not in first:
                break
            found.pop(uid, None)
            with contextlib.suppress(OSError, ValueError):  # The pod has just gone.
                if wait := self._visit(now, tree, uid, pods[uid], host_used_ns, locates):
                    found[uid] = wait
        self.waits = Waits(now, found)

    def _visit(
        self,
        now: float,
        tree: Tree,
        uid: str,
        directory: str,
        host_used_ns: int | None,
        is_located: bool,
    ) -> Wait | None:
        self._files_left -= 1
        used_ns, visit = tree.files.cpu_time_ns(directory), self._visits.get(uid)
        self._visits[uid] = now, used_ns
        if visit and used_ns - visit[1] < (now - visit[0]) * 1e9 * _IDLE_BELOW_CORES:
            self._counters.pop(uid, None)
            return Wait(visit[0], now)
        self._files_left -= _FILES_TO_WALK_A_POD
        after = _Counters(now, used_ns, host_used_ns, tree.files.throttled_ns(directory))
        before = self._counters.get(uid)
        self._counters[uid] = after
        spent = self._follow(before, after) if before else {}
        ran_ns = sum(each.ran_ns for each in spent.values())
        if before is None or ran_ns < (used_ns - before.used_ns) * _ENOUGH_RATIO:
            self._explore(tree, directory, after)
        if not (before and ran_ns):
            return None
        wait = _wait(before, after, spent)
        return (
            replace(wait, cpus=self._locate(spent)) if is_located and wait.is_noticeable else wait
        )

    def _locate(self, spent: Mapping[int, Times]) -> int:
        longest = sorted(spent, key=lambda thread: -spent[thread].waited_ns)[:_LOCATED_THREADS]
        self._files_left -= len(longest)
        return sum({1 << cpu for cpu in map(threads.last_cpu, longest) if cpu is not None})

    def _follow(self, before: _Counters, after: _Counters) -> dict[int, Times]:
        """What each followed thread has spent since. The busiest are followed further."""
        self._files_left -= len(before.threads)
        current, spent = {}, {}
        for thread, old in before.threads.items():
            new = threads.times(thread)
            # A counter that fell belongs to a new thread with the same ID.
            if new and new.ran_ns >= old.ran_ns and new.waited_ns >= old.waited_ns:
                current[thread] = new
                spent[thread] = Times(*map(sub, new, old))
        busiest = sorted(spent, key=lambda t: -spent[t].ran_ns - spent[t].waited_ns)[
            :_FOLLOWED_THREADS
        ]
        after.threads, after.explored_to = {t: current[t] for t in busiest}, before.explored_to
        after.cgroups = before.cgroups
        return spent

    def _explore(self, tree: Tree, directory: str, counters: _Counters) -> None:
        """Of the next threads in a circle, follows those that have run the longest."""
        self._files_left -= _FILES_TO_WALK_A_POD
        path = f"{tree.layout.mounts['cpu']}/{directory}"
        cgroups = {
            thread: child
            for child in filter(None, counters.throttled_ns)
            for thread in threads.beneath(f"{path}/{child}", tree.layout.version)
        }
        others = cgroups.keys() - counters.threads.keys()
        in_turn = sorted(others, key=lambda thread: (thread <= counters.explored_to, thread))
        if explored := in_turn[:_EXPLORED_THREADS]:
            self._files_left -= len(explored)
            found = {thread: times for thread in explored if (times := threads.times(thread))}
            room = _FOLLOWED_THREADS + _NEW_THREADS - len(counters.threads)
            counters.threads |= {t: found[t] for t in sorted(found, key=found.__getitem__)[-room:]}
            counters.explored_to = explored[-1]
            counters.cgroups = {each: cgroups.get(each, "") for each in counters.threads}


def _wait(before: _Counters, after: _Counters, spent: Mapping[int, Times]) -> Wait:
    """A quota holds a thread for no longer than its cgroup, and others no longer than they run."""
    others_ns = math.inf
    if before.host_used_ns is not None and after.host_used_ns is not None:
        others_ns = after.host_used_ns - before.host_used_ns - (after.used_ns - before.used_ns)
    held = {name: ns - before.throttled_ns.get(name, 0) for name, ns in after.throttled_ns.items()}
    queued_ns = [
        max(0, each.waited_ns - sum(held.get(name, 0) for name in {"", before.cgroups[thread]}))
        for thread, each in spent.items()
    ]
    waited_ns = [max(0, min(each, others_ns)) for each in queued_ns]
    throttled_ns = sum(each.waited_ns for each in spent.values()) - sum(queued_ns)
    elapsed_ns, per_ms_a_second = (after.at - before.at) * 1e9, (after.at - before.at) * 1e6
    ran_ns = sum(
        max(each.ran_ns, min(each.turns * _SHORTEST_TURN_NS, elapsed_ns) - each.waited_ns)
        for each in spent.values()
    )
    return Wait(
        since=before.at,
        until=after.at,
        ran_ms_per_s=ran_ns / per_ms_a_second,
        waited_ms_per_s=sum(waited_ns) / per_ms_a_second,
        longest_ms_per_s=max(waited_ns) / per_ms_a_second,
        throttled_ms_per_s=throttled_ns / per_ms_a_second,
    )
