"""What each route answers, and to whom. Nothing here changes anything."""

import asyncio
import hmac
import ipaddress
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from aiohttp import web
from prometheus_client.registry import Collector

from agent.model.names import POD_UID_PARAMETER, TOKEN_HEADER
from agent.serve.gate import Refusal
from kube.serving.probes import Check, probe_routes
from kube.serving.server import Server

_MAX_CONNECTIONS, _MAX_HEADERS = 32, 32
_NO_TICK_YET = "waiting for the API server"

Report = Callable[[], bytes | None]  # JSON, or None until there can be any.


@dataclass(frozen=True)
class Routes:
    health: Check
    metrics: Callable[[bool], Collector]  # By whether it may name namespaces, like the summary.
    status: Report
    load: Report = lambda: None
    summary: Callable[[bool], bytes | None] = lambda _: None
    decisions: Callable[[str | None, str | None], bytes | None] = lambda pod, prefix: None
    refusal: Callable[[str, str], Refusal | None] = lambda *_: (HTTPStatus.FORBIDDEN, "no account")
    readiness: Check = lambda: None
    own_pod_uid: Callable[[], str] = lambda: ""

    def listen(self, address: str, port: int) -> tuple[threading.Thread, int]:
        """Returns the thread that will answer once it is started, and the port."""
        routes = [
            *probe_routes(lambda r: self.metrics(self._knows_us(r)), self.health, self.readiness),
            web.get("/load", self._load),
            web.get("/summary", self._summary),
            web.get("/status", self._status),
            web.get("/decisions", self._decisions),
        ]
        loop, server = asyncio.new_event_loop(), Server(_MAX_CONNECTIONS, max_headers=_MAX_HEADERS)
        port = loop.run_until_complete(server.listen(address, port, routes))
        return threading.Thread(target=loop.run_forever, name="http", daemon=True), port

    async def _load(self, _: web.Request) -> web.Response:
        return _answer(self.load(), "use is not measured yet")

    async def _summary(self, request: web.Request) -> web.Response:
        return _answer(self.summary(self._knows_us(request)))

    def _knows_us(self, request: web.Request) -> bool:
        """Only who may list the agents' pods knows this one's UID, and it opens no other agent."""
        shown, own = request.query.get(POD_UID_PARAMETER, ""), self.own_pod_uid()
        is_right = bool(own) and hmac.compare_digest(shown.encode(errors="replace"), own.encode())
        return is_right or _is_local(request)

    async def _status(self, request: web.Request) -> web.Response:
        if TOKEN_HEADER not in request.headers and _is_local(request):
            return _answer(await asyncio.to_thread(self.status))
        return await self._for_a_reader(request, self.status, "only for callers on this node")

    async def _decisions(self, request: web.Request) -> web.Response:
        report = partial(self.decisions, request.query.get("pod"), request.query.get("prefix"))
        return await self._for_a_reader(request, report, "only with a token; use pumice why")

    async def _for_a_reader(
        self, request: web.Request, report: Report, without_token: str
    ) -> web.Response:
        """Guards a report that names pods, which not everyone who can reach the node may list."""
        if not (token := request.headers.get(TOKEN_HEADER)):
            return web.Response(status=HTTPStatus.FORBIDDEN, text=without_token)
        if refused := await asyncio.to_thread(self.refusal, token, request.remote or ""):
            return web.Response(status=refused[0], text=refused[1])
        return _answer(await asyncio.to_thread(report))


def _is_local(request: web.Request) -> bool:
    return is_on_this_node(request.remote or "::", request.get_extra_info("sockname", ("",))[0])


def is_on_this_node(caller: str, called: str) -> bool:
    """A connection to one of the node's own addresses comes from that address."""
    address = ipaddress.ip_address(caller)
    return caller == called or (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _answer(body: bytes | None, why_not: str = _NO_TICK_YET) -> web.Response:
    if body is None:
        return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text=why_not)
    return web.Response(body=body, content_type="application/json")
