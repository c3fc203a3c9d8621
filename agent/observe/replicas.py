"""Asks the cluster's metrics API what a new pod's replicas use on other nodes."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from urllib.parse import quote

import msgspec
from msgspec import Struct

from agent.model.names import MEMORY
from agent.model.workload import Workload
from kube.client import Api, ApiError
from kube.objects import Object
from kube.requests import declared

log = logging.getLogger(__name__)

_PATIENCE_S = 2
_MAX_ANSWER_BYTES = 4 * 2**20


class _Container(Struct, frozen=True):
    usage: dict[str, str] = {}


class _PodMetrics(Object, frozen=True):
    containers: tuple[_Container, ...] = ()


class _Answer(Struct):
    items: list[_PodMetrics] | None = None


class ReplicaMetrics:
    def __init__(self, api: Api, on_answer: Callable[[], None]) -> None:
        self._api, self._on_answer = api, on_answer
        self._asked: dict[str, tuple[float, Future[int]]] = {}

    def of(self, now: float, pods: Iterable[Workload]) -> dict[str, int | None]:
        """By UID. None is an answer that is awaited, and a pod with no answer is left out."""
        self._asked = {p.uid: self._asked.get(p.uid) or (now, self._ask(p)) for p in pods}
        found: dict[str, int | None] = {}
        for uid, (asked_at, answer) in self._asked.items():
            if answer.done():
                found |= {uid: answer.result()} if answer.result() else {}
            elif now - asked_at < _PATIENCE_S:
                found[uid] = None
        return found

    def _ask(self, pod: Workload) -> Future[int]:
        answer = Future[int]()

        def ask() -> None:
            try:
                answer.set_result(self._largest(pod))
            except (ApiError, ValueError, RecursionError, msgspec.DecodeError) as error:
                log.debug("cannot tell what the replicas of %s use: %s", pod.reference, error)
                answer.set_result(0)
            self._on_answer()

        threading.Thread(target=ask, name="replicas", daemon=True).start()
        return answer

    def _largest(self, pod: Workload) -> int:
        family = pod.family
        assert family, "only a replica is asked about"
        path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{quote(family.namespace, safe='')}/pods"
        query = {"labelSelector": family.selector}
        body = self._api.get_at_most(path, query, _MAX_ANSWER_BYTES, timeout_s=_PATIENCE_S)
        sizes = (
            sum(declared(container.usage, MEMORY) for container in each.containers)
            for each in msgspec.json.decode(body or b"{}", type=_Answer).items or ()
            if family.has(each.metadata.name) and each.metadata.name != pod.reference.name
        )
        return max(sizes, default=0)
