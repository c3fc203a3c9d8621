"""Asks an agent for its report, on its node or from a workstation."""

import time

from agent.serve.status.model import Report
from ctl.remote.agents import MAX_ANSWER_BYTES, Agents, decoded
from ctl.remote.cluster import RemoteError
from kube.client import Api
from kube.sources.endpoint import Endpoint
from kube.sources.errors import SourceError

_TIMEOUT_S = 15
_RENEW_AFTER_S = 300  # Well within the life of a token.
_LOOPBACK_FOR = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def fetch(address: str, port: int) -> Report:
    host = _LOOPBACK_FOR.get(address.strip("[]"), address.strip("[]"))
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    try:
        body = Endpoint(url, timeout_s=_TIMEOUT_S, max_bytes=MAX_ANSWER_BYTES).get("/status")
    except SourceError as error:
        fix = "Give --node, or run this in the agent's pod, or give --healthz-address and its port"
        raise RemoteError(f"no report from {error}. {fix}") from None
    if isinstance(report := decoded(body, Report), str):
        raise RemoteError(f"no report from {url}: {report}")
    return report


class Asker:
    """Asks from afar. It keeps its token and the agent's place, until they are old or fail."""

    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self._api, self._namespace, self._node = api, namespace, node
        self._agents: Agents | None = None
        self._found_at = 0.0

    def fetch(self) -> Report:
        if self._agents is None or time.monotonic() - self._found_at > _RENEW_AFTER_S:
            self._agents = Agents(self._api, self._namespace, self._node)
            self._found_at = time.monotonic()
        answer = self._agents.ask(self._node, "/status", Report)
        if isinstance(answer, str):
            self._agents = None
            raise RemoteError(f"cannot reach the agent of node {self._node}: {answer}")
        return answer
