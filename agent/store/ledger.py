"""What the agent changed on this machine and what stood there before, so that it can be undone."""

import threading
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec import field
from msgspec.structs import replace

from agent.model.entry import PodEntries
from agent.store import migrations, statefile
from cgroups.knobs import Knob
from cgroups.model import ProcessId

FILE_NAME = "ledger.json"
_VERSION = 2


class _Content(statefile.Versioned):
    boot_id: str
    pods: dict[str, PodEntries] = field(default_factory=dict)  # By the UID in the cgroup's name.
    network: frozenset[str] = frozenset()
    stopped: dict[str, frozenset[ProcessId]] = field(default_factory=dict)  # By pod UID.
    yielding: frozenset[str] = frozenset()  # The UIDs in the names of the pods' cgroups.
    scheduler_features: frozenset[str] = frozenset()  # Each was its opposite before.


def _as_saved(entries: PodEntries) -> PodEntries:
    """A throttle changes too often to save each value. It is known for ours by being lower."""
    return {
        path: {
            knob: replace(each, written=()) if each.is_volatile and knob is Knob.QUOTA else each
            for knob, each in knobs.items()
        }
        for path, knobs in entries.items()
    }


def read_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Ledger:
    """Thread-safe. Without a directory it is kept in memory only."""

    def __init__(self, directory: Path | None, boot_id: str) -> None:
        self._path = path = directory / FILE_NAME if directory else None
        self._lock = threading.Lock()
        self._content, self._unsaved = _Content(_VERSION, boot_id), False
        self._is_migrated = path is not None and statefile.version_of(path) in (None, 1)
        if path and self._is_migrated:
            self._content = replace(self._content, **migrations.ledger_of_version_1(path, boot_id))
        elif path and (found := statefile.load(path, _Content, _VERSION)):
            self._content = found if found.boot_id == boot_id else self._content

    @property
    def boot_id(self) -> str:
        return self._content.boot_id

    @property
    def is_empty(self) -> bool:
        return self._content == _Content(_VERSION, self._content.boot_id)

    def pods(self) -> Mapping[str, PodEntries]:
        """Never changed in place, so it is the same object for as long as it is true."""
        return self._content.pods

    def pod_entries(self, uid: str) -> PodEntries:
        return self._content.pods.get(uid, {})

    def update_pods(self, changes: Mapping[str, PodEntries]) -> None:
        """Empty entries forget a pod. On OSError the change is kept, and saved by a later call."""
        with self._lock:
            if news := {u: each for u, each in changes.items() if each != self.pod_entries(u)}:
                self._unsaved |= any(
                    _as_saved(each) != _as_saved(self.pod_entries(u)) for u, each in news.items()
                )
                pods = {uid: each for uid, each in (self._content.pods | news).items() if each}
                self._content = replace(self._content, pods=pods)
            if self._unsaved:
                self._save(self._content)

    def forget_pods_except(self, uids: Collection[str]) -> None:
        """Forgets the cgroups that have gone. The next change saves this too."""
        with self._lock:
            pods = {uid: entries for uid, entries in self._content.pods.items() if uid in uids}
            if len(pods) < len(self._content.pods):
                self._content, self._unsaved = replace(self._content, pods=pods), True

    def stopped(self) -> Mapping[str, frozenset[ProcessId]]:
        return self._content.stopped

    def set_stopped(self, uid: str, processes: frozenset[ProcessId]) -> None:
        with self._lock:
            stopped = self._content.stopped | {uid: processes}
            self._change_if_saved(stopped={key: each for key, each in stopped.items() if each})

    def yielding(self) -> frozenset[str]:
        return self._content.yielding

    def set_yielding(self, uids: frozenset[str]) -> None:
        with self._lock:
            self._change_anyway(yielding=uids)

    def scheduler_features(self) -> frozenset[str]:
        return self._content.scheduler_features

    def set_scheduler_features(self, features: frozenset[str]) -> None:
        with self._lock:
            self._change_if_saved(scheduler_features=features)

    def network_items(self) -> frozenset[str]:
        return self._content.network

    def remember_network(self, item: str) -> None:
        with self._lock:
            self._change_if_saved(network=self._content.network | {item})

    def forget_network(self, item: str) -> None:
        with self._lock:
            self._change_anyway(network=self._content.network - {item})

    def _change_if_saved(self, **fields: Any) -> None:
        """On OSError nothing has changed, so that the caller does not act on it."""
        if (content := replace(self._content, **fields)) != self._content:
            self._save(content)
            self._content = content

    def _change_anyway(self, **fields: Any) -> None:
        """On OSError the change is kept, and saved with the next."""
        if (content := replace(self._content, **fields)) != self._content:
            self._content, self._unsaved = content, True
            self._save(content)

    def _save(self, content: _Content) -> None:
        if self._path:
            pods = {uid: _as_saved(entries) for uid, entries in content.pods.items()}
            # The page cache outlives this process, and a reboot voids the ledger anyway.
            statefile.save(self._path, replace(content, pods=pods), durable=False)
            if self._is_migrated:
                migrations.remove_ledger_of_version_1(self._path)
        self._unsaved = self._is_migrated = False
