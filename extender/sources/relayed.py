"""Limits on the answers that the API server only relays, from metrics-server or an adapter."""

import time

from kube.client import Api, ApiError
from kube.sources.errors import OversizeError
from kube.sources.size_limit import SizeLimit

_TIMEOUT_S = 10


def get_relayed(api: Api, path: str) -> bytes:
    """Reads an answer whose size the API server does not bound. Raises ApiError."""
    body, limit = bytearray(), SizeLimit()
    gives_up_at = time.monotonic() + _TIMEOUT_S
    try:
        for piece in api.get_in_pieces(path):
            limit.append(body, piece)
            if time.monotonic() > gives_up_at:
                raise ApiError(f"no full answer within {_TIMEOUT_S} s")
    except OversizeError as error:
        raise ApiError(str(error)) from error
    return bytes(body)
