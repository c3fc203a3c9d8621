"""Reads what earlier releases stored, in the form that this one uses."""

import time
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from agent.model.entry import Entry, PodEntries
from agent.model.names import MEMORY
from agent.policy.history import day, week
from agent.store import statefile
from cgroups.knobs import DISK_CAPS, Knob
from cgroups.model import Group, PodGroups, ProcessId
from kube.quantity import INT64_MAX

_PROCESSES_FILE_NAME = "processes.json"
_BUCKETS_AN_HOUR = week.HOUR_S // day.BUCKET_S


class _LedgerVersion1(statefile.Versioned):
    boot_id: str
    pods: dict[str, PodEntries] = {}  # noqa: RUF012
    later_pods: dict[str, PodEntries] = {}  # noqa: RUF012
    network: frozenset[str] = frozenset()


class _ProcessesVersion1(statefile.Versioned):
    boot_id: str
    stopped: dict[str, frozenset[ProcessId]]
    yielding: frozenset[str] = frozenset()


class _WeekVersion1(statefile.Versioned):
    saved_at: float
    memory_peaks: list[Annotated[int, Meta(ge=0, le=INT64_MAX)]]


def ledger_of_version_1(path: Path, boot_id: str) -> dict[str, Any]:
    """The fields of today's ledger. Version 1 had two tables of pods, and processes in a file."""
    fields: dict[str, Any] = {}
    ledger = statefile.load(path, _LedgerVersion1, 1)
    if ledger and ledger.boot_id == boot_id:
        for uid, entries in ledger.later_pods.items():
            for group, knobs in entries.items():
                ledger.pods.setdefault(uid, {}).setdefault(group, {}).update(knobs)
        fields |= {"pods": ledger.pods, "network": ledger.network}
    processes = statefile.load(path.with_name(_PROCESSES_FILE_NAME), _ProcessesVersion1, 1)
    if processes and processes.boot_id == boot_id:
        fields |= {"stopped": processes.stopped, "yielding": processes.yielding}
    return fields


def remove_ledger_of_version_1(path: Path) -> None:
    """Call it once today's ledger has been saved at `path`."""
    path.with_name(_PROCESSES_FILE_NAME).unlink(missing_ok=True)


def entries_of(group: Group, pod: PodGroups, recorded: PodEntries) -> dict[Knob, Entry]:
    """What the ledger has for a group. Two early forms can be placed only beside the live pod."""
    entries = dict(recorded.get(group.path, {}))
    if group.disk:  # A cap was one entry for all disks.
        common = recorded.get(group.cgroup, {})
        return {knob: common[knob] for knob in DISK_CAPS & common.keys()} | entries
    if any(each.disk for each in pod.groups):
        entries = {knob: entry for knob, entry in entries.items() if knob not in DISK_CAPS}
    if waits := recorded.get("", {}).get(Knob.OOM_WAIT):  # New containers inherited it.
        entries.setdefault(Knob.OOM_WAIT, waits)
    return entries


def week_of_version_1(path: Path) -> week.Week | None:
    """It does not say how long a peak lasted, so each is taken to have lasted."""
    if (found := statefile.load(path, _WeekVersion1, 1)) is None:
        return None
    return week.restored(found.memory_peaks, found.memory_peaks, time.time() - found.saved_at)


def week_from(last_day: day.Day) -> week.Week:
    """The week of a node on which only a day of history was kept."""
    peaks = memory.peaks if (memory := last_day.histories.get(MEMORY)) else ()
    ends = range(len(peaks), 0, -_BUCKETS_AN_HOUR)
    hours = [max(peaks[max(0, end - _BUCKETS_AN_HOUR) : end]) for end in ends][::-1]
    return week.restored(hours, hours)
