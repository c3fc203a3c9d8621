"""The routes for kubelet's probes and for Prometheus."""

from collections.abc import Callable
from http import HTTPStatus

from aiohttp import web
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

Check = Callable[[], str | None]  # Says what is wrong, or None.


def probe_routes(
    metrics_for: Callable[[web.Request], Collector], health: Check, readiness: Check | None = None
) -> list[web.RouteDef]:
    def probe(path: str, check: Check, failure: HTTPStatus) -> web.RouteDef:
        async def handle(_: web.Request) -> web.Response:
            problem = check()
            return web.Response(status=failure if problem else HTTPStatus.OK, text=problem or "ok")

        return web.get(path, handle)

    async def scrape(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(
            body=encode(metrics_for(request)), headers={"Content-Type": content_type}
        )

    return [
        probe("/healthz", health, HTTPStatus.INTERNAL_SERVER_ERROR),
        *([probe("/readyz", readiness, HTTPStatus.SERVICE_UNAVAILABLE)] if readiness else []),
        web.get("/metrics", scrape),
    ]
