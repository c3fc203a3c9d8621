"""Remembers the latest decisions, as they are logged."""

import logging
import re
from collections import deque

from agent.serve.status.model import Decision
from kube import logs

_KEPT_OF_EACH_KIND = 100
_LONGEST_MESSAGE = 1000
# These come with every pod and every change in use, and must not push an eviction out.
_ROUTINE = re.compile(r"(dry run: )?(pod \S+, |node \S+ status: |BE pods may use )")
_SOURCES = (
    "agent.apply.audit",
    "agent.apply.evictor",
    "agent.apply.throttle_log",
    "agent.daemon.tick",
    "agent.observe.configuration",
)


class Decisions(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._rings = {
            routine: deque[tuple[float, str, str]](maxlen=_KEPT_OF_EACH_KIND)
            for routine in (False, True)
        }

    def listen(self) -> None:
        for source in _SOURCES:
            logging.getLogger(source).addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        # Not the record itself, whose arguments may be of any size.
        message = record.getMessage()
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[:_LONGEST_MESSAGE]}..."
        self._rings[bool(_ROUTINE.match(message))].append(
            (record.created, record.levelname, message)
        )

    def latest(self) -> tuple[Decision, ...]:
        decisions = []
        kept = [(*each, routine) for routine, ring in self._rings.items() for each in ring.copy()]
        for at, level, message, routine in sorted(kept, key=lambda each: each[0]):
            what, _, why = logs.printable(message).partition(", because ")
            decisions.append(
                Decision(logs.timestamp(at), level.lower(), what, why or None, routine)
            )
        return tuple(decisions)
