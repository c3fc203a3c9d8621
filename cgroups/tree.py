"""The pods and containers in kubelet's cgroup tree, read again only when they have changed."""

import math
import random
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath

from cgroups import disks
from cgroups import layout as names
from cgroups.files import CgroupFiles
from cgroups.knobs import COMMON_KNOBS, DISK_CAPS, Knob
from cgroups.layout import Layout, subdirectories
from cgroups.model import TIERS_UID, Group, PodGroups, Tiers
from cgroups.watcher import Watcher

# What crun adds beneath a container's own cgroup. Anything else in there was made by
# the container itself, and is its own business.
_RUNTIME_CHILD = "container"
# inotify misses some changes, such as a new process or disk. The range spreads the reading out.
_READ_AGAIN_AFTER_S = (20, 40)
# It sees these knobs, so for them a second reading is only a safety net.
_WATCHED_KNOBS = COMMON_KNOBS | {Knob.CPUS}
_READ_WATCHED_AGAIN_AFTER_S = (60, 1140)
# Readings expire in groups, which leaves the ticks between them with nothing to do.
_EXPIRY_STEP_S = 10

_pod_uid = lru_cache(4096)(names.pod_uid)


@dataclass(frozen=True, slots=True)
class _Reading:
    groups: PodGroups
    key: Hashable
    expires_at: float


class Tree:
    def __init__(self, layout: Layout, watcher: Watcher) -> None:
        self.layout = layout
        self.files = CgroupFiles(layout)
        self._watcher = watcher
        self._readings: dict[str, _Reading] = {}
        self.directories: dict[str, str] = {}
        self._first_expiry_at: float | None = None

    def is_current(self, now: float) -> bool:
        """Whether every reading that is kept still holds."""
        if self._first_expiry_at is None:
            expiries = (reading.expires_at for reading in self._readings.values())
            self._first_expiry_at = min(expiries, default=math.inf)
        return now < self._first_expiry_at and not self._watcher.has_changes

    def read_tiers(self, now: float) -> tuple[Tiers, dict[str, str]]:
        """The cgroups above the pods, and each pod's directory by the UID in its name."""
        layout = self.layout
        if (groups := self._cached(TIERS_UID, None, now)) is None:
            self._watcher.begin(TIERS_UID)
            root = PurePosixPath(layout.kubepods)
            paths = [*map(str, reversed(root.parents[:-1])), layout.kubepods, *layout.tiers]
            for path in paths:
                self._watch(TIERS_UID, path)
            self.directories = {
                uid: f"{tier}/{name}"
                for tier in (layout.kubepods, *layout.tiers)
                for name in self._children(tier)
                if (uid := _pod_uid(name))
            }
            members = ((path, None) for path in paths)
            groups = self._read(TIERS_UID, "", members, COMMON_KNOBS, None, now)
        return Tiers(groups, *layout.tiers), self.directories

    def read_pod(
        self, uid: str, knobs: frozenset[Knob], version: Hashable, now: float
    ) -> PodGroups:
        """A new `version` forces a new reading."""
        directory = self.directories[uid]
        key = (directory, knobs, version)
        if (groups := self._cached(uid, key, now)) is None:
            self._watcher.begin(uid)
            members = self._descendants(uid, directory, Knob.CPUS in knobs)
            groups = self._read(uid, directory, members, knobs, key, now)
        return groups

    def expire(self, uid: str) -> None:
        """For after a write: inotify does not see every file."""
        if reading := self._readings.get(uid):
            self._readings[uid] = replace(reading, expires_at=-math.inf)
            self._first_expiry_at = None

    def forget_pods_except(self, uids: Collection[str]) -> None:
        for uid in self._readings.keys() - {TIERS_UID, *uids}:
            self._watcher.release(uid)
            del self._readings[uid]
            self._first_expiry_at = None

    def _cached(self, uid: str, key: Hashable, now: float) -> PodGroups | None:
        reading = self._readings.get(uid)
        fresh = reading and reading.key == key and now < reading.expires_at
        return reading.groups if reading and fresh and self._watcher.is_unchanged(uid) else None

    def _read(
        self,
        uid: str,
        directory: str,
        members: Iterator[tuple[str, str | None]],
        knobs: frozenset[Knob],
        key: Hashable,
        now: float,
    ) -> PodGroups:
        # Should a read fail, this expired entry makes the next call try again.
        self._readings[uid] = _Reading(PodGroups(uid, directory, ()), key, now)
        self._first_expiry_at = None
        found, caps = [], knobs & DISK_CAPS
        for path, container_id in members:
            values, period_us = self.files.settings(f"{directory}/{path}", knobs - caps)
            if values:
                found.append(Group(path, container_id, period_us, values))
            for disk in disks.device_numbers() if caps and values else ():
                on_disk, _ = self.files.settings(f"{directory}/{path}", caps, disk)
                found.append(Group(f"{path}@{disk}", None, period_us, on_disk))
        self._watcher.end(uid)
        groups = PodGroups(uid, directory, tuple(found))
        is_watched = knobs <= _WATCHED_KNOBS and uid != TIERS_UID
        life_s = _READ_WATCHED_AGAIN_AFTER_S if is_watched else _READ_AGAIN_AFTER_S
        expires_at = round((now + random.uniform(*life_s)) / _EXPIRY_STEP_S) * _EXPIRY_STEP_S
        self._readings[uid] = _Reading(groups, key, expires_at)
        return groups

    def _descendants(
        self, uid: str, directory: str, with_cpus: bool
    ) -> Iterator[tuple[str, str | None]]:
        self._watch(uid, directory)
        yield "", None
        for name in self._children(directory):
            if container_id := names.container_id(name):
                self._watch(uid, f"{directory}/{name}", with_cpus)
                yield name, container_id
                if _RUNTIME_CHILD in self._children(f"{directory}/{name}"):
                    self._watch(uid, f"{directory}/{name}/{_RUNTIME_CHILD}", with_cpus)
                    yield f"{name}/{_RUNTIME_CHILD}", container_id

    def _watch(self, owner: str, directory: str, with_cpus: bool = False) -> None:
        mounts = self.layout.mounts
        controllers = ("cpu", "memory", "cpuset") if with_cpus else ("cpu", "memory")
        for mount in {mounts[each] for each in controllers if each in mounts}:
            self._watcher.watch(owner, f"{mount}/{directory}")

    def _children(self, directory: str) -> tuple[str, ...]:
        return subdirectories(f"{self.layout.mounts['cpu']}/{directory}")
