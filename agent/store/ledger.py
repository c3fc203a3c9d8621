"""What the agent changed on this machine and what stood there before, so that it can be undone."""

import threading
from collections.abc import Collection, Mapping
from itertools import dropwhile
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from agent.model.entry import Entry, PodEntries
from agent.store import statefile
from cgroups.knobs import Knob
from cgroups.model import ProcessId

FILE_NAME = "ledger.json"
# A file of its own, since the first release drops what it does not know from the one above.
_PROCESSES_FILE_NAME = "processes.json"
_SCHEDULER_FILE_NAME = "scheduler.json"
_VERSION = 1
_KNOBS = frozenset(Knob)
# The first release sets a ledger aside if `pods` has one of these, so they are in `later_pods`.
_LATER_KNOBS = frozenset(dropwhile(lambda knob: knob is not Knob.CPUS, Knob))


class _Content(statefile.Versioned):
    boot_id: str
    # By the cgroup's UID, its group and the knob. A later release may have knobs of its own.
    pods: dict[str, dict[str, dict[str, Any]]] = msgspec.field(default_factory=dict)
    later_pods: dict[str, dict[str, dict[str, Any]]] = msgspec.field(default_factory=dict)
    network: set[str] = msgspec.field(default_factory=set)

    def __post_init__(self) -> None:
        for uid, entries in self.later_pods.items():
            for group, knobs in entries.items():
                self.pods.setdefault(uid, {}).setdefault(group, {}).update(knobs)
        for knobs in (knobs for entries in self.pods.values() for knobs in entries.values()):
            for name in _KNOBS.intersection(knobs):
                knobs[name] = msgspec.convert(knobs[name], Entry)


class _Processes(statefile.Versioned):
    boot_id: str
    stopped: dict[str, frozenset[ProcessId]]  # By pod UID.
    yielding: frozenset[str] = frozenset()  # The UIDs in the names of the pods' cgroups.


class _Scheduler(statefile.Versioned):
    boot_id: str
    features: frozenset[str]  # Each was its opposite before.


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
        self._path = directory / FILE_NAME if directory else None
        self._lock = threading.Lock()
        self._unsaved = False
        self._boot_id = boot_id
        self._pods: dict[str, PodEntries] = {}
        self._network: set[str] = set()
        self._stopped: dict[str, frozenset[ProcessId]] = {}
        self._yielding: frozenset[str] = frozenset()
        self._features: frozenset[str] = frozenset()
        # What only a later release can read stays in the file, for when that one is back.
        self._unknown_knobs: dict[tuple[str, str, str], Any] = {}
        self._unknown_fields: dict[str, Any] = {}
        self._later_names: set[str] = set(_LATER_KNOBS)
        if self._path:
            self._load(self._path)

    @property
    def is_empty(self) -> bool:
        return not (
            self._pods or self._network or self._stopped or self._yielding or self._features
        )

    def pods(self) -> Mapping[str, PodEntries]:
        """Never changed in place, so it is the same object for as long as it is true."""
        return self._pods

    def pod_entries(self, uid: str) -> PodEntries:
        return self._pods.get(uid, {})

    def update_pods(self, changes: Mapping[str, PodEntries]) -> None:
        """Empty entries forget a pod. On OSError the change is kept, and saved by a later call."""
        with self._lock:
            for uid, entries in changes.items():
                if entries != (earlier := self.pod_entries(uid)):
                    self._unsaved |= _as_saved(entries) != _as_saved(earlier)
                    self._pods = {u: e for u, e in (self._pods | {uid: entries}).items() if e}
            self._save()

    def forget_pods_except(self, uids: Collection[str]) -> None:
        """For cgroups that have gone. The next change saves this too."""
        with self._lock:
            pods = {uid: entries for uid, entries in self._pods.items() if uid in uids}
            unknown = {key: each for key, each in self._unknown_knobs.items() if key[0] in uids}
            self._unsaved |= len(pods) + len(unknown) < len(self._pods) + len(self._unknown_knobs)
            if self._unsaved:
                self._pods, self._unknown_knobs = pods, unknown

    def stopped(self) -> Mapping[str, frozenset[ProcessId]]:
        return self._stopped

    def set_stopped(self, uid: str, processes: frozenset[ProcessId]) -> None:
        """On OSError nothing has changed."""
        stopped = {key: each for key, each in (self._stopped | {uid: processes}).items() if each}
        with self._lock:
            if stopped != self._stopped:
                self._save_processes(stopped)
            self._stopped = stopped

    def yielding(self) -> frozenset[str]:
        return self._yielding

    def set_yielding(self, uids: frozenset[str]) -> None:
        """On OSError the change is kept, and saved with the next."""
        with self._lock:
            if uids != self._yielding:
                self._yielding = uids
                self._save_processes(self._stopped)

    def scheduler_features(self) -> frozenset[str]:
        return self._features

    def set_scheduler_features(self, features: frozenset[str]) -> None:
        """On OSError nothing has changed."""
        if self._path and features != self._features:
            content = _Scheduler(_VERSION, self._boot_id, features)
            statefile.save(self._path.with_name(_SCHEDULER_FILE_NAME), content, durable=False)
        self._features = features

    def network_items(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._network)

    def remember_network(self, item: str) -> None:
        """On OSError the item is not remembered, so that the caller does not act on it."""
        with self._lock:
            if item in self._network:
                return
            self._unsaved = True
            self._network.add(item)
            try:
                self._save()
            except OSError:
                self._network.discard(item)
                raise

    def forget_network(self, item: str) -> None:
        with self._lock:
            self._unsaved |= item in self._network
            self._network.discard(item)
            self._save()

    def _load(self, path: Path) -> None:
        processes = statefile.load(path.with_name(_PROCESSES_FILE_NAME), _Processes, _VERSION)
        if processes and processes.boot_id == self._boot_id:
            self._stopped, self._yielding = processes.stopped, processes.yielding
        tuned = statefile.load(path.with_name(_SCHEDULER_FILE_NAME), _Scheduler, _VERSION)
        if tuned and tuned.boot_id == self._boot_id:
            self._features = tuned.features
        content = statefile.load(path, _Content, _VERSION)
        if content is None or content.boot_id != self._boot_id:
            return
        self._network = content.network
        self._unknown_fields = msgspec.json.decode(path.read_bytes())
        self._unknown_fields.pop("later_pods", None)
        self._later_names.update(
            *(k for each in content.later_pods.values() for k in each.values())
        )
        for uid, entries in content.pods.items():
            for group, knobs in entries.items():
                for name, entry in knobs.items():
                    if name in _KNOBS:
                        self._pods.setdefault(uid, {}).setdefault(group, {})[Knob(name)] = entry
                    else:
                        self._unknown_knobs[uid, group, name] = entry

    def _save_processes(self, stopped: dict[str, frozenset[ProcessId]]) -> None:
        if self._path:
            content = _Processes(_VERSION, self._boot_id, stopped, self._yielding)
            statefile.save(self._path.with_name(_PROCESSES_FILE_NAME), content, durable=False)

    def _save(self) -> None:
        if self._unsaved and self._path:
            ours = {
                (uid, group, knob.value): entry
                for uid, entries in self._pods.items()
                for group, knobs in _as_saved(entries).items()
                for knob, entry in knobs.items()
            }
            known: dict[str, Any] = {"boot_id": self._boot_id, "pods": {}, "network": self._network}
            for (uid, group, name), entry in (self._unknown_knobs | ours).items():
                pods = known.setdefault("later_pods" if name in self._later_names else "pods", {})
                pods.setdefault(uid, {}).setdefault(group, {})[name] = entry
            content = self._unknown_fields | known | {"version": _VERSION}
            # The page cache outlives this process, and a reboot voids the ledger anyway.
            statefile.save(self._path, content, durable=False)
        self._unsaved = False
