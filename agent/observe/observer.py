"""The one way into this package: turns the cluster and the machine into an Observation."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from agent.model.memo import remember_last
from agent.model.mode import Mode
from agent.model.names import colocation_on
from agent.model.node import NodeView
from agent.model.observation import Observation
from agent.model.statement import EventReason, Statement, warning
from agent.model.workload import find, with_placeholders
from agent.observe.cluster import ClusterView
from agent.observe.configuration import Configuration
from agent.observe.host import Host
from agent.observe.interest import interest_of
from agent.observe.machine import Machine
from agent.observe.memory_watch import MemoryWatch
from agent.observe.stagger import Stagger
from agent.policy.options import Feature, Options
from agent.policy.situation import Situation
from agent.policy.state import State
from agent.store.last_config import LastConfig
from agent.store.ledger import Ledger
from cgroups.files import SETTING_FILES
from cgroups.watcher import Watcher
from kube.objects import Reference

_CONSEQUENCES = {
    "cgroups": "Cannot find the pods' cgroups, so nothing is offered, limited or evicted",
    "pod": "Cannot read a pod's cgroup, so its settings stay as they are",
    "cpu": "Cannot measure cpu use, so no decision is based on it",
    "memory": "Cannot measure memory use, so no decision is based on it",
}
_situation_of = remember_last(Situation.of)


class Observer:
    def __init__(
        self,
        host: Host,
        include_system_usage: bool,
        own_pod: Reference,
        options: Options,
        ledger: Ledger,
        last_config: LastConfig,
        jitter_s: float,
    ) -> None:
        self._own_pod, self._options, self._ledger = own_pod, options, ledger
        self._watcher = Watcher(SETTING_FILES)
        self._machine = Machine(host, include_system_usage, own_pod.path, self._watcher)
        self._memory_watch = MemoryWatch()
        self._configuration = Configuration(last_config)
        # Agents whose ConfigMap is edited, or whose time windows open, do not all act at once.
        self._stagger, self._lag_s = Stagger(jitter_s), random.uniform(0, jitter_s)
        self._node: NodeView | None = None

    def situation(
        self, now: float, view: ClusterView, is_cleaning_up: bool
    ) -> tuple[Situation | None, list[Statement]]:
        """None until the Node has been seen. With it comes any news of the configuration.

        While the Node object is deleted, its pods are still protected as it last said.
        """
        self._memory_watch.rest()
        if (node := view.node or self._node) is None:
            self._watcher.poll()
            return None, []
        self._node, own = node, _find(view.pods, self._own_pod)
        # `kubectl describe` shows only the events that have the pod's UID.
        unlisted = self._own_pod if self._own_pod.name else node.reference
        config = None
        if not is_cleaning_up:
            configmap = self._stagger.follow(now, view.configmaps, view.is_current)
            config = self._configuration.current(configmap, node.labels, time.time() - self._lag_s)
        is_cleaning_up = is_cleaning_up or (own is not None and own.asked_to_clean_up)
        has_node = view.node is not None
        news = self._configuration.news(own.reference if own else unlisted)
        labels, annotations = node.labels, node.annotations
        found = _situation_of(self._options, config, labels, annotations, is_cleaning_up, has_node)
        return found, news

    def observe(
        self, now: float, view: ClusterView, situation: Situation, state: State, is_shaping: bool
    ) -> Observation:
        node, pods, recorded = view.node or self._node, view.pods, self._ledger.pods()
        assert node, "there is no situation before the Node has been seen"
        if situation.mode is Mode.CLEANING_UP:
            pods = with_placeholders(pods, recorded.keys())
        interest = interest_of(now, node, pods, situation, state)
        has_changes = is_shaping or not self._ledger.is_empty
        yielding = self._ledger.yielding()
        reading = self._machine.read(now, node, pods, recorded, interest, has_changes, yielding)
        snapshot = reading.snapshot
        if self._ledger.stopped() or not view.is_current:
            snapshot = replace(snapshot, stopped=self._ledger.stopped(), is_current=view.is_current)
        if view.replicas and (found := view.replicas.of(now, interest.strangers)):
            snapshot = replace(snapshot, replicas_bytes=found)
        self._memory_watch.start(reading.gauge, snapshot, interest.reserve_bytes)
        return Observation(
            snapshot,
            reading.tree,
            reading.directories,
            has_node=view.node is not None,
            failures=reading.failures,
            warnings=(*_warnings(node, situation, reading.failures), *view.warnings),
            config_error=self._configuration.error,
        )

    def wait(self, until: float, state: State, sleep: Callable[[float, int | None], bool]) -> None:
        """Returns early if a cgroup changes, a watch calls for a tick, or `sleep` returns True."""
        memory, names = self._memory_watch, self._machine.container_names
        memory.heed(state.shortage)
        while (now := time.monotonic()) < until and not memory.calls_for_tick(now):
            if (
                sleep(min(until, memory.due_at, names.due_at) - now, self._watcher.fileno())
                or self._watcher.poll()
                or names.calls_for_tick(time.monotonic())
            ):
                return


_find = remember_last(find)


def _warnings(node: NodeView, situation: Situation, failures: Mapping[str, str]) -> list[Statement]:
    problems = situation.annotation_problems if colocation_on(node.labels) else ()
    found = [
        warning(node.reference, EventReason.INVALID_ANNOTATION, problem) for problem in problems
    ]
    if situation.why_other_policy and Feature.OVERSUBSCRIPTION in situation.active:
        found.append(
            warning(node.reference, EventReason.POLICY_UNAVAILABLE, situation.why_other_policy)
        )
    return found + [
        warning(node.reference, EventReason.READING_FAILED, f"{_CONSEQUENCES[source]}: {cause}")
        for source, cause in failures.items()
    ]
