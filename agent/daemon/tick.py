"""One tick: watches and counters make a snapshot, policies make a plan, appliers carry it out."""

import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from agent.apply.appliers import Appliers
from agent.config.sections import Config
from agent.daemon.settings import Settings
from agent.model.node import MANAGED_LABEL, NodeView
from agent.model.plan import Notice, Plan
from agent.model.snapshot import Snapshot
from agent.model.switches import colocation_on
from agent.model.workload import CLEANUP_ANNOTATION, Workload, with_placeholders
from agent.observe.cluster import Cluster
from agent.observe.configuration import Configuration
from agent.observe.interest import Interest, interest_of
from agent.observe.memory_watch import MemoryWatch
from agent.observe.observer import Observer
from agent.observe.stagger import Stagger
from agent.policy import release, stand_down
from agent.policy.decide import decide, parting_plan
from agent.policy.mode import Mode, mode_in_force, mode_of
from agent.policy.offer.harvest import PAUSED
from agent.policy.offer.oversubscription import OfferState
from agent.policy.overrides import with_annotations
from agent.policy.state import State
from agent.serve.insight import Insight
from agent.serve.metrics import Metrics
from agent.store.history import HistoryFile
from agent.store.last_config import LastConfig
from agent.store.ledger import Ledger, read_boot_id
from kube.client import Api
from kube.events import EventRecorder
from kube.objects import Reference

log = logging.getLogger(__name__)

# Volcano's name, since users' event filters and alerts match on it.
EVENT_SOURCE = "volcano-agent"
_MODE_MEANINGS = {
    Mode.ACTIVE: "active",
    Mode.PAUSED: "paused: nothing new is offered, and no pod is evicted or throttled",
    Mode.DRY_RUN: "in a dry run: decisions are logged, and not carried out",
}


class Loop:
    def __init__(
        self,
        settings: Settings,
        api: Api,
        state_dir: Path | None,
        metrics: Metrics,
        wake: Callable[[], None],
    ) -> None:
        """Without a state directory it never changes anything."""
        self._settings = settings
        self._is_owner = state_dir is not None
        self._ledger = Ledger(state_dir, read_boot_id())
        self._history = HistoryFile(state_dir)
        self._metrics = metrics
        self._cluster = Cluster(api, settings, wake)
        self._config_events: list[tuple[str, str, bool]] = []
        self._configuration = Configuration(
            LastConfig(state_dir), lambda *event: self._config_events.append(event)
        )
        self.observer = Observer(
            settings.host,
            settings.include_system_usage,
            f"{settings.namespace}/{settings.pod_name}",
        )
        self.memory_watch = MemoryWatch()

        # Agents that start together, or whose schedules open together, do not write together.
        self._lag_s = random.uniform(0, settings.write_jitter_s)
        self._writes_from = time.monotonic() + self._lag_s
        self._stagger = Stagger(settings.write_jitter_s)
        self._events = EventRecorder(api, EVENT_SOURCE, settings.node_name, self._lag_s)
        appliers = partial(
            Appliers,
            api,
            self._cluster.nodes,
            self._events,
            self.observer,
            metrics,
            wake,
            settings.max_evictions_per_minute,
        )
        self._live = appliers(ledger=self._ledger, dry_run=False)
        self._rehearsal = appliers(ledger=Ledger(None, ""), dry_run=True)
        self.shaper = self._live.network.shaper

        self._state = State(OfferState(peak=self._history.load()))
        self._mode = Mode.DRY_RUN if settings.dry_run else Mode.ACTIVE
        self._last_live: tuple[Snapshot, Config, Plan] | None = None
        self._node: NodeView | None = None
        self._node_is_missing = False
        self.insight: Insight | None = None

    @property
    def threads(self) -> list[threading.Thread]:
        watchers = [watch.thread for watch in self._cluster.watches.values()]
        return [*watchers, self._events.thread, self._live.api.thread, self._rehearsal.api.thread]

    def tick(self, now: float) -> None:
        cluster = self._cluster
        self.observer.watcher.poll()
        self.memory_watch.rest()
        for kind, watch in cluster.watches.items():
            self._metrics.watch_up.labels(kind).set(watch.items() is not None and not watch.failure)
        node, pods, configmaps = (
            self._follow_node(),
            cluster.pods.items(),
            cluster.configmaps.items(),
        )
        # Before the first lists, an empty view would look like a reason to undo everything.
        if node is None or pods is None or configmaps is None:
            return
        configmap = self._stagger.follow(now, configmaps, not cluster.configmaps.failure)
        valid = self._configuration.current(configmap, node.labels, time.time() - self._lag_s)
        config, problems = with_annotations(valid or Config(), node.annotations)
        self._switch_to(mode_of(config, self._settings.dry_run))
        own_pod = self._own_pod()
        self._announce_configuration(own_pod, node)
        leaving = own_pod is not None and own_pod.asked_to_clean_up

        recorded = self._ledger.pods()
        options, interest = self._settings.options, Interest(online_cgroups=leaving)
        notices: list[Notice] = []
        if leaving:
            pods = with_placeholders(pods, recorded.keys())
        elif valid:
            if colocation_on(node.labels):
                notices += [Notice(node.reference, "InvalidAnnotation", each) for each in problems]
            interest = interest_of(node, pods, config, options, self._state)
        snapshot = replace(
            self.observer.snapshot(now, node, pods, recorded, interest),
            has_local_changes=not self._ledger.is_empty or self._live.network.has_changes,
        )
        notices += [*self.observer.notices(node), *cluster.notices()]

        plan = None
        if leaving or self._is_dry:
            self._last_live = None
        if leaving:
            notices += self._clean_up(snapshot)
        elif valid:
            plan, self._state = decide(snapshot, config, options, self._state)
            notices += [*plan.notices, *self._carry_out(snapshot, config, plan)]
            self.memory_watch.follow(
                self.observer.memory_gauge, snapshot, interest.reserve_bytes, self._state.shortage
            )
        elif self._mode is not Mode.ACTIVE:
            notices += self._stand_down(snapshot)
        (self._rehearsal if self._is_dry else self._live).announcer.announce(notices, now)
        mode = mode_in_force(
            self._mode,
            is_cleaning_up=leaving,
            is_configured=valid is not None,
            has_node=not self._node_is_missing,
        )
        self.insight = Insight(
            snapshot,
            options,
            valid and config,
            self._configuration.error,
            mode,
            leaving,
            plan,
            self._state,
            tuple(notices),
        )
        self._metrics.observe(self.insight, self.observer.failures)

    def leave(self, now: float) -> None:
        """Lets go of what needs a running agent."""
        self.shaper.stop()
        if self._last_live:
            self._live.cgroups.finish_slow_writes()
            last, config, plan = self._last_live
            interest, recorded = Interest(online_cgroups=True), self._ledger.pods()
            snapshot = self.observer.snapshot(now, last.node, last.pods, recorded, interest)
            if tree := self.observer.tree:
                plan = parting_plan(snapshot, config, self._settings.options, plan)
                self._live.cgroups.apply(tree, snapshot, plan, self.observer.directories)
        self._history.close(self._state.offer.peak)

    @property
    def _is_dry(self) -> bool:
        return self._mode is Mode.DRY_RUN

    def _switch_to(self, mode: Mode) -> None:
        if mode is not self._mode:
            log.info("Pumice is now %s", _MODE_MEANINGS[mode])
            # Pressure that was only rehearsed must be seen again before a pod goes for it.
            self._mode, self._state = mode, State(self._state.offer)

    def _carry_out(self, snapshot: Snapshot, config: Config, plan: Plan) -> list[Notice]:
        appliers = self._rehearsal if self._is_dry else self._live
        if not self._is_dry:  # First, so that what a failing tick wrote is released too.
            self._last_live = snapshot, config, plan
        notices = self._apply(appliers, snapshot, plan, self._state.may_evict)
        appliers.throttle_log.follow(self._state.throttle)
        self._history.keep(self._state.offer.peak)
        return notices + self._stand_down(snapshot) if self._is_dry else notices

    def _stand_down(self, snapshot: Snapshot) -> list[Notice]:
        if not self._is_owner:
            return []
        reason = "Pumice is in a dry run" if self._is_dry else PAUSED
        plan = stand_down.plan(snapshot, self._ledger.pods(), reason)
        return self._apply(self._live, snapshot, plan, may_evict=False)

    def _clean_up(self, snapshot: Snapshot) -> list[Notice]:
        self._state = State(OfferState(peak=self._state.offer.peak))
        message = f"Undoing everything, since the agent's pod has {CLEANUP_ANNOTATION}"
        # In a dry run there is only something to undo where an agent of ours has been live.
        was_live = self._is_owner and MANAGED_LABEL in snapshot.node.labels
        appliers = self._live if was_live or not self._is_dry else self._rehearsal
        plan = release.plan(snapshot, self._settings.options, stays=True)
        # Not while the uninstall is held up, since it may yet be called off.
        if appliers is self._live and not plan.node.managed:
            self._configuration.forget()
        notice = Notice(snapshot.node.reference, "CleaningUp", message)
        return [notice, *self._apply(appliers, snapshot, plan, may_evict=False)]

    def _apply(
        self, appliers: Appliers, snapshot: Snapshot, plan: Plan, may_evict: bool
    ) -> list[Notice]:
        if not self._node_is_missing and (plan.evictions or snapshot.now >= self._writes_from):
            appliers.api.submit(plan.node, plan.evictions, may_evict)
        elif not may_evict:
            appliers.api.call_off()
        return appliers.apply_locally(snapshot, plan)

    def _follow_node(self) -> NodeView | None:
        """While the Node object is deleted, its pods are still protected as it last said."""
        nodes = self._cluster.nodes.items()
        missing = nodes == ()
        if missing and not self._node_is_missing:
            log.warning("there is no node named %s; waiting for it", self._settings.node_name)
        self._node_is_missing = missing
        if nodes:
            self._node = nodes[-1]
        return self._node

    def _own_pod(self) -> Workload | None:
        name, namespace = self._settings.pod_name, self._settings.namespace
        for pod in self._cluster.pods.items() or ():
            if pod.reference.name == name and pod.reference.namespace == namespace:
                return pod
        return None

    def _announce_configuration(self, own_pod: Workload | None, node: NodeView) -> None:
        events, self._config_events = self._config_events, []
        settings, subject = self._settings, node.reference
        if own_pod:
            subject = own_pod.reference  # `kubectl describe` shows only events with the pod's UID.
        elif settings.pod_name:
            subject = Reference("Pod", settings.pod_name, settings.namespace)
        for event in () if self._is_dry else events:
            self._events.record(subject, *event)
