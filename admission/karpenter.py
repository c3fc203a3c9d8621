"""Has batch work leave a node when it alone keeps Karpenter from removing or replacing that.

No instance type has batch resources, so Karpenter can't move a batch pod while the offers are sold
out. It then says so in an event. One node at a time is marked, and its agent evicts the batch pods.
"""

import asyncio
import contextlib
import logging
from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from admission.vacancies import Vacancies
from kube.client import Api, ApiError
from kube.logs import FailureLog
from kube.names import KARPENTER_POOL_LABEL, VACATE_ANNOTATION
from kube.objects import Node, Object, Reference

log = logging.getLogger(__name__)

EVENTS_PATH = "/api/v1/namespaces/default/events"
EVENTS_SELECTOR = "source=karpenter,involvedObject.kind=Node"

_DRIFT, _CONSOLIDATION = "DisruptionBlocked", "Unconsolidatable"
_DISRUPTED_TAINT = "karpenter.sh/disrupted"
_REPEATED_WITHIN_S = 20 * 60  # Karpenter repeats an event for as long as it is true.
# A node that is still there after the first time is not tried again for the second.
_PATIENCE_S, _LEFT_ALONE_S = 15 * 60, 24 * 3600


class Event(Object, frozen=True):
    involved_object: Reference = Reference("", "")
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None


class _Mark(Struct, frozen=True):
    version: Literal[1]
    since: int  # Unix time.


class _Complaint(NamedTuple):
    at: float
    node_name: str
    is_drift: bool


class _Managed(NamedTuple):
    name: str
    marked_at: float | None
    is_going: bool


class Karpenter:
    """Only the event loop uses it."""

    def __init__(self, api: Api, batch_names: Collection[str], vacancies: Vacancies) -> None:
        self._api, self._batch_names, self._vacancies = api, batch_names, vacancies
        self._complaints: dict[str, _Complaint] = {}  # By the Event's UID.
        self._nodes: dict[str, _Managed] = {}  # By the Node's UID.
        self._tried_at: dict[str, float] = {}  # By the Node's name.
        self._failures = FailureLog(log, every_s=600)

    def complaint_in(self, event: Event) -> _Complaint | None:
        is_ours = any(name in event.message for name in self._batch_names)
        if not (is_ours and event.last_timestamp and event.reason in (_DRIFT, _CONSOLIDATION)):
            return None
        at = datetime.fromisoformat(event.last_timestamp).timestamp()
        return _Complaint(at, event.involved_object.name, event.reason == _DRIFT)

    def set_complaint(self, uid: str, complaint: _Complaint | None) -> None:
        self._complaints.pop(uid, None)
        self._complaints |= {uid: complaint} if complaint else {}

    def managed(self, node: Node) -> _Managed | None:
        own, marked_at = node.metadata, None
        if KARPENTER_POOL_LABEL not in own.labels:
            return None
        if (text := own.annotations.get(VACATE_ANNOTATION)) is not None:
            marked_at = 0
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                marked_at = msgspec.json.decode(text, type=_Mark).since
        is_tainted = any(each.get("key") == _DISRUPTED_TAINT for each in node.spec.taints)
        return _Managed(own.name, marked_at, is_tainted or own.deletion_timestamp is not None)

    def set_node(self, uid: str, node: _Managed | None) -> None:
        self._nodes.pop(uid, None)
        self._nodes |= {uid: node} if node else {}

    async def check(self, now: float) -> None:
        staying = {node.name: node for node in self._nodes.values() if not node.is_going}
        tried = self._tried_at.items()
        self._tried_at = {name: at for name, at in tried if now - at < _LEFT_ALONE_S}
        marked = {name: n.marked_at for name, n in staying.items() if n.marked_at is not None}
        for name, marked_at in marked.items():
            self._tried_at[name] = now
            if now - marked_at >= _PATIENCE_S:
                await self._mark(name, None, "Karpenter has kept node %s, so it sells again")
        if marked:
            return
        for each in sorted(self._complaints.values(), key=lambda c: (not c.is_drift, c.node_name)):
            name, is_current = each.node_name, now - each.at < _REPEATED_WITHIN_S
            if not is_current or name not in staying or name in self._tried_at:
                continue
            # It complains of a node that it would keep for its services too.
            if each.is_drift or self._vacancies.could_spare(name, staying.keys()):
                mark = msgspec.json.encode(_Mark(1, int(now))).decode()
                await self._mark(name, mark, "batch pods keep Karpenter from removing node %s")
                return

    async def _mark(self, name: str, mark: str | None, why: str) -> None:
        patch = {"metadata": {"annotations": {VACATE_ANNOTATION: mark}}}
        try:
            await asyncio.to_thread(self._api.merge_patch, f"/api/v1/nodes/{name}/status", patch)
        except ApiError as error:
            self._failures.warn(f"cannot set {VACATE_ANNOTATION} on node {name}: {error}")
        else:
            log.info(why, name)
