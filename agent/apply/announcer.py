"""Tells of each standing condition once, in the log and as an event."""

import logging
from collections.abc import Iterable

from agent.model.plan import Notice
from kube.events import EventRecorder

log = logging.getLogger(__name__)

# A condition that comes and goes with each batch pod is not news every time.
_QUIET_S = 600
_MAX_REMEMBERED = 2000


class Announcer:
    def __init__(self, events: EventRecorder | None) -> None:
        self._events = events
        self._last_seen: dict[Notice, float] = {}

    def announce(self, notices: Iterable[Notice], now: float) -> None:
        standing = dict.fromkeys(notices, now)
        for notice in standing:
            if notice not in self._last_seen:
                log.warning("%s: %s", notice.subject, notice.message)
                if self._events:
                    self._events.record(notice.subject, notice.reason, notice.message, warning=True)
        recent = [
            (notice, seen_at)
            for notice, seen_at in self._last_seen.items()
            if now - seen_at < _QUIET_S and notice not in standing
        ]
        self._last_seen = dict(recent[-_MAX_REMEMBERED:]) | standing
