"""Keeps decisions on the node, one JSON line each, so that they outlive pods, events and agents.

Each kind has room of its own, so that no flood of one kind can push an eviction out. New lines are
appended, and the file is written afresh once it is twice as large as what is kept.
"""

import logging
import os
import threading
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from agent.model.causes import Cause
from agent.model.statement import Result, Statement
from agent.model.story import VERSION, Kind, Record
from agent.store import statefile
from kube.text import printable

log = logging.getLogger(__name__)

FILE_NAME = "decisions.jsonl"
MAX_FILE_BYTES = 7 * 2**20
_ROOM_FOR_EVICTIONS_BYTES, _ROOM_FOR_OTHERS_BYTES = 2**20, 2**17
_SLACK_BYTES = 2**16
_LONGEST_TEXT = 600
_KINDS = frozenset(Kind)
# Every agent that starts finds these anew.
_TOLD_ONCE = (Kind.LIMITED, Kind.NOT_CONVERTED)
_decode = msgspec.json.Decoder(Record).decode


class Journal:
    """Safe to share between threads. Without a directory, it lasts as long as the process."""

    def __init__(self, directory: Path | None) -> None:
        self._path = directory / FILE_NAME if directory else None
        self._lock = threading.Lock()
        self._lines: dict[str, deque[bytes]] = defaultdict(deque)  # By kind, oldest first.
        self._sizes = Counter[str]()
        self._unsaved: list[bytes] = []
        self._file_bytes: int | None = None  # None if the file can't be appended to.
        self._is_saving = self._is_failing = False
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="journal")
        if self._path:
            self._load(self._path)
        self._inherited = {(e.kind, e.uid, e.what) for e in self.entries(*_TOLD_ONCE)}

    def keep(self, statement: Statement) -> None:
        if statement.kind is None or statement.result is not Result.DONE:
            return
        entry = _record(statement, statement.kind)
        if (entry.kind, entry.uid, entry.what) in self._inherited:
            return
        line = msgspec.json.encode(entry) + b"\n"
        with self._lock:
            self._add(entry.kind, line)
            if self._file_bytes is not None:
                self._unsaved.append(line)
                self._file_bytes += len(line)
                if self._file_bytes > 2 * self._sizes.total() + _SLACK_BYTES:
                    self._unsaved, self._file_bytes = [], None
            if self._path and not self._is_saving:
                self._is_saving = True
                self._saver.submit(self._save, self._path)

    def entries(self, *kinds: Kind, pod: str | None = None) -> list[Record]:
        """Oldest first. Without `kinds`, of every kind."""
        with self._lock:
            lines = [line for kind in kinds or Kind for line in self._lines[kind]]
        mark = b"" if pod is None else msgspec.json.encode(pod)
        found = (_decode(line) for line in lines if mark in line)
        return sorted((e for e in found if pod in (None, e.pod)), key=lambda each: each.time)

    def about_pods(self, prefix: str) -> list[Record]:
        """The entries whose pod or beneficiary begins with this namespace/name. Oldest first."""
        with self._lock:
            lines = [line for kind in Kind for line in self._lines[kind]]
        mark = msgspec.json.encode(prefix)[:-1]
        found = (_decode(line) for line in lines if mark in line)
        own = (e for e in found if e.pod.startswith(prefix) or e.beneficiary.startswith(prefix))
        return sorted(own, key=lambda each: each.time)

    def pods_since(self, kind: Kind, since: float) -> set[str]:
        """Their UIDs. It decodes only the newest entries."""
        with self._lock:
            lines = self._lines[kind].copy()
        found = set()
        while lines and (entry := _decode(lines.pop())).time >= since:
            found.add(entry.uid)
        return found

    def close(self) -> None:
        with self._lock:
            self._path = None
        self._saver.shutdown()

    def _add(self, kind: str, line: bytes) -> None:
        is_roomy = kind == Kind.EVICTED
        self._lines[kind].append(line)
        self._sizes[kind] += len(line)
        while self._sizes[kind] > (
            _ROOM_FOR_EVICTIONS_BYTES if is_roomy else _ROOM_FOR_OTHERS_BYTES
        ):
            self._sizes[kind] -= len(self._lines[kind].popleft())

    def _load(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - 2 * MAX_FILE_BYTES))
                data = file.read()
        except FileNotFoundError:
            return
        except OSError as error:
            log.warning("cannot read %s (%s); new decisions are not saved", path, error.strerror)
            self._path = None
            return
        damaged = 0
        for line in data.splitlines():
            if kind := _kind_of(line):
                self._add(kind, line + b"\n")
            else:
                damaged += 1
        if damaged:
            log.warning("%s has %d damaged line(s), which are left out", path, damaged)
        elif data.endswith(b"\n"):
            self._file_bytes = size

    def _save(self, path: Path) -> None:
        with self._lock:
            self._is_saving, is_afresh = False, self._file_bytes is None
            every = (line for lines in self._lines.values() for line in lines)
            data, self._unsaved = b"".join(every if is_afresh else self._unsaved), []
            if is_afresh:
                self._file_bytes = len(data)
        try:
            if is_afresh:
                statefile.replace(path, data, durable=True, mode=0o600)
            else:
                with open(os.open(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot keep decisions in %s: %s", path, error.strerror)
            with self._lock:
                self._unsaved, self._file_bytes, self._is_failing = [], None, True
        else:
            self._is_failing = False


def _kind_of(line: bytes) -> str | None:
    """None for a line that is damaged, as by a power cut."""
    try:
        record = _decode(line)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return record.kind if record.version == VERSION and record.kind in _KINDS else None


def _record(statement: Statement, kind: Kind) -> Record:
    subject, why = statement.subject, statement.why
    pod = subject if subject and subject.kind == "Pod" else None
    return Record(
        VERSION,
        round(statement.time, 3),
        kind.value,
        pod.path if pod else "",
        pod.uid if pod else "",
        printable(statement.what)[:_LONGEST_TEXT],
        printable(str(why))[:_LONGEST_TEXT],
        dict(statement.figures),
        why.label if isinstance(why, Cause) else "",
        statement.beneficiary.path if statement.beneficiary else "",
    )
