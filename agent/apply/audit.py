"""Every change passes through here, for the dry run, the audit log and the write metrics."""

import logging
import threading
from collections.abc import Callable
from typing import Literal

from agent.serve.metrics import Metrics

log = logging.getLogger(__name__)

Target = Literal["cgroup", "node", "eviction", "network"]

_REMEMBERED_DRY_RUNS = 4096


class Audit:
    def __init__(
        self, metrics: Metrics, dry_run: bool, on_change: Callable[[str], None] = lambda _: None
    ) -> None:
        self._on_change = on_change
        self.dry_run = dry_run
        self._writes = metrics.writes
        self._lock = threading.Lock()
        self._last_dry_run: dict[str, str] = {}

    def change(
        self,
        target: Target,
        subject: str,
        what: str,
        why: str,
        write: Callable[[], object],
        routine: bool = False,
    ) -> bool:
        """Calls `write` and lets its errors through. Returns False in a dry run.

        A routine change is logged only at debug level; its caller logs a summary.
        """
        if self.dry_run:
            self._log_dry_run(target, subject, "adjust" if routine else what, why)
            return False
        try:
            write()
        except Exception:
            self.count(target, "failed")
            raise
        self.record(target, f"{subject}: {what}", why, routine)
        return True

    def record(self, target: Target, what: str, why: str, routine: bool = False) -> None:
        """For a change that has been made."""
        self.count(target, "done")
        self._on_change(what)
        log.log(logging.DEBUG if routine else logging.INFO, "%s, because %s", what, why)

    def count(self, target: Target, result: str) -> None:
        self._writes.labels(target, result).inc()

    def _log_dry_run(self, target: Target, subject: str, what: str, why: str) -> None:
        # Nothing changes, so the same decision comes back on every tick.
        with self._lock:
            if self._last_dry_run.get(subject) == what:
                return
            if len(self._last_dry_run) >= _REMEMBERED_DRY_RUNS:
                del self._last_dry_run[next(iter(self._last_dry_run))]
            self._last_dry_run[subject] = what
        self.count(target, "dry_run")
        log.info("dry run: %s: %s, because %s", subject, what, why)
