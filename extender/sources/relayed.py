"""Limits on the answers that the API server only relays, from metrics-server or an adapter."""

import time
from collections.abc import Mapping

import urllib3

from extender.sources.model import SourceError
from kube.client import Api, ApiError
from kube.sources.size_limit import SizeLimit

_RELAYED = ("/apis/metrics.k8s.io", "/apis/custom.metrics.k8s.io")
_TIMEOUT_S = 10
_PIECE_BYTES = 64 * 1024


class RelayLimitingApi(Api):
    """The API server bounds the size of its own objects, but not of these answers."""

    def get(self, path: str, query: Mapping[str, str] | None = None) -> bytes:
        if not path.startswith(_RELAYED):
            return super().get(path, query)
        body, limit = bytearray(), SizeLimit()
        gives_up_at = time.monotonic() + _TIMEOUT_S
        response = self._request("GET", path, query, preload=False)
        try:
            while piece := response.read1(_PIECE_BYTES):
                limit.append(body, piece)
                if time.monotonic() > gives_up_at:
                    raise SourceError(f"no full answer within {_TIMEOUT_S} s")
        except (SourceError, urllib3.exceptions.HTTPError, OSError) as error:
            response.close()
            raise ApiError(str(error)) from error
        finally:
            response.release_conn()
        return bytes(body)
