"""Asks the running agent. `http.client` follows no redirect and uses no proxy."""

from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

import msgspec
from click import ClickException

from agent.serve.status.model import VERSION, Report
from agent.store.statefile import Versioned
from kube.text import printable

_TIMEOUT_S = 15
_MAX_ANSWER_BYTES = 16 * 2**20
_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_REFUSALS: dict[int, str] = {
    HTTPStatus.FORBIDDEN: "answers only callers on its own node; use --node",
    HTTPStatus.NOT_FOUND: "has no /status: it is an older agent, or another program",
    HTTPStatus.SERVICE_UNAVAILABLE: (
        "has not read its node, pods and ConfigMap from the API server yet; see its log"
    ),
}


class NoReportError(ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def fetch(address: str, port: int) -> Report:
    host = address.strip("[]")
    host = _LOOPBACK_FOR.get(host, host)
    where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        with closing(HTTPConnection(host, port, timeout=_TIMEOUT_S)) as connection:
            connection.request("GET", "/status")
            response = connection.getresponse()
            body = response.read(_MAX_ANSWER_BYTES)
    except (OSError, HTTPException, UnicodeError) as error:
        raise NoReportError(
            f"no agent answers at {where} ({getattr(error, 'strerror', None) or error}). Give "
            "--node, or run this in the agent's pod, or give --healthz-address and --healthz-port"
        ) from None
    if response.status != HTTPStatus.OK:
        refusal = _REFUSALS.get(response.status, f"answered with HTTP {response.status}")
        raise NoReportError(f"the server at {where} {refusal}")
    try:
        if (found := msgspec.json.decode(body, type=Versioned).version) != VERSION:
            raise ValueError(f"it has format {found}; this command reads {VERSION}")
        return msgspec.json.decode(body, type=Report)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise NoReportError(f"cannot read the answer from {where}: {error}") from None
