"""Asks the source in a thread of its own, so that no request waits on a provider."""

import logging
import threading
import time
from collections.abc import Callable, Mapping

from extender.nodes import NodeFacts
from extender.sources.model import Round, Source, SourceError

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 1
_NO_NODES_WAIT_S = 0.1


class Poller:
    def __init__(
        self,
        source: Source,
        interval_s: float,
        nodes: Callable[[], Mapping[str, NodeFacts]],
        deliver: Callable[[Round], None],
    ) -> None:
        self._source = source
        self._interval_s = interval_s
        self._nodes = nodes
        self._deliver = deliver
        self._retry_s: float = _FIRST_RETRY_S
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, name="metrics", daemon=True)
        self.failure: str | None = None  # Why the last round gave nothing.
        self.problems: tuple[str, ...] = ()  # Of the last round that was delivered.
        self.rounds = 0  # That were delivered.

    def stop(self) -> None:
        self._stopping.set()

    def poll(self) -> float:
        """Runs one round, and returns the time from its start to the next one's."""
        try:
            # The watch that fills the mapping goes on meanwhile.
            if not (nodes := dict(self._nodes())):
                return _NO_NODES_WAIT_S
            found = self._source.fetch(nodes)
            self._deliver(found)
        except Exception as error:
            self._note_failure(error)
            wait_s = min(self._retry_s, self._interval_s)
            self._retry_s = wait_s * 2
            return wait_s
        self._note_success(found)
        self._retry_s = _FIRST_RETRY_S
        return self._interval_s

    def _run(self) -> None:
        while not self._stopping.is_set():
            started_at = time.monotonic()
            wait_s = self.poll()
            # A source that is slower than the interval still gets a rest.
            self._stopping.wait(max(wait_s / 10, started_at + wait_s - time.monotonic()))

    def _note_failure(self, error: Exception) -> None:
        is_foreseen = isinstance(error, SourceError)
        failure = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
        if failure != self.failure:
            name = self._source.name
            log.warning("no metrics from %s: %s", name, failure, exc_info=not is_foreseen)
        self.failure = failure

    def _note_success(self, found: Round) -> None:
        name = self._source.name
        if self.failure or not self.rounds:
            again = " again" if self.rounds else ""
            log.info("%s gives metrics%s, for %d nodes", name, again, len(found.readings))
        for problem in found.problems:
            if problem not in self.problems:
                log.warning("%s: %s", name, problem)
        if self.problems and not found.problems:
            log.info("%s has no problems any more", name)
        self.failure, self.problems = None, found.problems
        self.rounds += 1
