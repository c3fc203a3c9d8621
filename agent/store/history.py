"""Keeps the history of online use over restarts."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from agent.config.sections import RESOURCES
from agent.policy.offer import peak
from agent.policy.offer.peak import PeakState
from agent.store import statefile
from kube.quantity import INT64_MAX

log = logging.getLogger(__name__)

FILE_NAME = "history.json"
_VERSION = 1
_OUT_OF_DATE_S = peak.BUCKETS * peak.BUCKET_S


class _Content(statefile.Versioned):
    saved_at: float  # Unix time.
    peaks: dict[str, list[Annotated[int, Meta(ge=0, le=INT64_MAX)]]]


class HistoryFile:
    """Without a directory, nothing is kept."""

    def __init__(self, directory: Path | None) -> None:
        self._path = directory / FILE_NAME if directory else None
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="history")
        self._saved: Mapping[str, tuple[int, ...]] = {}
        self._is_failing = False

    def load(self) -> PeakState:
        content = statefile.load(self._path, _Content, _VERSION) if self._path else None
        if content is None:
            return PeakState()
        if (age_s := time.time() - content.saved_at) > _OUT_OF_DATE_S:
            log.info("the history of online use is over a day old, and starts afresh")
            return PeakState()
        state = peak.restored({r: content.peaks.get(r, ()) for r in RESOURCES}, age_s)
        self._saved = {resource: each.peaks for resource, each in state.histories.items()}
        return state

    def keep(self, state: PeakState) -> None:
        """Saves in the background when a bucket has ended."""
        peaks = {resource: each.peaks for resource, each in state.histories.items() if each.peaks}
        if any(each is not self._saved.get(resource) for resource, each in peaks.items()):
            self._saved = peaks
            self._saver.submit(self._save, peaks)

    def close(self, state: PeakState) -> None:
        """The open bucket joins the last, so that a restart forgets no spike and adds no time."""
        peaks = {
            resource: (*each.peaks[:-1], max(each.peaks[-1], each.open_peak))
            for resource, each in state.histories.items()
            if each.peaks and each.open_since is not None
        }
        if peaks:
            self._saver.submit(self._save, peaks)
        self._saver.shutdown()

    def _save(self, peaks: Mapping[str, tuple[int, ...]]) -> None:
        if self._path is None:
            return
        content = _Content(_VERSION, time.time(), {r: list(each) for r, each in peaks.items()})
        try:
            statefile.save(self._path, content, durable=True)
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot keep the history in %s: %s", self._path, error.strerror)
            self._is_failing = True
        else:
            self._is_failing = False
