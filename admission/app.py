"""The webhook's process: listeners, start-up, health and exit."""

import asyncio
import gc
import logging
import signal
import sys
import time
from functools import lru_cache, partial
from typing import Any

import msgspec
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from admission.certificate import OwnCertificate
from admission.cluster import Cluster
from admission.metrics import Metrics
from admission.protocol import MAX_REQUEST_BYTES
from admission.registration import PLAIN_PATH, Registration
from admission.reviewer import Reviewer
from admission.server import MutateRoute
from admission.settings import Settings
from kube.client import Api, ApiError
from kube.conversion.selection import BatchMode
from kube.logs import FailureLog
from kube.serving.feed import Feed
from kube.serving.probes import probe_routes
from kube.serving.server import Server
from kube.serving.tls import Tls

log = logging.getLogger(__name__)

_TICK_S, _LONGEST_CERTIFICATE_ROUND_S = 1, 10
_NEIGHBOURS_ROUND_S = 5
_MAX_CONNECTIONS = 256
# A request waits for the watches' threads at most this long at a time.
_SWITCH_INTERVAL_S = 0.0005


class App:
    """Make it in the event loop."""

    def __init__(self, settings: Settings, api: Api) -> None:
        self._settings, self._cluster, self._metrics = settings, Cluster(api, settings), Metrics()
        self._own = OwnCertificate(api, settings) if settings.tls_secret else None
        self._tls = None if self._own else Tls(settings.certificate, settings.key, None)
        self._probes = probe_routes(lambda _: self._metrics.registry, self._health, self._readiness)
        self._server = Server(_MAX_CONNECTIONS, MAX_REQUEST_BYTES)
        self._api, self._registration = api, Registration(api, settings.has_secret_path)
        self._is_listening, self._failures = False, FailureLog(log)

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT."""
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        work = asyncio.create_task(self._serve())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        try:
            await work
        except asyncio.CancelledError:
            log.info("stopped")
        finally:
            await self._server.close()
            await self._cluster.peers.close()

    async def _serve(self) -> None:
        settings, cluster = self._settings, self._cluster
        for resource, feed in cluster.feeds.items():
            self._metrics.watch_up.labels(resource).set_function(partial(_is_up, feed))
            feed.thread.start()
        if settings.health_port:
            await self._server.listen(settings.address, settings.health_port, self._probes)
        while not await asyncio.to_thread(self._register):
            await asyncio.sleep(_TICK_S)
        tls = self._tls = self._tls or Tls(settings.certificate, settings.key, None)
        self._metrics.certificate_expiry.set_function(lambda: _leaf(tls.certificate)[1])

        async def ask_the_oldest(review: bytes) -> bytes | None:
            own = _leaf(tls.certificate)[0]
            path = self._registration.path
            return await cluster.peers.ask_the_oldest(settings.port, path, own, review)

        reviewer, admits = Reviewer(self._api, cluster, settings), self._registration.admits
        route = MutateRoute(reviewer, self._metrics, admits, cluster.why_not_ready, ask_the_oldest)
        routes = [web.post(PLAIN_PATH + "{secret:.*}", route.handle), *self._probes]
        await self._server.listen(settings.address, settings.port, routes, tls)
        self._is_listening = True
        chores = self._keep_watch(), self._keep_falling_back(), self._keep_up_with_neighbours()
        await asyncio.gather(self._keep_ticking(tls), *chores)

    def _register(self) -> bool:
        """Keeps the certificate and the path current. Returns whether that worked."""
        try:
            if self._own:
                self._own.keep_current(self._registration.publish)
            else:
                self._registration.publish()
        except (ApiError, OSError, msgspec.DecodeError) as error:
            if getattr(error, "status", None) != 409:
                self._failures.warn(f"cannot keep the certificate and path current: {error}")
            return False
        self._failures.clear()
        return True

    async def _keep_watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            await self._cluster.watchdog.check(time.monotonic(), self._cluster.knows_the_room)

    async def _keep_falling_back(self) -> None:
        cluster, metrics = self._cluster, self._metrics
        while True:
            await asyncio.sleep(_TICK_S)
            if cluster.feeds["converted"].is_up:
                is_oldest = cluster.peers.is_oldest
                metrics.fallbacks.inc(await cluster.fallback.check(cluster.surroundings, is_oldest))
            for mode in BatchMode:
                waits_s = list(cluster.fallback.waits_s(mode))
                metrics.waiting.labels(mode).set(len(waits_s))
                metrics.longest_wait.labels(mode).set(round(max(waits_s, default=0)))

    async def _keep_up_with_neighbours(self) -> None:
        """Karpenter and Kueue. One replica does this, so that one node at a time is vacated."""
        while True:
            await asyncio.sleep(_NEIGHBOURS_ROUND_S)
            if self._cluster.knows_the_room and self._cluster.peers.is_oldest:
                await self._cluster.karpenter.check(time.time())
                await self._cluster.cohort.check(time.monotonic())

    async def _keep_ticking(self, tls: Tls) -> None:
        round_s = min(_LONGEST_CERTIFICATE_ROUND_S, self._settings.certificate_life_s / 20)
        round_at, was_ready = time.monotonic() + round_s, False
        while True:
            if not was_ready and (was_ready := not self._readiness()):
                gc.freeze()  # Collections need not walk the imports and the first lists again.
                log.info("ready")
            await asyncio.sleep(_TICK_S)
            self._cluster.vacancies.lapse(time.monotonic())
            if time.monotonic() >= round_at:
                await asyncio.to_thread(self._register)
                round_at = time.monotonic() + round_s
            tls.reload()

    def _health(self) -> str | None:
        """An outage of the API server is no failure."""
        threads = (feed.thread for feed in self._cluster.feeds.values())
        dead = [thread.name for thread in threads if not thread.is_alive()]
        return f"these threads have stopped: {', '.join(dead)}" if dead else None

    def _readiness(self) -> str | None:
        return (
            self._cluster.why_not_ready()
            if self._is_listening
            else "it has no certificate or path yet"
        )


@lru_cache(1)
def _leaf(chain: bytes) -> tuple[bytes, float]:
    """The first certificate as DER, and when it expires."""
    found = x509.load_pem_x509_certificate(chain)
    return found.public_bytes(Encoding.DER), found.not_valid_after_utc.timestamp()


def _is_up(feed: Feed[Any]) -> bool:
    return feed.is_up
