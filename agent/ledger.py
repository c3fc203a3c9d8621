"""What the agent changed on this machine and what stood there before, so that it can be undone."""

import threading
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from agent import statefile
from cgroups.model import Knob, is_tighter

FILE_NAME = "ledger.json"
_VERSION = 1


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    before: int
    # The value being written and, until that is seen to hold, the one it replaces. Any other
    # value in the file was put there by someone else.
    written: tuple[int, ...]
    # The values change too often to save each, so on disk `written` is empty.
    is_volatile: bool = False

    def is_ours(self, value: int) -> bool:
        return value in self.written if self.written else is_tighter(value, self.before)


# By the group's path within its pod, and the knob.
PodEntries = dict[str, dict[Knob, Entry]]


class _Content(statefile.Versioned):
    boot_id: str
    pods: dict[str, PodEntries] = msgspec.field(default_factory=dict)  # By the cgroup's UID.
    network: set[str] = msgspec.field(default_factory=set)


def _as_saved(entries: PodEntries) -> PodEntries:
    return {
        path: {knob: replace(e, written=()) if e.is_volatile else e for knob, e in knobs.items()}
        for path, knobs in entries.items()
    }


def read_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Ledger:
    """Thread-safe. Without a directory it is kept in memory only."""

    def __init__(self, directory: Path | None, boot_id: str) -> None:
        self._path = directory / FILE_NAME if directory else None
        self._lock = threading.Lock()
        self._unsaved = False
        found = statefile.load(self._path, _Content, _VERSION) if self._path else None
        self._content = found if found and found.boot_id == boot_id else _Content(_VERSION, boot_id)

    @property
    def is_empty(self) -> bool:
        return not (self._content.pods or self._content.network)

    def pods(self) -> dict[str, PodEntries]:
        return dict(self._content.pods)

    def pod_entries(self, uid: str) -> PodEntries:
        return self._content.pods.get(uid, {})

    def update_pods(self, changes: Mapping[str, PodEntries]) -> None:
        """Empty entries forget a pod. On OSError the change is kept, and saved by a later call."""
        with self._lock:
            for uid, entries in changes.items():
                if entries != (earlier := self.pod_entries(uid)):
                    self._unsaved |= _as_saved(entries) != _as_saved(earlier)
                    if entries:
                        self._content.pods[uid] = entries
                    else:
                        del self._content.pods[uid]
            self._save()

    def network_items(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._content.network)

    def remember_network(self, item: str) -> None:
        """On OSError the item is not remembered, so that the caller does not act on it."""
        with self._lock:
            if item in self._content.network:
                return
            self._unsaved = True
            self._content.network.add(item)
            try:
                self._save()
            except OSError:
                self._content.network.discard(item)
                raise

    def forget_network(self, item: str) -> None:
        with self._lock:
            self._unsaved |= item in self._content.network
            self._content.network.discard(item)
            self._save()

    def _save(self) -> None:
        # The page cache outlives this process, and a reboot voids the ledger anyway.
        if self._unsaved and self._path:
            pods = {uid: _as_saved(entries) for uid, entries in self._content.pods.items()}
            statefile.save(self._path, replace(self._content, pods=pods), durable=False)
        self._unsaved = False
