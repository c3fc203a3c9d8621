"""Writes the plan's cgroup settings, and restores those that it no longer has."""

import errno
import logging
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from agent.apply.audit import Audit
from agent.apply.cgroup_diff import reconcile
from agent.apply.fresh_weights import FreshWeights
from agent.apply.process_writer import ProcessWriter
from agent.model.entry import PodEntries
from agent.model.plan import Plan, PodPlan
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Importance, Statement, Target, warning
from agent.store.ledger import Ledger
from cgroups import cpus
from cgroups.files import CgroupFiles
from cgroups.knobs import Knob, Trait
from cgroups.model import IDLE, TIERS_UID, UNLIMITED, PodGroups
from cgroups.ordering import Write
from cgroups.textfile import has_vanished
from cgroups.tree import Tree
from kube.objects import Reference

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 4
_SLOW_WRITE_S = 10
# One failure is usually a race with the runtime, or with a cgroup that is still being removed.
_FAILURES_BEFORE_WARNING = 3

_Key = tuple[str, str, Knob, int]


@dataclass
class _Attempts:
    failures: int = 0
    retry_at: float = 0
    cause: str = ""
    running: Future[bool] | None = None
    was_done: bool = False

    def is_under_way(self) -> bool:
        """True up to and including the first call that finds the write done."""
        under_way = self.running is not None and not self.was_done
        self.was_done = self.running is not None and self.running.done()
        return under_way


class CgroupWriter:
    def __init__(self, ledger: Ledger, audit: Audit) -> None:
        self._ledger = ledger
        self._audit = audit
        self.processes = ProcessWriter(ledger, audit)
        self.fresh_weights = FreshWeights()
        self._attempts: dict[_Key, _Attempts] = {}
        self._settled: dict[str, PodPlan] = {}
        # The last plans and pod cgroups, if they left nothing to do.
        self._done: tuple[object, object] | None = None
        self._slow_writer = ThreadPoolExecutor(1, thread_name_prefix="lower limits")

    def apply(
        self,
        tree: Tree,
        snapshot: Snapshot,
        plan: Plan,
        existing_uids: Collection[str],
    ) -> list[Statement]:
        """A pod that the snapshot lacks keeps what it has, for as long as its cgroup exists."""
        if self._done and self._done[0] is plan.cgroups and self._done[1] is existing_uids:
            return []
        warnings = self.processes.apply(tree.files, snapshot, plan)
        kept_uids = {*existing_uids, TIERS_UID}
        self._ledger.forget_pods_except(kept_uids)
        self.fresh_weights.keep_only(kept_uids, snapshot.now)
        entries: dict[str, PodEntries] = {}
        subjects = [
            (pod.uid, pod.reference, snapshot.cgroups.get(pod.uid)) for pod in snapshot.pods
        ]
        if snapshot.tiers:
            subjects.append((TIERS_UID, snapshot.node.reference, snapshot.tiers.cgroups))
        work, settled = [], {}
        shared_cpus = snapshot.cores.shared if snapshot.cores else UNLIMITED
        # A slow write lands whatever is planned meanwhile. Its pod is left alone, with its ledger
        # entries, until a snapshot has been read after it.
        unfinished = {key: each for key, each in self._attempts.items() if each.is_under_way()}
        waiting = {uid for uid, *_ in unfinished}
        for uid, reference, groups in subjects:
            if groups is None or (wanted := plan.cgroups.get(uid)) is None:
                continue
            if groups.uid in waiting:
                tree.expire(groups.uid)
                continue
            # A plan is made anew whenever its cgroups have changed.
            if self._settled.get(uid) is not wanted:
                if snapshot.kernel.cgroup_version == 1:
                    self.fresh_weights.compare(groups, snapshot.now)
                recorded = self._ledger.pod_entries(groups.uid)
                writes, entries[groups.uid] = reconcile(groups, wanted, recorded, shared_cpus)
                work += [(reference, groups, write) for write in writes]
                if writes and not self._audit.dry_run:
                    continue
            settled[uid] = wanted
        self._settled = settled

        try:
            self._ledger.update_pods(entries)
        except OSError as error:
            # An unlimited batch pod is worse than a limit that outlives a crash; burst can wait.
            work = [each for each in work if each[2].knob is not Knob.BURST or each[2].tightens]
            message = f"Cannot save the ledger ({error.strerror}); no new CPU burst is granted"
            warnings.append(warning(snapshot.node.reference, EventReason.LEDGER_NOT_SAVED, message))

        self._done = None if work or unfinished or warnings else (plan.cgroups, existing_uids)
        files = tree.files
        earlier, self._attempts = self._attempts, unfinished
        for reference, groups, write in work:
            key = (groups.uid, write.group.path, write.knob, write.value)
            attempts = self._attempts[key] = earlier.get(key) or _Attempts()
            warnings += self._attempt(files, reference, groups, write, attempts, snapshot.now)
            if not self._audit.dry_run:
                tree.expire(groups.uid)
            if attempts.failures >= _FAILURES_BEFORE_WARNING:
                message = (
                    f"Cannot set {files.file_name(write.knob)} of {_group_name(write)} "
                    f"to {_shown(write.knob, write.value)}: {attempts.cause}"
                )
                warnings.append(warning(reference, EventReason.CGROUP_WRITE_FAILED, message))
        return warnings

    def finish_slow_writes(self) -> None:
        wait([each.running for each in self._attempts.values() if each.running], _SLOW_WRITE_S)
        self._attempts.clear()

    def _attempt(
        self,
        files: CgroupFiles,
        reference: Reference,
        groups: PodGroups,
        write: Write,
        attempts: _Attempts,
        now: float,
    ) -> list[Statement]:
        directory = f"{groups.directory}/{write.group.cgroup}"
        is_weight = write.knob is Knob.WEIGHT
        if is_weight and self.fresh_weights.is_fresh(groups.uid, write.group.path, now):
            return []
        told = Statement(
            reference,
            f"{_shown(write.knob, write.old_value)} -> {_shown(write.knob, write.value)}",
            write.reason,
            Importance.QUIET if write.is_routine else Importance.ROUTINE,
            Target.CGROUP,
            f", {files.file_name(write.knob)} of {_group_name(write)}",
        )

        def put() -> None:
            files.write(directory, write.knob, write.value, write.group.disk)
            if is_weight:
                self.fresh_weights.note_own_write(groups.uid, write.group.path, write.value)

        try:
            if running := attempts.running:
                attempts.running, attempts.was_done = None, False
                running.result()
            elif now < attempts.retry_at:
                return []
            elif _needs_reclaim(files, directory, write):
                attempts.running = self._slow_writer.submit(self._audit.change, told, put)
            else:
                self._audit.change(told, put)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and has_vanished(error):
                return []
            log.debug("writing %s in %s failed: %s", write.knob, directory, error)
            delay_s = min(_FIRST_RETRY_S * 2 ** min(attempts.failures, 8), _LONGEST_RETRY_S)
            attempts.failures += 1
            attempts.retry_at = now + delay_s
            attempts.cause = getattr(error, "strerror", None) or str(error)
            if write.knob is Knob.MEMORY_LIMIT and getattr(error, "errno", 0) == errno.EBUSY:
                return self.processes.kill_for_limit(
                    files, reference, groups.directory, write.group, write.value
                )
        return []


def _needs_reclaim(files: CgroupFiles, directory: str, write: Write) -> bool:
    """The kernel reclaims down to a new limit in the thread that writes it."""
    return (
        write.knob in (Knob.MEMORY_LIMIT, Knob.MEMORY_HIGH)
        and write.tightens
        and files.charged_bytes(directory) > write.value
    )


def _group_name(write: Write) -> str:
    group = write.group
    if group.disk:
        return f"{group.cgroup[:12] or 'the pod'} on disk {group.disk}"
    if group.container_id is None:
        return group.path or "the pod"
    return f"container {group.container_id[:12]}" + (" (inner)" if group.depth > 1 else "")


def _shown(knob: Knob, value: int) -> int | str:
    if knob is Knob.CPUS and value != UNLIMITED:
        return cpus.listed(value)
    if knob is Knob.WEIGHT and value == IDLE:
        return "idle"
    return "unlimited" if value == UNLIMITED and Trait.SIGNED not in knob.traits else value
