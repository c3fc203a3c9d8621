"""The one way in which the telemetry extender writes to the API server."""

import logging
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from prometheus_client import Counter

from kube.client import Api, ApiError
from kube.logs import FailureLog
from kube.text import excerpt

log = logging.getLogger(__name__)

_FAILURES_IN_A_STEP = 5
_RESULTS = ("done", "overtaken", "failed")
# The watch is about to bring the news.
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Writes:
    """Writes one kind of thing, so that a missing right to one does not hold up another."""

    def __init__(self, api: Api, kind: str, is_active: Callable[[], bool], count: Counter) -> None:
        self._api, self._kind, self._is_active = api, kind, is_active
        self._results = {each: count.labels(kind, each) for each in _RESULTS}
        self.failures = 0  # In this step.
        self._log = FailureLog(log)

    @property
    def may_go_on(self) -> bool:
        return self.failures < _FAILURES_IN_A_STEP and self._is_active()

    def begin_step(self) -> None:
        if not self.failures:
            self._log.clear()
        self.failures = 0

    def patch(self, path: str, body: Mapping[str, Any]) -> bytes | None:
        """Returns the object as it now is, or None if the write must be tried again."""
        try:
            answer = self._api.merge_patch(path, body)
        except ApiError as error:
            self.failures += 1
            self._results["overtaken" if error.status in _OVERTAKEN else "failed"].inc()
            if error.status not in _OVERTAKEN:
                text = f"cannot write the {self._kind} of {path}, and will retry"
                self._log.warn(f"{text}: {excerpt(str(error))}", cause=f"HTTP {error.status}")
            return None
        self._results["done"].inc()
        return answer
