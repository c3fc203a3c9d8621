"""Serves the verbs over HTTP, with their limits and errors."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext
from http import HTTPStatus

from aiohttp import web

from extender import buffers, limits
from extender.decoding import BadRequestError, TooLargeError
from extender.metrics import Metrics
from extender.protocol import error_reply
from kube.logs import FailureLog
from kube.serving.probes import Check
from kube.serving.server import Server

log = logging.getLogger(__name__)

Verb = Callable[[bytes], Awaitable[bytes]]


class VerbRoutes:
    def __init__(self, metrics: Metrics, why_not_serving: Check) -> None:
        self._metrics, self._why_not_serving = metrics, why_not_serving
        self._refusals = FailureLog(log, every_s=10)
        self._turns = asyncio.Semaphore(limits.MAX_DECODED_REQUESTS)

    def route(
        self, extender: str, path: str, verb: Verb, why_not_ready: Check = lambda: None
    ) -> web.RouteDef:
        name = path.rpartition("/")[2]
        seconds = self._metrics.seconds.labels(extender, name)
        answered = self._metrics.requests.labels(extender, name, "200")
        # A bind is small, and waits for the API server beside many others.
        turn = nullcontext() if name == "bind" else self._turns

        async def in_turn(body: bytes) -> bytes:
            async with turn:
                return await verb(body)

        async def handle(request: web.Request) -> web.Response:
            started_at = time.monotonic()
            status, body = await self._answer(request, in_turn, why_not_ready)
            seconds.observe(time.monotonic() - started_at)
            response = web.Response(status=status, body=body, content_type="application/json")
            if status is HTTPStatus.OK:
                answered.inc()
            else:
                self._metrics.requests.labels(extender, name, str(status.value)).inc()
                # The scheduler then connects anew, and so finds the active replica.
                response.force_close()
            return response

        return web.post(path, handle)

    async def _answer(
        self, request: web.Request, verb: Verb, why_not_ready: Check
    ) -> tuple[HTTPStatus, bytes]:
        if problem := self._why_not_serving() or why_not_ready():
            return HTTPStatus.SERVICE_UNAVAILABLE, error_reply(problem)
        try:
            with closing(buffers.Share()) as share:
                return HTTPStatus.OK, await verb(await buffers.receive(request, share))
        except TooLargeError as error:
            return self._refuse(request, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, str(error))
        except buffers.BusyError as error:
            return self._refuse(request, HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except TimeoutError:
            problem = f"the request's body took over {buffers.TRANSFER_TIMEOUT_S} s to arrive"
            return self._refuse(request, HTTPStatus.REQUEST_TIMEOUT, problem)
        except (ConnectionError, web.RequestPayloadError) as error:
            return self._refuse(request, HTTPStatus.BAD_REQUEST, f"the body broke off: {error}")
        except BadRequestError as error:
            return self._refuse(request, HTTPStatus.BAD_REQUEST, str(error))

    def _refuse(
        self, request: web.Request, status: HTTPStatus, problem: str
    ) -> tuple[HTTPStatus, bytes]:
        # The scheduler discards the body of an error, so the log is where an operator sees it.
        self._refusals.warn(f"refused {request.path} from {request.remote}: {problem}")
        return status, error_reply(problem)


def with_limits() -> Server:
    return Server(
        limits.MAX_CONNECTIONS,
        middlewares=[buffers.send_in_pieces],
        max_headers=limits.MAX_HEADERS,
        max_field_size=limits.MAX_HEADER_BYTES,
        read_bufsize=buffers.PIECE_BYTES,
    )
