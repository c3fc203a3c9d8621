"""Every write passes through here. It holds back those of a dry run, and tells its listeners."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from agent.apply.news import News
from agent.model.snapshot import Snapshot
from agent.model.statement import Importance, Result, Statement

log = logging.getLogger(__name__)

Listener = Callable[[Statement], None]  # Called from any thread.

_LOG_LEVELS = {Importance.WARNING: logging.WARNING, Importance.ERROR: logging.ERROR}


class Audit:
    def __init__(self, listeners: Sequence[Listener], dry_run: bool = False) -> None:
        self._listeners = listeners
        self.dry_run = dry_run
        self._lock = threading.Lock()
        self._rehearsed, self._standing = News(), News()

    def change(self, statement: Statement, write: Callable[[], object]) -> bool:
        """Calls `write` and lets its errors through. Returns False in a dry run."""
        if self.dry_run:
            # Nothing changes in a dry run, so the same write comes back on every tick.
            rehearsed = replace(statement, result=Result.DRY_RUN)
            with self._lock:
                is_news = self._rehearsed.is_news(rehearsed, time.monotonic())
            if is_news:
                self.tell(rehearsed)
            return False
        try:
            write()
        except Exception:
            self.tell(replace(statement, result=Result.FAILED))
            raise
        self.tell(statement)
        return True

    def follow(self, statements: tuple[Statement, ...], snapshot: Snapshot) -> None:
        """Takes all that is true on this tick, and tells what is news."""
        live_uids = snapshot.roster.live_batch_uids
        for each in self._standing.follow(statements, snapshot.now, live_uids):
            is_held_back = self.dry_run and each.importance is Importance.ROUTINE
            self.tell(replace(each, result=Result.DRY_RUN) if is_held_back else each)

    def tell(self, statement: Statement) -> None:
        """A dry run sends no events, and keeps no record."""
        statement = replace(statement, time=time.time())
        if self.dry_run:
            statement = replace(statement, kind=None, is_rehearsed=True)
        for listener in self._listeners:
            listener(statement)


def write_to_log(statement: Statement) -> None:
    level = _LOG_LEVELS.get(statement.importance, logging.INFO)
    level = level if statement.is_shown else logging.DEBUG
    if statement.result in (Result.DONE, Result.DRY_RUN) and log.isEnabledFor(level):
        log.log(level, "%s%s", statement.heading, statement.why and f", because {statement.why}")
