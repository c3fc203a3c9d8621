"""The writes that give one pod its planned settings, and their ledger entries."""

from agent.model.entry import Entry, PodEntries
from agent.model.plan import PodPlan, Setting
from agent.store import migrations
from cgroups.knobs import Knob, Trait
from cgroups.model import IDLE, UNLIMITED, Group, PodGroups, is_tighter
from cgroups.ordering import Write, in_safe_order

_UNDO = "Pumice no longer manages it"


def reconcile(
    pod: PodGroups, plan: PodPlan, recorded: PodEntries, shared_cpus: int = UNLIMITED
) -> tuple[list[Write], PodEntries]:
    """The entries are to be saved before the writes are made."""
    writes = []
    entries: PodEntries = {}
    for group in pod.groups:
        kept = migrations.entries_of(group, pod, recorded)
        for knob, current in group.values.items():
            entry = kept.pop(knob, None)
            is_first = entry is None
            if entry and not entry.is_ours(current):
                entry = None
            if setting := plan.settings.get((group.path, knob)):
                before = entry.before if entry else _before(group, knob, setting, is_first)
                value = setting.value
                if setting.is_minimum and not is_tighter(before, value):
                    value = before
                if setting.is_maximum and is_tighter(before, value):
                    value = before
                if knob is Knob.CPUS:  # Never one more, and a pod's own cores stay its own.
                    value = value & before or before
                if value != current:
                    writes.append(
                        Write(group, knob, value, str(setting.reason), setting.is_volatile)
                    )
                if (written := {value, current} if entry else {value}) != {before}:
                    kept[knob] = Entry(before, tuple(sorted(written)), setting.is_volatile)
                continue
            if (
                not entry
                and (stray := plan.strays.get((group.path, knob)))
                and stray.value == current
            ):
                entry = Entry(stray.native_value, (current,))
            if entry and current != (restored := _restored(group, knob, entry, shared_cpus)):
                writes.append(Write(group, knob, restored, _UNDO, entry.is_volatile))
                kept[knob] = entry
        if kept:
            entries[group.path] = kept
    return in_safe_order(writes), entries


def _before(group: Group, knob: Knob, setting: Setting, is_first: bool) -> int:
    """What to restore later, for a file that holds no value of ours that the ledger knows of."""
    current = group.values[knob]
    if setting.is_maximum and is_tighter(current, setting.value):
        return current
    if Trait.KUBELETS in knob.traits and group.may_be_unconfigured:
        return setting.native_value  # The creator's write may land between this reading and ours.
    if setting.is_volatile and is_first and knob is Knob.QUOTA and current != UNLIMITED:
        return setting.native_value  # Any lower quota would be an earlier agent's throttle.
    left_by_an_agent = current == setting.value or (knob is Knob.WEIGHT and current == IDLE)
    return setting.native_value if left_by_an_agent and not setting.is_minimum else current


def _restored(group: Group, knob: Knob, entry: Entry, shared_cpus: int) -> int:
    if knob is Knob.CPUS and group.container_id:
        # If kubelet has given the taken cores to a pod, the value that it wrote looks like ours.
        return entry.before & shared_cpus or entry.before
    quota_us = group.values.get(Knob.QUOTA, UNLIMITED)
    if knob is Knob.BURST and quota_us != UNLIMITED and entry.before > quota_us:
        return 0  # The quota has shrunk, and the kernel would refuse the old burst.
    return entry.before
