"""Keeps a label on the leader's pod and on no other, for the Service to select."""

import logging
import threading

import msgspec

from extender.leadership import Leadership
from kube.backoff import Backoff
from kube.client import Api, ApiError
from kube.listing import read_list
from kube.logs import FailureLog
from kube.objects import Object

log = logging.getLogger(__name__)

ACTIVE_LABEL = "pumice.io/active-extender"
_RECHECK_S = 10


class ActiveLabel:
    """Keeps the label in order. Start `thread` at once, since a restarted pod may have it."""

    def __init__(self, api: Api, namespace: str, pod_name: str, leadership: Leadership) -> None:
        self.thread = threading.Thread(target=self._run, name="active-label", daemon=True)
        self._api = api
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._pod_name = pod_name
        self._leadership = leadership
        self._poked = threading.Event()

    def poke(self) -> None:
        self._poked.set()

    def step(self) -> None:
        """Puts the label right on this pod and, if it leads, on the others. Raises ApiError."""
        query = {"labelSelector": f"{ACTIVE_LABEL}=true"}
        pods = read_list(self._api, self._pods, Object, query, lambda pod: pod.metadata.name)
        labelled = set(pods.items)
        leads = self._leadership.is_leader
        if leads != (self._pod_name in labelled):
            self._label(self._pod_name, "true" if leads else None)
        # A leader that crashed or was cut off cannot take its own label away.
        for other in labelled - {self._pod_name}:
            if self._leadership.is_leader:
                self._label(other, None)

    def _run(self) -> None:
        backoff, failures = Backoff(), FailureLog(log)
        while True:
            self._poked.clear()
            try:
                self.step()
            except (ApiError, msgspec.DecodeError) as error:
                failures.warn(f"Cannot keep the label {ACTIVE_LABEL} in order: {error}")
                delay_s = backoff.next_delay_s()
            else:
                backoff.reset()
                failures.clear()
                delay_s = _RECHECK_S
            self._poked.wait(delay_s)

    def _label(self, pod: str, value: str | None) -> None:
        change = {"metadata": {"labels": {ACTIVE_LABEL: value}}}
        try:
            self._api.merge_patch(f"{self._pods}/{pod}", change)
        except ApiError as error:
            if value or error.status != 404:
                raise
