"""The extender's process: listeners, start-up, health and exit."""

import asyncio
import gc
import logging
import signal
import sys
from typing import Any

from aiohttp import web

from extender import server
from extender.extension import Extension
from extender.load.service import LoadService
from extender.shared import Shared
from extender.sources.model import Source
from extender.strategies.model import Strategy
from kube.client import Api
from kube.serving.probes import probe_routes
from kube.serving.tls import Tls

log = logging.getLogger(__name__)

_TICK_S = 1
# A request waits for the watches' and the source's threads at most this long at a time.
_SWITCH_INTERVAL_S = 0.0005


class App:
    """The whole extender, as its flags describe it. Make it in the event loop."""

    def __init__(self, flags: dict[str, Any], api: Api, strategy: Strategy, source: Source) -> None:
        self._flags = flags
        self._tls = Tls(flags["cert"], flags["key"], flags["cacert"]) if flags["cert"] else None
        self.shared = Shared(api, flags)
        self.load = LoadService(self.shared, flags, strategy, source)
        registry = self.shared.metrics.registry
        self._probes = probe_routes(lambda _: registry, self._health, self._readiness)
        self.routes = [*self.load.routes, *self.load.watcher_routes, *self._probes]
        self.extensions: list[Extension] = []  # Add to it before `run`.
        self._server = server.with_limits()
        self._is_synced = False

    async def run(self) -> None:
        """Serves until SIGTERM or SIGINT."""
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            self.shared.loop.add_signal_handler(number, stopping.set)
        try:
            own_tls = self._tls if self._flags["port_tls"] else None
            await self._listen(self._flags["port"], self.routes, own_tls)
            for extension in self.extensions:
                await self._listen(extension.port, extension.routes, self._tls)
            await self._listen(self._flags["health_port"], self._probes)
            await self._listen(self._flags["watcher_port"], self.load.watcher_routes)
            async with asyncio.TaskGroup() as tasks:
                work = [tasks.create_task(self._start()), tasks.create_task(self._keep_ticking())]
                await stopping.wait()
                for task in work:
                    task.cancel()
        finally:
            self.load.poller.stop()
            # Requests that are under way end first, so that the next leader sees what they did.
            await self._server.close()
            await self.shared.resign()
        log.info("stopped")

    async def _listen(
        self, port: int | None, routes: list[web.RouteDef], tls: Tls | None = None
    ) -> None:
        if port is not None:
            await self._server.listen(self._flags["address"], port, routes, tls)

    async def _start(self) -> None:
        shared = self.shared
        following = asyncio.create_task(shared.follow_cluster())
        await shared.nodes.synced.wait()
        shared.start(self.load.poller.thread)
        await following
        gc.freeze()  # Collections need not walk the imports and the first lists again.
        self._is_synced = True
        picture = self.load.picture
        log.info("ready, with %d nodes and %d pods", len(picture.nodes()), picture.pod_count)
        await asyncio.gather(*(extension.run() for extension in self.extensions))

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            self.load.tick()
            if self._tls:
                self._tls.reload()

    def _health(self) -> str | None:
        """Names the threads that have died. An outage of the API server or source is no failure."""
        dead = [thread.name for thread in self.shared.threads if not thread.is_alive()]
        return f"these threads have stopped: {', '.join(dead)}" if dead else None

    def _readiness(self) -> str | None:
        if not self._is_synced:
            failure = self.shared.nodes.failure or self.shared.pods.failure
            return f"the nodes and pods are not listed yet{f': {failure}' if failure else ''}"
        return next(filter(None, (each.why_not_ready() for each in self.extensions)), None)
