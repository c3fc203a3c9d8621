"""Keeps the history of online use over restarts."""

import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from agent.config.sections import RESOURCES
from agent.policy.history import day, week
from agent.policy.offer import OfferState
from agent.store import migrations, statefile
from kube.quantity import INT64_MAX

log = logging.getLogger(__name__)

FILE_NAME = "history.json"
_WEEK_FILE_NAME = "week.json"
_VERSION, _WEEK_VERSION = 1, 2
_OUT_OF_DATE_S = day.BUCKETS * day.BUCKET_S
_Amount = Annotated[int, Meta(ge=0, le=INT64_MAX)]


class _Content(statefile.Versioned):
    saved_at: float  # Unix time.
    peaks: dict[str, list[_Amount]]


class _Week(statefile.Versioned):
    saved_at: float  # When the last hour ended, in Unix time.
    memory_peaks: list[_Amount]  # Of each hour, oldest first.
    lasting_peaks: list[_Amount]


class HistoryFile:
    """Without a directory, nothing is kept."""

    def __init__(self, directory: Path | None) -> None:
        self._path = directory / FILE_NAME if directory else None
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="history")
        self._saved: Mapping[str, tuple[int, ...]] = {}
        self._saved_hours: tuple[int, ...] = ()
        self._is_failing = False

    def load(self) -> OfferState:
        if self._path is None:
            return OfferState()
        last_day = day.Day()
        if content := statefile.load(self._path, _Content, _VERSION):
            if (age_s := time.time() - content.saved_at) > _OUT_OF_DATE_S:
                log.info("the history of online use is over a day old, and starts afresh")
            else:
                last_day = day.restored({r: content.peaks.get(r, ()) for r in RESOURCES}, age_s)
        if statefile.version_of(path := self._path.with_name(_WEEK_FILE_NAME)) == 1:
            last_week = migrations.week_of_version_1(path) or migrations.week_from(last_day)
        elif hours := statefile.load(path, _Week, _WEEK_VERSION):
            missed_s = time.time() - hours.saved_at
            last_week = week.restored(hours.memory_peaks, hours.lasting_peaks, missed_s)
        else:
            last_week = migrations.week_from(last_day)
        self._saved = {resource: each.peaks for resource, each in last_day.histories.items()}
        self._saved_hours = last_week.hours
        return OfferState(last_day, last_week)

    def keep(self, state: OfferState) -> None:
        """Saves in the background when a bucket or an hour has ended."""
        peaks = {r: each.peaks for r, each in state.day.histories.items() if each.peaks}
        if any(each is not self._saved.get(resource) for resource, each in peaks.items()):
            self._saved = peaks
            self._save_day(peaks)
        if state.week.hours is not self._saved_hours:
            self._saved_hours = state.week.hours
            self._save_week(state.week)

    def close(self, state: OfferState) -> None:
        """The open bucket joins the last, so that a restart forgets no spike and adds no time."""
        peaks = {
            resource: (*each.peaks[:-1], max(each.peaks[-1], each.open_peak))
            for resource, each in state.day.histories.items()
            if each.peaks and each.open_since is not None
        }
        if peaks:
            self._save_day(peaks)
        if (past := state.week).hours and past.open_since is not None:
            hours = *past.hours[:-1], max(past.hours[-1], past.open_peak)
            lasting = *past.lasting[:-1], max((*past.lasting[-1:], past.open_lasting))
            self._save_week(replace(past, hours=hours, lasting=lasting))
        self._saver.shutdown()

    def _save_day(self, peaks: Mapping[str, tuple[int, ...]]) -> None:
        content = _Content(_VERSION, time.time(), {r: list(each) for r, each in peaks.items()})
        self._saver.submit(self._save, FILE_NAME, content)

    def _save_week(self, past: week.Week) -> None:
        ended_at = time.time() - (past.sampled_at - (past.open_since or 0))
        content = _Week(_WEEK_VERSION, ended_at, list(past.hours), list(past.lasting))
        self._saver.submit(self._save, _WEEK_FILE_NAME, content)

    def _save(self, name: str, content: statefile.Versioned) -> None:
        if self._path is None:
            return
        try:
            statefile.save(self._path.with_name(name), content, durable=True)
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot keep the history in %s: %s", self._path, error.strerror)
            self._is_failing = True
        else:
            self._is_failing = False
