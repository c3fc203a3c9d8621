"""Bodies on their way in and out. All ports share one budget for them, as they share the memory."""

import asyncio
import io
from contextlib import closing
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler

from extender import limits
from extender.decoding import check_size
from extender.protocol import error_reply

TRANSFER_TIMEOUT_S = 10
PIECE_BYTES = 64 * 1024
# Large bodies may not take the last of the budget, so the scheduler's usual calls still get in.
_USUAL_BYTES, _KEPT_FOR_USUAL_BYTES = limits.MIB, 8 * limits.MIB


class BusyError(Exception):
    """Other requests have used up the budget."""


class Share:
    """What one body holds of the budget. Only the event loop uses it."""

    _all_bytes = 0

    def __init__(self) -> None:
        self._bytes = 0

    def grow(self, size: int) -> None:
        kept = _KEPT_FOR_USUAL_BYTES if self._bytes + size > _USUAL_BYTES else 0
        if Share._all_bytes + size > limits.MAX_BUFFERED_BYTES - kept:
            stated = f"{limits.MAX_BUFFERED_BYTES // limits.MIB} MiB"
            raise BusyError(f"the requests under way are at their limit of {stated} together")
        self._bytes += size
        Share._all_bytes += size

    def close(self) -> None:
        Share._all_bytes -= self._bytes
        self._bytes = 0


async def receive(request: web.Request, share: Share) -> bytes:
    """Reads the body. Only bytes that have arrived count, so a stalled caller blocks nobody."""
    part = "its body; set nodeCacheCapable: true"
    check_size(request.content_length or 0, limits.MAX_REQUEST_BYTES, part)
    with io.BytesIO() as body:
        async with asyncio.timeout(TRANSFER_TIMEOUT_S):
            async for piece in request.content.iter_any():
                check_size(body.tell() + len(piece), limits.MAX_REQUEST_BYTES, part)
                share.grow(len(piece))
                body.write(piece)
        return body.getvalue()


@web.middleware
async def send_in_pieces(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Sends a long answer within the budget and the time limit, so that none stays in memory."""
    whole = await handler(request)
    body = whole.body if isinstance(whole, web.Response) else None
    if not isinstance(body, bytes) or len(body) <= PIECE_BYTES or request.method == "HEAD":
        return whole
    with closing(Share()) as share:
        try:
            share.grow(len(body))
        except BusyError as error:
            return web.json_response(
                body=error_reply(str(error)), status=HTTPStatus.SERVICE_UNAVAILABLE
            )
        response = web.StreamResponse(status=whole.status, headers=whole.headers)
        response.content_length = len(body)
        try:
            async with asyncio.timeout(TRANSFER_TIMEOUT_S):
                await response.prepare(request)
                for start in range(0, len(body), PIECE_BYTES):
                    await response.write(body[start : start + PIECE_BYTES])
        except (TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()
        return response
