"""Keeps the table up to date with the watches and the source. Only the event loop calls it."""

import logging
import sys
import time
from collections.abc import Callable, Mapping
from datetime import datetime

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from extender.load import weights
from extender.load.flights import Flights, Refusal
from extender.load.table import Table
from extender.load.weights import Weight
from extender.nodes import RESOURCES, NodeFacts
from extender.sources.model import Reading, Round
from kube.objects import Pod
from kube.text import some_of

log = logging.getLogger(__name__)

# A pod that kubelet has been starting for longer, as with a missing image, counts no more.
_LONGEST_START_S = 600
_WARN_EVERY_S = 60


class PodFacts(Struct, frozen=True, gc=False):
    node: str  # Empty until it is bound.
    weight: Weight | None = None
    # From when its use can show in a reading, in Unix time.
    counts_from: float = 0
    refusal: Refusal | None = None  # Of an unbound pod.


def facts_of(pod: Pod, weigh: Callable[[Pod], Weight]) -> PodFacts:
    if not pod.spec.node_name:
        return PodFacts("", refusal=Refusal.of(pod))
    scheduled = next((each for each in pod.status.conditions if each.type == "PodScheduled"), None)
    # From the object and not from when it was seen, or every pod would be new after a restart.
    stamp = (scheduled and scheduled.last_transition_time) or pod.metadata.creation_timestamp
    since = _unix_time(stamp)
    statuses = pod.status.container_statuses
    if pod.status.phase == "Pending" and statuses:
        since += _LONGEST_START_S
    elif started := [
        _unix_time(each.state.running.started_at) for each in statuses if each.state.running
    ]:
        since = max(since, min(*started, since + _LONGEST_START_S))
    return PodFacts(sys.intern(pod.spec.node_name), weigh(pod), since)


def _unix_time(stamp: str | None) -> float:
    try:
        return datetime.fromisoformat(stamp).timestamp() if stamp else 0
    except ValueError:  # Such as the year 0.
        return 0


class Picture:
    def __init__(self, max_age_s: float, lag_s: float = 60) -> None:
        """A reading shows a pod's use only once the pod has run for `lag_s`."""
        self._lag_s = lag_s
        self.table = Table()
        self.flights = Flights(self.table)
        self._max_age_s = max_age_s
        self._nodes: dict[str, NodeFacts] = {}
        self._pods: dict[str, PodFacts] = {}  # The bound ones, by UID.
        self._recent: set[str] = set()  # Those that their node's reading does not show yet.
        self._declared: dict[str, list[int]] = {}  # Exact sums, by node.
        self._warned: tuple[list[str], float] = ([], -np.inf)
        self.readings: Mapping[str, Reading] = {}  # The fresh ones. Replaced, never changed.
        self._expiry_at = time.time() + _WARN_EVERY_S

    def nodes(self) -> Mapping[str, NodeFacts]:
        """Returns a copy of the nodes by name. Any thread may call it."""
        return self._nodes.copy()

    @property
    def pod_count(self) -> int:
        return len(self._pods)

    def store_node(self, name: str, node: NodeFacts | None) -> None:
        if node == self._nodes.get(name):
            return
        row = self.table.row_of(name) if name in self._nodes else self.table.hold(name)
        self.table.set_size(row, node)
        if node is not None:
            self._nodes[name] = node
        else:
            del self._nodes[name]
            self.table.forget_readings(row)
            self.table.release(name)

    def store_pod(self, uid: str, pod: PodFacts | None) -> None:
        if pod is not None and pod.refusal is not None:
            self.flights.note(uid, pod.refusal)
            return
        earlier = self._pods.get(uid)
        if pod != earlier:
            if pod is not None:
                self.table.hold(pod.node)
            if earlier is not None:
                self._count(uid, self._pods.pop(uid), -1)
                self.table.release(earlier.node)
            if pod is not None:
                self._pods[uid] = pod
                self._count(uid, pod, 1)
        self.flights.land(uid, time.monotonic())

    def store_round(self, found: Round) -> None:
        now, table = time.time(), self.table
        # A source whose clock is ahead must not stay fresh, or hide new pods, for that long.
        readings = {
            name: reading if reading.sampled_at <= now else replace(reading, sampled_at=now)
            for name, reading in found.readings.items()
            if name in self._nodes
        }
        table.set_readings(table.rows_of(list(readings)), list(readings.values()))
        self.readings = {**self.readings, **readings}
        self.expire(now)
        self._warn_of_gaps()

    def tick(self, now: float) -> None:
        if now >= self._expiry_at:
            self.expire(now)
            self._warn_of_gaps()

    def expire(self, now: float) -> None:
        """Forgets the readings that are too old, and the pods that the others show by now."""
        table, oldest = self.table, now - self._max_age_s
        table.forget_readings(table.sampled_at < oldest)
        fresh = {
            n: r for n, r in self.readings.items() if r.sampled_at >= oldest and n in self._nodes
        }
        if len(fresh) != len(self.readings):
            self.readings = fresh
        first_at = min((each.sampled_at for each in fresh.values()), default=np.inf)
        self._expiry_at = min(first_at + self._max_age_s, now + _WARN_EVERY_S)
        for uid in [uid for uid in self._recent if not self._is_recent(self._pods[uid], now)]:
            self._count_load(uid, self._pods[uid], -1)

    def coverage(self) -> dict[str, list[str]]:
        """Returns the nodes without a fresh reading, by resource."""
        names = list(self._nodes)
        lacking = np.isnan(self.table.total[0][:, self.table.rows_of(names)])
        return {
            resource: [names[index] for index in lacking[number].nonzero()[0]]
            for number, resource in enumerate(RESOURCES)
        }

    def _warn_of_gaps(self) -> None:
        coverage = self.coverage()
        names, now = sorted({name for each in coverage.values() for name in each}), time.monotonic()
        earlier, warned_at = self._warned
        if names == earlier or (names and now - warned_at < _WARN_EVERY_S):
            return
        self._warned = names, now if names else warned_at
        if not names:
            log.info("every node has fresh metrics again")
        for resource, lacking in coverage.items():
            if lacking:
                log.warning(
                    "%d of %d nodes have no fresh %s metrics, so they pass the filter and score "
                    "lowest: %s",
                    len(lacking),
                    len(self._nodes),
                    resource,
                    some_of(lacking),
                )

    def _is_recent(self, pod: PodFacts, now: float) -> bool:
        sampled_at = max(self.table.sampled_at[self.table.row_of(pod.node)], now - self._max_age_s)
        return bool(pod.counts_from > sampled_at - self._lag_s)

    def _count(self, uid: str, pod: PodFacts, sign: int) -> None:
        assert pod.weight
        sums = self._declared.pop(pod.node, None) or [0] * 4
        sums = [
            a + sign * b for a, b in zip(sums, pod.weight.vector[weights.DECLARED], strict=True)
        ]
        if any(sums):
            self._declared[pod.node] = sums
        self.table.placed[weights.DECLARED, self.table.row_of(pod.node)] = sums
        if self._is_recent(pod, time.time()) if sign > 0 else uid in self._recent:
            self._count_load(uid, pod, sign)

    def _count_load(self, uid: str, pod: PodFacts, sign: int) -> None:
        assert pod.weight
        (self._recent.add if sign > 0 else self._recent.remove)(uid)
        loads = self.table.placed[weights.ALL_LOADS, self.table.row_of(pod.node)]
        loads += np.array(pod.weight.vector[weights.ALL_LOADS], float) * sign
