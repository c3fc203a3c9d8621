"""The one way in which the telemetry extender writes to the API server."""

import logging
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from extender.metrics import Metrics
from kube.client import Api, ApiError
from kube.text import excerpt

log = logging.getLogger(__name__)

_FAILURES_IN_A_STEP = 5
# The watch is about to bring the news.
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Writes:
    """Of one kind of thing, so that a missing right to one does not hold up another."""

    def __init__(
        self, api: Api, kind: str, is_active: Callable[[], bool], count: Callable[[str], None]
    ) -> None:
        self._api, self._kind, self._is_active, self._count = api, kind, is_active, count
        self.failures = 0  # In this step.
        self._logged: int | None = 0

    @property
    def may_go_on(self) -> bool:
        return self.failures < _FAILURES_IN_A_STEP and self._is_active()

    def begin_step(self) -> None:
        if not self.failures:
            self._logged = 0
        self.failures = 0

    def patch(self, path: str, body: Mapping[str, Any]) -> bytes | None:
        """The object as it now is, or None if the write must be tried again."""
        try:
            answer = self._api.merge_patch(path, body)
        except ApiError as error:
            self.failures += 1
            self._count("overtaken" if error.status in _OVERTAKEN else "failed")
            if error.status not in (*_OVERTAKEN, self._logged):
                self._logged = error.status
                cause = excerpt(str(error))
                log.warning(
                    "cannot write the %s of %s, and will retry: %s", self._kind, path, cause
                )
            return None
        self._count("done")
        return answer


def writes_of(api: Api, is_active: Callable[[], bool], metrics: Metrics) -> tuple[Writes, Writes]:
    """For labels, and for statuses."""
    counter = metrics.counter("telemetry_writes", "Patches, by how they went", "kind", "result")

    def of(kind: str) -> Writes:
        series = {each: counter.labels(kind, each) for each in ("done", "overtaken", "failed")}
        return Writes(api, kind, is_active, lambda result: series[result].inc())

    return of("labels"), of("status")
