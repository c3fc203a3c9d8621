"""Asks agents through the API server's proxy, so that a workstation needs no way to the nodes."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec
from msgspec import Struct
from urllib3.exceptions import ReadTimeoutError

from agent.model import names
from agent.store.statefile import Versioned
from ctl.remote.cluster import CONNECTIONS, RemoteError, listed
from kube.client import Api, ApiError
from kube.objects import Condition, Metadata, Node
from kube.text import excerpt

Report = TypeVar("Report", bound=Struct)

_DEFAULT_PORT = 3300
_TIMEOUT_S = 3
_LEAST_ASKING_S = _TIMEOUT_S + 0.5
# What is left of 10 s after starting the command and printing the answer.
DEADLINE_S = 8
NOT_ASKED = "the time ran out before it had answered"
MAX_ANSWER_BYTES = 16 * 2**20
_SHORTEST_TOKEN_S = 600  # The server allows no less.
_VERSION = 1
_NAMING_PODS = ("/status", "/decisions")
_NAME_FLAGS = {
    "--extend-resource-cpu-name": names.CPU,
    "--extend-resource-memory-name": names.MEMORY,
}


class _Port(Struct, frozen=True, rename="camel"):
    name: str = ""
    container_port: int = 0


class _Container(Struct, frozen=True):
    args: tuple[str, ...] = ()
    ports: tuple[_Port, ...] = ()


class _Spec(Struct, frozen=True, rename="camel"):
    containers: tuple[_Container, ...]
    node_name: str = ""


class _Status(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _AgentPod(Struct, frozen=True):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()

    @property
    def is_ready(self) -> bool:
        return any((c.type, c.status) == ("Ready", "True") for c in self.status.conditions)

    @property
    def port(self) -> int:
        ports = (port for each in self.spec.containers for port in each.ports)
        return next((port.container_port for port in ports if port.name == "http"), _DEFAULT_PORT)


class _Token(Struct):
    token: str


class _TokenRequest(Struct):
    status: _Token


def decoded(body: bytes, kind: type[Report]) -> Report | str:
    """Returns an agent's report, or why it cannot be read."""
    try:
        if (found := msgspec.json.decode(body, type=Versioned).version) != _VERSION:
            return f"its answer has format {found}, and this command reads {_VERSION}"
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return f"its answer cannot be read: {excerpt(str(error))}"


class Agents:
    """Knows the agents' pods as they are just now, and asks them."""

    def __init__(self, api: Api, namespace: str, only_node: str = "") -> None:
        self._api, self.namespace = api, namespace
        self._base = f"/api/v1/namespaces/{namespace}"
        self._headers: dict[str, Mapping[str, str]] = {}  # By node.
        where = only_node and f"spec.nodeName={only_node}"
        query = {"labelSelector": names.AGENT_SELECTOR, "fieldSelector": where}
        pods = listed(api, f"{self._base}/pods", _AgentPod, query)
        self._pods = {pod.spec.node_name: pod for pod in sorted(pods, key=lambda p: p.is_ready)}

    @property
    def batch_names(self) -> Mapping[str, str]:
        found = dict(names.DEFAULT_BATCH_NAMES)
        pod = next(iter(self._pods.values()), None)
        for argument in pod.spec.containers[0].args if pod else ():
            flag, _, value = argument.partition("=")
            if flag in _NAME_FLAGS and value:
                found[_NAME_FLAGS[flag]] = value
        return found

    def belongs_on(self, node: Node) -> bool:
        """Says whether the node has an agent, or ought to."""
        labels = node.metadata.labels
        is_labelled = names.colocation_on(labels) or names.MANAGED_LABEL in labels
        return is_labelled or node.metadata.name in self._pods

    def _credentials(self, node: str) -> Mapping[str, str]:
        """Gets the header for routes that name pods. Its token is good at that node alone."""
        path = f"{self._base}/serviceaccounts/{names.READER_ACCOUNT}/token"
        spec = {"audiences": [names.reader_audience(node)], "expirationSeconds": _SHORTEST_TOKEN_S}
        try:
            answer = msgspec.json.decode(self._api.create(path, {"spec": spec}), type=_TokenRequest)
        except (ApiError, msgspec.DecodeError) as error:
            fix = "It takes the Role pumice-viewer"
            if isinstance(error, ApiError) and error.status == 404:
                fix = f"Pumice is not in {self.namespace} (see --namespace)"
            raise RemoteError(f"cannot get the agents' permission: {error}. {fix}") from error
        return {names.TOKEN_HEADER: answer.status.token}

    def ask(
        self, node: str, route: str, kind: type[Report], query: Mapping[str, str] | None = None
    ) -> Report | str:
        """Returns the report, or why there is none. Raises RemoteError without permission."""
        if (pod := self._pods.get(node)) is None:
            return f"the node has no agent pod in {self.namespace}"
        path = f"{self._base}/pods/{pod.metadata.name}:{pod.port}/proxy{route}"
        query = {**(query or {}), names.POD_UID_PARAMETER: pod.metadata.uid}
        if route in _NAMING_PODS and node not in self._headers:
            self._headers[node] = self._credentials(node)
        headers = self._headers[node] if route in _NAMING_PODS else None
        try:
            body = self._api.get_at_most(path, query, MAX_ANSWER_BYTES, headers, _TIMEOUT_S)
        except ApiError as error:
            if not pod.is_ready:
                return f"its pod {pod.metadata.name} is not ready"
            if isinstance(error.__cause__, ReadTimeoutError):
                return f"no answer within {_TIMEOUT_S} s"
            return excerpt(str(error))
        if body is None:
            return f"its answer is over {MAX_ANSWER_BYTES} bytes"
        return decoded(body, kind)

    def ask_each(
        self,
        nodes: Iterable[str],
        route: str,
        kind: type[Report],
        until: float,
        query: Mapping[str, str] | None = None,
    ) -> dict[str, Report | str]:
        """Asks until a time on the monotonic clock. The first nodes get a turn even after it."""
        until = max(until, time.monotonic() + _LEAST_ASKING_S)

        def is_doubtful(node: str) -> bool:
            return node in self._pods and not self._pods[node].is_ready

        # Those that will probably take their whole timeout must not keep the others waiting.
        waiting = deque(sorted(nodes, key=is_doubtful))
        answers: dict[str, Report | str] = dict.fromkeys(waiting, NOT_ASKED)

        refusals: list[RemoteError] = []

        def work() -> None:
            with contextlib.suppress(IndexError):
                while time.monotonic() < until:
                    node = waiting.popleft()
                    try:
                        answers[node] = self.ask(node, route, kind, query)
                    except RemoteError as error:
                        answers[node] = error.message
                        refusals.append(error)

        # An executor's threads would keep the command from exiting until the last answer has come.
        count = min(CONNECTIONS, len(waiting))
        workers = [threading.Thread(target=work, daemon=True) for _ in range(count)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(max(0, until - time.monotonic()))
        if refusals and all(isinstance(each, str) for each in answers.copy().values()):
            raise refusals[0]
        return answers.copy()
