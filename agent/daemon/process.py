"""The agent's process: start-up, the tick's clock, health and exit."""

import gc
import logging
import signal
import time
from importlib.metadata import version

from agent.daemon.alarm import Alarm
from agent.daemon.settings import Settings, SettingsError, connect
from agent.daemon.tick import Loop
from agent.serve.load import LoadMeter
from agent.serve.metrics import Metrics
from agent.serve.server import Server
from agent.serve.status.decisions import Decisions
from agent.serve.status.reporter import Reporter
from agent.store import address
from agent.store.lock import StateLock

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
        self._loop: Loop | None = None
        self._ticked_at = time.monotonic()

    def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Raises SettingsError if it cannot start."""
        settings = self._settings
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)
        api = connect(settings.kubeconfig)
        mode = ", as a dry run" if settings.dry_run else ""
        log.info("Pumice %s is starting on node %s%s", version("pumice"), settings.node_name, mode)
        is_owner = self._succeeds_a_live_agent() if settings.dry_run else self._wait_for_lock()
        if self._stopping:
            return
        metrics, decisions = Metrics(settings.node_name), Decisions()
        decisions.listen()
        loop = Loop(
            settings, api, settings.state_dir if is_owner else None, metrics, self._alarm.ring
        )
        status = Reporter(loop, decisions).answer
        try:
            server = Server(
                settings.http_address,
                settings.http_port,
                self.health,
                metrics.registry,
                status,
                lambda: self._load.answer(time.monotonic()),
            )
        except OSError as error:
            where = f"{settings.http_address}:{settings.http_port}"
            raise SettingsError(f"cannot listen on {where}: {error.strerror}") from error
        if is_owner:
            address.leave(settings.state_dir, settings.http_address, settings.http_port)
        for thread in (*loop.threads, server.thread):
            thread.start()
        self._loop, self._ticked_at = loop, time.monotonic()
        gc.freeze()  # What the imports made is never garbage, so collections need not walk it.
        try:
            self._keep_ticking(loop, metrics)
        finally:
            loop.leave(time.monotonic())
        log.info("stopped; batch limits stay in force")

    def health(self) -> str | None:
        """An API outage is no failure: a restart would only lose the cache."""
        if (idle_s := time.monotonic() - self._ticked_at) > _STUCK_AFTER_S:
            return f"the loop has not finished a tick for {idle_s:.0f} s"
        if self._loop is None:
            return None
        if not self._loop.shaper.alive():
            return "the network shaper has stopped"
        dead = [thread.name for thread in self._loop.threads if not thread.is_alive()]
        return f"these threads have stopped: {', '.join(dead)}" if dead else None

    def _keep_ticking(self, loop: Loop, metrics: Metrics) -> None:
        due_at, failure = time.monotonic(), None
        while not self._stopping:
            started_at = time.monotonic()
            if started_at >= due_at:
                due_at = max(due_at + _TICK_S, started_at + _TICK_S / 2)
            try:
                loop.tick(started_at)
                self._load.observe(loop.insight)
            except Exception as error:
                # Limits stay in force meanwhile, and the health check fails if it goes on.
                if repr(error) != failure:
                    log.exception("a tick failed")
                failure = repr(error)
            else:
                self._ticked_at, failure = time.monotonic(), None
            metrics.tick_seconds.observe(time.monotonic() - started_at)
            self._sleep(loop, due_at)
            if (early_s := started_at + _MIN_TICK_GAP_S - time.monotonic()) > 0:
                time.sleep(early_s)

    def _sleep(self, loop: Loop, due_at: float) -> None:
        """Until the next tick is due, or something calls for one."""
        watcher, memory = loop.observer.watcher, loop.memory_watch
        while (now := time.monotonic()) < due_at and not memory.calls_for_tick(now):
            if (
                self._alarm.wait(min(due_at, memory.due_at) - now, watcher.fileno())
                or watcher.poll()
            ):
                return

    def _succeeds_a_live_agent(self) -> bool:
        """If so, it lets go of what that one held. Beside a running agent it touches nothing."""
        state_dir = self._settings.state_dir
        return StateLock.exists(state_dir) and StateLock(state_dir).try_acquire()

    def _wait_for_lock(self) -> bool:
        state_dir = self._settings.state_dir
        lock = StateLock(state_dir)
        if not lock.try_acquire():
            log.info("another agent holds %s; waiting for it to stop", state_dir)
            while not (self._stopping or lock.try_acquire()):
                self._alarm.wait(_LOCK_POLL_S)
        return not self._stopping

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._alarm.ring()
