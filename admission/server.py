"""The route /mutate: its limits, and that no failure of ours keeps a pod from being created."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

from aiohttp import web

from admission import protocol
from admission.metrics import Metrics
from admission.peers import PASSED_ON_HEADER
from admission.protocol import MAX_REQUEST_BYTES, BadRequestError, Handling, Request, Verdict
from admission.reviewer import Reviewer
from kube.text import excerpt

log = logging.getLogger(__name__)

_BODY_TIMEOUT_S, _REVIEW_TIMEOUT_S = 3, 2
_USUAL_BYTES, _MOST_UNUSUAL_REQUESTS = 256 * 1024, 8
_WARN_EVERY_S = 10
_TOO_LARGE = f"it is over the limit of {MAX_REQUEST_BYTES // 2**20} MiB"


class MutateRoute:
    def __init__(
        self,
        reviewer: Reviewer,
        metrics: Metrics,
        admits: Callable[[str], bool],
        why_not_ready: Callable[[], str | None],
        ask_the_oldest: Callable[[bytes], Awaitable[bytes | None]],
    ) -> None:
        self._reviewer, self._metrics, self._admits = reviewer, metrics, admits
        self._why_not_ready, self._ask_the_oldest = why_not_ready, ask_the_oldest
        self._unusual_requests = 0
        self._warned_at = -math.inf

    async def handle(self, http: web.Request) -> web.Response:
        started_at, size = time.monotonic(), http.content_length
        if not self._admits(http.path):
            return self._refuse(http, HTTPStatus.FORBIDDEN, "its path is not the API server's")
        if size and size > MAX_REQUEST_BYTES:
            return self._refuse(http, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, _TOO_LARGE)
        is_unusual = size is None or size > _USUAL_BYTES
        if is_unusual and self._unusual_requests >= _MOST_UNUSUAL_REQUESTS:
            problem = f"{_MOST_UNUSUAL_REQUESTS} other large requests are under way"
            return self._refuse(http, HTTPStatus.SERVICE_UNAVAILABLE, problem)
        self._unusual_requests += is_unusual
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                body = await http.read()
            answer = await self._answer(protocol.decode(body), body, http)
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(http, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, _TOO_LARGE)
        except TimeoutError:
            problem = f"its body took over {_BODY_TIMEOUT_S} s to arrive"
            return self._refuse(http, HTTPStatus.REQUEST_TIMEOUT, problem)
        except (BadRequestError, ConnectionError, web.RequestPayloadError) as error:
            return self._refuse(http, HTTPStatus.BAD_REQUEST, str(error))
        finally:
            self._unusual_requests -= is_unusual
        self._metrics.seconds.observe(time.monotonic() - started_at)
        return web.Response(body=answer, content_type="application/json")

    async def _answer(self, request: Request, body: bytes, http: web.Request) -> bytes:
        pass_on = _keep if PASSED_ON_HEADER in http.headers else partial(self._ask_the_oldest, body)
        try:
            async with asyncio.timeout(_REVIEW_TIMEOUT_S):
                while self._why_not_ready():
                    await asyncio.sleep(0.05)
                verdict = await self._reviewer.review(request, pass_on)
        except Exception as error:
            why = excerpt(self._why_not_ready() or str(error) or type(error).__name__)
            self._warn("admitting a %s as it is: %s", request.created_kind, why)
            log.debug("the review failed", exc_info=True)
            verdict = Verdict(Handling.FAILED, why, (f"admitted as it is, after an error: {why}",))
        outcome = verdict.outcome if isinstance(verdict, Verdict) else Handling.PASSED_ON
        self._metrics.reviews.labels(request.created_kind or "other", outcome).inc()
        if isinstance(verdict, bytes):
            return verdict
        if outcome is Handling.UNSAFE:  # A controller shows its warnings to nobody.
            self._warn(
                "left a %s in %s alone: %s", request.kind.kind, request.namespace, verdict.why
            )
        return protocol.encode(request, verdict)

    def _refuse(self, http: web.Request, status: HTTPStatus, problem: str) -> web.Response:
        self._metrics.refusals.labels(status.value).inc()
        self._warn("refused a request from %s: %s", http.remote, problem)
        response = web.Response(status=status, text=f"The request is refused: {problem}\n")
        response.force_close()
        return response

    def _warn(self, message: str, *values: object) -> None:
        if (now := time.monotonic()) - self._warned_at >= _WARN_EVERY_S:
            self._warned_at = now
            log.warning(message, *values)


async def _keep() -> None:
    """A question that another replica has passed on goes no further."""
