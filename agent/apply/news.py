"""Picks what is news out of statements that come back on every tick."""

import math
from collections.abc import Container, Hashable, Iterator
from typing import NamedTuple

from agent.model.statement import Statement
from agent.model.story import Kind

# A warning that comes and goes with each batch pod is not news every time.
_WARNING_QUIET_S = 600
# A CPU cap moves with every reading. A clamp has only a few steps, and each of them matters.
_CAP_QUIET_S = 60
_MOST_REMEMBERED = 4096


class _Told(NamedTuple):
    statement: Statement
    at: float


class News:
    def __init__(self) -> None:
        self._told: dict[Hashable, _Told] = {}
        self._ended_at: dict[Hashable, float] = {}  # Of warnings.
        self._settled: tuple[Statement, ...] = ()  # The last ones, if none is waiting to be told.

    def is_news(self, statement: Statement, now: float) -> bool:
        """If so, the statement counts as told."""
        topic = _topic(statement)
        if told := self._told.get(topic):
            is_cap = statement.ending and statement.kind is not Kind.CLAMPED
            if told.statement.heading == statement.heading:
                return False
            if is_cap and now - told.at < _CAP_QUIET_S:
                self._settled = ()
                return False
        elif len(self._told) >= _MOST_REMEMBERED:
            del self._told[next(iter(self._told))]
        self._told[topic] = _Told(statement, now)
        return now - self._ended_at.pop(topic, -math.inf) >= _WARNING_QUIET_S

    def follow(
        self, statements: tuple[Statement, ...], now: float, live_uids: Container[str]
    ) -> Iterator[Statement]:
        """Yields the news in all that is true now, and the endings of what no longer is."""
        if statements and statements == self._settled:
            return
        self._settled = statements
        yield from (each for each in statements if self.is_news(each, now))
        for topic in self._told.keys() - map(_topic, statements):
            ended = self._told.pop(topic).statement
            if ended.event:
                recent = list(self._ended_at.items())[1 - _MOST_REMEMBERED :]
                self._ended_at = {t: at for t, at in recent if now - at < _WARNING_QUIET_S}
                self._ended_at[topic] = now
            if ended.ending and (ended.subject is None or ended.subject.uid in live_uids):
                kind = ended.kind and Kind.RELEASED
                yield Statement(ended.subject, ended.ending, "", ended.importance, kind=kind)


def _topic(statement: Statement) -> Hashable:
    """What the statement is about. A later one on the same topic replaces it."""
    if statement.target or statement.ending:
        return statement.subject, statement.part, statement.ending
    return statement.subject, statement.event, statement.message
