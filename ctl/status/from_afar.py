"""Asks one node's agent for its report, from a workstation."""

import time

from agent.serve.status.model import Report
from ctl.remote.agents import Agents
from ctl.remote.cluster import RemoteError
from kube.client import Api

_RENEW_AFTER_S = 300  # Well within the life of a token.


class Asker:
    """Keeps its token and the agent's whereabouts, until they are old or have failed."""

    def __init__(self, api: Api, namespace: str, node: str) -> None:
        self._api, self._namespace, self._node = api, namespace, node
        self._agents: Agents | None = None
        self._found_at = 0.0

    def fetch(self) -> Report:
        if self._agents is None or time.monotonic() - self._found_at > _RENEW_AFTER_S:
            self._agents = Agents(self._api, self._namespace, self._node)
            self._found_at = time.monotonic()
        answer = self._agents.ask(self._node, "/status", Report, {}, self._agents.credentials)
        if isinstance(answer, str):
            self._agents = None
            raise RemoteError(f"cannot reach the agent of node {self._node}: {answer}")
        return answer
