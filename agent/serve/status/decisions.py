"""Remembers the latest decisions, for the report."""

from collections import deque

from agent.model.decision import Decision, Importance
from agent.serve.status import model
from kube import logs
from kube.text import printable

_KEPT_OF_EACH_KIND = 100
_LONGEST_TEXT = 1000
_ROUTINE = (Importance.FREQUENT, Importance.ROUTINE)
_LEVELS = {Importance.WARNING: "warning", Importance.ERROR: "error"}


class Decisions:
    def __init__(self) -> None:
        # Routine ones have a ring of their own, so that they can't push an eviction out.
        self._rings = [deque[Decision](maxlen=_KEPT_OF_EACH_KIND) for _ in range(2)]

    def keep(self, decision: Decision) -> None:
        if decision.is_shown and not decision.is_standing:
            self._rings[decision.action.importance in _ROUTINE].append(decision)

    def latest(self) -> tuple[model.Decision, ...]:
        kept = [each for ring in self._rings for each in ring.copy()]
        return tuple(
            model.Decision(
                logs.timestamp(each.time),
                _LEVELS.get(each.action.importance, "info"),
                _bounded(each.what),
                _bounded(each.reason) or None,
                routine=each.action.importance in _ROUTINE,
            )
            for each in sorted(kept, key=lambda each: each.time)
        )


def _bounded(text: str) -> str:
    return printable(text[:_LONGEST_TEXT]) + ("..." if len(text) > _LONGEST_TEXT else "")
