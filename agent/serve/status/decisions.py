"""Remembers the latest decisions, for the report."""

from collections import deque

from agent.model.statement import Importance, Statement
from agent.serve.status import model
from kube import logs
from kube.text import printable

_KEPT_OF_EACH_KIND = 100
_LONGEST_TEXT = 1000
_ROUTINE = (Importance.QUIET, Importance.ROUTINE)
_LEVELS = {Importance.WARNING: "warning", Importance.ERROR: "error"}


class Decisions:
    def __init__(self) -> None:
        # Routine ones have a ring of their own, so that they can't push an eviction out.
        self._rings = [deque[Statement](maxlen=_KEPT_OF_EACH_KIND) for _ in range(2)]

    def keep(self, statement: Statement) -> None:
        if statement.is_shown and not statement.is_standing_warning:
            self._rings[statement.importance in _ROUTINE].append(statement)

    def latest(self) -> tuple[model.Decision, ...]:
        kept = [each for ring in self._rings for each in ring.copy()]
        return tuple(
            model.Decision(
                logs.timestamp(each.time),
                _LEVELS.get(each.importance, "info"),
                _bounded(each.heading),
                _bounded(str(each.why)) or None,
                routine=each.importance in _ROUTINE,
            )
            for each in sorted(kept, key=lambda each: each.time)
        )


def _bounded(text: str) -> str:
    return printable(text[:_LONGEST_TEXT]) + ("..." if len(text) > _LONGEST_TEXT else "")
