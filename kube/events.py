"""Kubernetes events, sent from a thread of their own."""

import logging
import queue
import threading
import time
from datetime import UTC, datetime
from typing import Any

from kube.backoff import Backoff
from kube.client import Api, ApiError
from kube.objects import Reference

log = logging.getLogger(__name__)

_QUEUE_LENGTH = 512
_ATTEMPTS = 5
_PAUSE_S = 0.05
_MAX_MESSAGE_LENGTH = 1024


class EventRecorder:
    """Events are best effort: when the server stays away or the queue is full, they are dropped."""

    def __init__(self, api: Api, component: str, host: str, first_wait_s: float = 0) -> None:
        self._first_wait_s = first_wait_s
        self._api = api
        self._source = {"component": component, "host": host}
        self._queue: queue.Queue[dict[str, Any]] = queue.Queue(_QUEUE_LENGTH)
        self.thread = threading.Thread(target=self._run, name="events", daemon=True)

    def record(self, subject: Reference, reason: str, message: str, warning: bool) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {
                "name": f"{subject.name[:200].rstrip('.-')}.{time.time_ns():x}",
                "namespace": subject.namespace or "default",
            },
            "involvedObject": {
                "apiVersion": "v1",
                "kind": subject.kind,
                "name": subject.name,
                "namespace": subject.namespace,
                "uid": subject.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MAX_MESSAGE_LENGTH],
            "source": self._source,
            "reportingComponent": self._source["component"],
            "reportingInstance": self._source["host"],
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            self._queue.put_nowait(event)
        except queue.Full:
            log.debug("dropped the event %s for %s: too many are waiting", reason, subject)

    def _run(self) -> None:
        time.sleep(self._first_wait_s)
        while True:
            event = self._queue.get()
            try:
                self._send(event)
            except Exception as error:  # One odd event must not stop all later ones.
                log.warning("dropped the event %s: %r", event["reason"], error)
            time.sleep(_PAUSE_S)

    def _send(self, event: dict[str, Any]) -> None:
        backoff = Backoff()
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._api.create(
                    f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event
                )
            except ApiError as error:
                if error.status == 409:  # An earlier attempt arrived after all.
                    return
                if not (error.may_pass and attempts_left):
                    log.warning("dropped the event %s: %s", event["reason"], error)
                    return
                time.sleep(backoff.next_delay_s(error.retry_after_s))
            else:
                return
