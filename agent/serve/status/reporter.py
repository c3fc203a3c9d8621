"""Answers /status, in the caller's thread."""

import threading
import time

import msgspec

from agent.daemon.tick import Loop
from agent.serve.status import readings, report
from agent.serve.status.decisions import Decisions


class Reporter:
    def __init__(self, loop: Loop, decisions: Decisions) -> None:
        self._loop = loop
        self._decisions = decisions
        self._lock = threading.Lock()
        self._made_at = 0.0
        self._answer = b""

    def answer(self) -> bytes | None:
        """None before the first tick. Callers that wait together share one report."""
        asked_at, loop = time.monotonic(), self._loop
        with self._lock:
            if self._made_at > asked_at:
                return self._answer
            if (insight := loop.insight) is None:
                return None
            tree, directories = loop.observer.tree, loop.observer.directories
            found = readings.read(tree, directories, insight.snapshot.pods) if tree else {}
            made = report.build(
                loop.insight or insight, found, loop.shaper.status(), self._decisions.latest()
            )
            self._answer, self._made_at = msgspec.json.encode(made), time.monotonic()
            return self._answer
