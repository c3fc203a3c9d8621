"""The agent's process: start-up, the tick's clock, health and exit."""

import logging
import random
import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec

from agent.apply.api_writer import ApiWriter
from agent.apply.audit import Audit, Listener, write_to_log
from agent.apply.evictor import Evictor
from agent.apply.token_bucket import TokenBucket
from agent.daemon.alarm import Alarm
from agent.daemon.settings import Settings, connect, state_lock
from agent.daemon.tick import Tick
from agent.model import story
from agent.model.names import EVENT_SOURCE
from agent.model.statement import Statement
from agent.model.workload import find
from agent.observe.cluster import Cluster
from agent.serve.gate import Gate
from agent.serve.insight import Insight
from agent.serve.load import LoadMeter
from agent.serve.metrics import Metrics
from agent.serve.routes import Routes
from agent.serve.status.decisions import Decisions
from agent.serve.status.reporter import Reporter
from agent.serve.summary import summarize
from agent.store import address
from agent.store.journal import Journal
from agent.store.ledger import Ledger, read_boot_id
from agent.store.lock import StateLock
from kube.client import Api
from kube.events import EventRecorder
from kube.objects import Reference
from kube.watch import Watch

log = logging.getLogger(__name__)

_TICK_S = 1.0
# A storm of wake-ups is answered at this pace at most.
_MIN_TICK_GAP_S = 0.01
_STUCK_AFTER_S = 15
_LOCK_POLL_S = 0.1


class Daemon:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._alarm = Alarm()
        self._load = LoadMeter(settings.node_name)
        self._stopping = False
        self._tick: Tick | None = None
        self._insight: Insight | None = None
        self._threads: list[threading.Thread] = []
        self._ticked_at = time.monotonic()

    def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Raises ClickException if it cannot start."""
        settings = self._settings
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        api = connect(settings.kubeconfig)
        mode = ", as a dry run" if settings.options.dry_run else ""
        log.info("Pumice %s is starting on node %s%s", version("pumice"), settings.node_name, mode)
        may_write = (
            self._succeeds_a_live_agent() if settings.options.dry_run else self._wait_for_lock()
        )
        if self._stopping:
            return
        settings = replace(settings, options=replace(settings.options, may_write=may_write))
        metrics, decisions = Metrics(settings.node_name), Decisions()
        journal = Journal(settings.state_dir if may_write else None)
        cluster, tick = self._assemble(settings, api, metrics, (decisions.keep, journal.keep))
        routes = self._routes(api, cluster, metrics, decisions, journal)
        self._threads.append(routes.listen(settings.http_address, settings.http_port)[0])
        if may_write:
            address.leave(settings.state_dir, settings.http_address, settings.http_port)
        for thread in self._threads:
            thread.start()
        self._tick, self._ticked_at = tick, time.monotonic()
        try:
            self._keep_ticking(cluster, tick, metrics)
        finally:
            tick.exit(time.monotonic())
            journal.close()
        log.info("stopped; batch limits stay in force")

    def health(self) -> str | None:
        """An API outage is no failure: a restart would only lose the cache."""
        if (idle_s := time.monotonic() - self._ticked_at) > _STUCK_AFTER_S:
            return f"the loop has not finished a tick for {idle_s:.0f} s"
        if self._tick is None:
            return None
        if not self._tick.live.network.shaper.alive():
            return "the network shaper has stopped"
        dead = [thread.name for thread in self._threads if not thread.is_alive()]
        return f"these threads have stopped: {', '.join(dead)}" if dead else None

    def _routes(
        self, api: Api, cluster: Cluster, metrics: Metrics, decisions: Decisions, journal: Journal
    ) -> Routes:
        settings = self._settings

        def summary(names_namespaces: bool) -> bytes | None:
            if (insight := self._insight) is None:
                return None
            return msgspec.json.encode(summarize(insight, self._load, journal, names_namespaces))

        def readiness() -> str | None:
            """An agent that can't see new pods sets none of their limits."""
            is_blind = not _is_up(cluster.pods)
            return self.health() or ("it cannot watch the node's pods" if is_blind else None)

        def own_pod_uid() -> str:
            wanted = Reference("Pod", settings.pod_name, settings.namespace)
            own = find(cluster.pods.items() or (), wanted)
            return own.uid if own else ""

        def excerpt(pod: str | None, prefix: str | None) -> bytes:
            entries = tuple(journal.about_pods(prefix) if prefix else journal.entries(pod=pod))
            return msgspec.json.encode(story.Excerpt(story.VERSION, settings.node_name, entries))

        stat_path = settings.host.stat_path if settings.include_system_usage else None
        return Routes(
            self.health,
            metrics.view,
            Reporter(lambda: self._insight, decisions, stat_path).answer,
            lambda: self._load.answer(time.monotonic()),
            summary,
            excerpt,
            Gate(api, settings.namespace, settings.node_name).refusal,
            readiness,
            own_pod_uid,
        )

    def _assemble(
        self, settings: Settings, api: Api, metrics: Metrics, keepers: Sequence[Listener]
    ) -> tuple[Cluster, Tick]:
        name, options = settings.node_name, settings.options
        cluster = Cluster(api, name, settings.namespace, options.batch_names, self._alarm.ring)
        events = EventRecorder(api, EVENT_SOURCE, name, random.uniform(0, settings.write_jitter_s))
        self._threads += [events.thread, *(watch.thread for watch in cluster.watches.values())]
        for kind, watch in cluster.watches.items():
            metrics.watch_up.labels(kind).set_function(partial(_is_up, watch))

        def send_event(told: Statement) -> None:
            if told.event and told.subject and not told.is_rehearsed:
                events.record(told.subject, told.event, told.event_message, told.event.is_warning)

        def api_writes(audit: Audit) -> ApiWriter:
            evictor = Evictor(api, audit, TokenBucket(options.max_evictions_per_minute))
            writer = ApiWriter(api, audit, evictor, cluster.nodes)
            self._threads.append(writer.thread)
            return writer

        ledger = Ledger(settings.state_dir if options.may_write else None, read_boot_id())
        listeners = write_to_log, send_event, metrics.count, *keepers
        return cluster, Tick(settings, ledger, api_writes, listeners, self._alarm.ring)

    def _keep_ticking(self, cluster: Cluster, tick: Tick, metrics: Metrics) -> None:
        due_at, failure = time.monotonic(), None
        while not self._stopping:
            started_at = time.monotonic()
            if started_at >= due_at:
                due_at = max(due_at + _TICK_S, started_at + _TICK_S / 2)
            try:
                tick.free_the_stuck(started_at)
                if (view := cluster.view()) and (insight := tick.run(started_at, view)):
                    self._insight = insight
                    metrics.observe(insight)
                    self._load.observe(insight)
            except Exception as error:
                # Limits stay in force meanwhile, and the health check fails if it goes on.
                if repr(error) != failure:
                    log.exception("a tick failed")
                failure = repr(error)
            else:
                self._ticked_at, failure = time.monotonic(), None
            metrics.tick_seconds.observe(time.monotonic() - started_at)
            until = min(due_at, tick.live.due_at(started_at))
            tick.observer.wait(until, tick.state, self._alarm.wait)
            if (early_s := started_at + _MIN_TICK_GAP_S - time.monotonic()) > 0:
                time.sleep(early_s)

    def _succeeds_a_live_agent(self) -> bool:
        """If so, it lets go of what that one held. Beside a running agent it touches nothing."""
        state_dir = self._settings.state_dir
        return StateLock.exists(state_dir) and state_lock(state_dir).try_acquire()

    def _wait_for_lock(self) -> bool:
        state_dir = self._settings.state_dir
        lock = state_lock(state_dir)
        if not lock.try_acquire():
            log.info("another agent holds %s; waiting for it to stop", state_dir)
            while not (self._stopping or lock.try_acquire()):
                self._alarm.wait(_LOCK_POLL_S)
        return not self._stopping

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._alarm.ring()


def _is_up(watch: Watch[Any, Any]) -> bool:
    return watch.items() is not None and not watch.failure
