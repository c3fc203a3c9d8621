"""Counts what batch work has used, and what evictions have lost, by namespace.

A pod's CPU time is a counter of the kernel's. So it is read only when someone scrapes, and while
the pod leaves, and a tick at rest reads nothing.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily

from agent.model.snapshot import Roster
from agent.model.statement import Statement
from agent.model.story import Kind
from agent.serve.insight import Insight
from cgroups.files import CgroupFiles

MAX_NAMESPACES = 50
OTHER, ALL = "_other", "_all"  # No namespace can have these names.
_FORGET_AFTER_S = 3600
_READ_AGAIN_AFTER_S = 5
_LONGEST_MEMORY_STEP_S = 300


@dataclass
class _Account:
    used_at: float
    cpu_s: float = 0
    memory_byte_s: float = 0
    lost_cpu_s: float = 0
    evictions: int = 0


@dataclass
class _Pod:
    account: _Account
    directory: str
    cpu_s: float = 0  # At the last reading.
    is_evicted: bool = False


_COUNTERS: dict[str, tuple[str, Callable[[_Account], float]]] = {
    "cpu_seconds": ("CPU time that BE pods have used", lambda each: each.cpu_s),
    "memory_byte_seconds": ("BE pods' working set, over time", lambda each: each.memory_byte_s),
    "lost_cpu_seconds": ("CPU time that evicted pods had used", lambda each: each.lost_cpu_s),
    "evictions": ("BE pods that were evicted", lambda each: each.evictions),
}


class Gains:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._read_at = clock()
        self._accounts = {OTHER: _Account(self._read_at)}
        self._forgotten = dict.fromkeys(_COUNTERS, 0.0)  # The sum over all namespaces never falls.
        self._pods: dict[str, _Pod] = {}
        self._leaving: list[_Pod] = []
        self._files: CgroupFiles | None = None
        self._followed: tuple[Roster, Mapping[str, str]] | None = None
        self._known_uids: set[str] | None = None

    def observe(self, insight: Insight) -> None:
        seen, roster = insight.observation, insight.snapshot.roster
        if seen.tree is None:
            return
        if self._followed != (roster, seen.directories):
            with self._lock:
                self._files, self._followed = seen.tree.files, (roster, seen.directories)
                self._follow(insight)
        for pod in self._leaving:
            self._count_cpu(pod)

    def count(self, statement: Statement) -> bool:
        """Whether the statement tells of a pod's first eviction. A second only cuts its grace."""
        if statement.kind is not Kind.EVICTED or statement.subject is None:
            return False
        if pod := self._pods.get(statement.subject.uid):
            self._count_cpu(pod)
        with self._lock:
            pod = pod or _Pod(self._account(statement.subject.namespace), "")
            if pod.is_evicted:
                return False
            pod.is_evicted = True
            pod.account.evictions += 1
            pod.account.lost_cpu_s += pod.cpu_s
        return True

    def collect(self, names_namespaces: bool = True) -> Iterator[CounterMetricFamily]:
        with self._lock:
            now, pods, files = self._clock(), list(self._pods.values()), self._files
            step_s = min(now - self._read_at, _LONGEST_MEMORY_STEP_S)
            if step_s < _READ_AGAIN_AFTER_S:
                pods = []
            else:
                self._read_at = now
        for pod in pods:
            self._count_cpu(pod)
            with contextlib.suppress(OSError, ValueError):
                used = files.working_set_bytes(pod.directory) if files else 0
                pod.account.memory_byte_s += used * step_s
        accounts = self._accounts.copy()
        for name, (meaning, value_of) in _COUNTERS.items():
            family = CounterMetricFamily(f"pumice_batch_{name}", meaning, labels=["namespace"])
            values = {namespace: value_of(account) for namespace, account in accounts.items()}
            if not names_namespaces:
                values = {ALL: sum(values.values()) + self._forgotten[name]}
            for namespace, value in values.items():
                family.add_metric([namespace], value)
            yield family

    def _follow(self, insight: Insight) -> None:
        directories, earlier, now = insight.observation.directories, self._pods, self._clock()
        for account in (pod.account for pod in earlier.values()):
            account.used_at = now
        present = [pod for pod in insight.snapshot.pods if pod.cgroup_uid in directories]
        pods = {}
        for each in (each for each in present if each.is_batch):
            if (pod := earlier.get(each.uid)) is None:
                pod = _Pod(self._account(each.reference.namespace), directories[each.cgroup_uid])
                # What it has used so far was an earlier agent's to count, or no batch work.
                if self._known_uids is None or each.uid in self._known_uids:
                    pod.cpu_s = self._read_cpu_s(pod)
            pods[each.uid] = pod
        leaving = (each.uid for each in insight.snapshot.roster.leaving_batch)
        self._pods, self._leaving = pods, [pods[uid] for uid in leaving if uid in pods]
        self._known_uids = {each.uid for each in present}

    def _account(self, namespace: str) -> _Account:
        now = self._clock()
        if namespace not in self._accounts:
            for name, each in list(self._accounts.items()):
                if name != OTHER and now - each.used_at >= _FORGET_AFTER_S:
                    del self._accounts[name]
                    for counter, (_, value_of) in _COUNTERS.items():
                        self._forgotten[counter] += value_of(each)
            if len(self._accounts) > MAX_NAMESPACES:
                return self._accounts[OTHER]
        account = self._accounts.setdefault(namespace, _Account(now))
        account.used_at = now
        return account

    def _count_cpu(self, pod: _Pod) -> None:
        cpu_s = self._read_cpu_s(pod)
        with self._lock:
            if cpu_s > pod.cpu_s:
                pod.account.cpu_s += cpu_s - pod.cpu_s
                pod.cpu_s = cpu_s

    def _read_cpu_s(self, pod: _Pod) -> float:
        try:
            return self._files.cpu_time_ns(pod.directory) / 1e9 if self._files else 0
        except (OSError, ValueError):  # It has just gone.
            return 0
