"""Stops, resumes and kills the processes of pods, where no cgroup setting does what is needed."""

import contextlib
import errno
from collections.abc import Callable, Collection, Mapping

from agent.apply.audit import Audit
from agent.model import wording
from agent.model.causes import Cause
from agent.model.names import MEMORY
from agent.model.plan import Plan, Signals
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Statement, Target, warning
from agent.store.ledger import Ledger
from cgroups import processes
from cgroups.files import CgroupFiles
from cgroups.model import Group, Process, ProcessId
from kube.objects import Reference

_SENDERS: dict[str, Callable[[ProcessId], None]] = {
    "stop": processes.stop,
    "resume": processes.resume,
    "kill": processes.kill,
}
_NO_SIGNALS = Signals()


class ProcessWriter:
    def __init__(self, ledger: Ledger, audit: Audit) -> None:
        self._ledger = ledger
        self._audit = audit
        self._killed: dict[str, set[ProcessId]] = {}  # By pod UID.

    def apply(self, files: CgroupFiles, snapshot: Snapshot, plan: Plan) -> list[Statement]:
        """A process is stopped only once it is in the ledger, so any agent can resume it."""
        wanted = {
            u: each.signals for u, each in plan.cgroups.items() if each.signals != _NO_SIGNALS
        }
        recorded, warnings = self._ledger.stopped(), []
        references = {pod.uid: pod.reference for pod in snapshot.pods} if wanted or recorded else {}
        self._killed = {uid: each for uid, each in self._killed.items() if uid in wanted}
        for uid in wanted.keys() | recorded.keys():
            pod = references.get(uid, Reference("Pod", uid))
            signals, stopped = wanted.get(uid, _NO_SIGNALS), recorded.get(uid, frozenset())
            try:
                if signals.why_killed:
                    self._kill(pod, files.processes(snapshot.cgroups[uid].directory), signals)
                self._ledger.set_stopped(uid, stopped | signals.stopped)
                self._send(pod, signals.stopped - stopped, "stop", signals.why_stopped)
            except OSError as error:
                warnings.append(_refusal(pod, error))
            try:
                self._send(pod, stopped - signals.stopped, "resume", "it need not wait any longer")
                still = self._ledger.stopped().get(uid, stopped) & signals.stopped
                self._ledger.set_stopped(uid, still)
            except OSError as error:
                warnings.append(_refusal(pod, error))
        return warnings

    def resume_all(self) -> None:
        """For an agent that does not get as far as a plan."""
        for uid, stopped in self._ledger.stopped().items():
            with contextlib.suppress(OSError):  # The first plan tries again, and reports it.
                self._send(Reference("Pod", uid), stopped, "resume", "the agent has no plan yet")
                self._ledger.set_stopped(uid, frozenset())

    def kill_for_limit(
        self, files: CgroupFiles, pod: Reference, pod_directory: str, group: Group, limit_bytes: int
    ) -> list[Statement]:
        """cgroup v1 refuses a limit below what is in use, where v2 kills. This does as v2 does."""
        try:
            held_bytes = files.memory_use(f"{pod_directory}/{group.path}").held_bytes
            found = {
                identity: each
                for identity, each in files.processes(pod_directory).items()
                if each.is_workload and group.container_id in (None, each.container_id)
            }
            largest, excess = [], held_bytes - limit_bytes
            for identity in sorted(found, key=lambda each: -found[each].resident_bytes):
                if excess > 0:
                    largest.append(identity)
                    excess -= found[identity].resident_bytes
            held, limit = (wording.amount(MEMORY, each) for each in (held_bytes, limit_bytes))
            why = f"it holds {held} of memory, over its limit of {limit}"
            self._send(pod, largest, "kill", why)
        except (FileNotFoundError, ValueError):
            return []
        except OSError as error:
            return [_refusal(pod, error)]
        message = f"A process was killed, because the pod or a container took more than {limit}"
        return [warning(pod, EventReason.MEMORY_LIMIT_EXCEEDED, message)] if largest else []

    def _kill(self, pod: Reference, found: Mapping[ProcessId, Process], signals: Signals) -> None:
        done = self._killed.setdefault(pod.uid, set())
        doomed = {key for key, each in found.items() if each.is_workload} - done
        self._send(pod, doomed, "kill", signals.why_killed)
        done |= doomed

    def _send(
        self, pod: Reference, targets: Collection[ProcessId], verb: str, why: Cause | str
    ) -> None:
        def send() -> None:
            # Parents are older. One that saw its child stopped could take it for ended.
            for target in sorted(targets, key=_age, reverse=verb == "resume"):
                _SENDERS[verb](target)

        if targets:
            what = f"{verb} {len(targets)} process(es)"
            self._audit.change(Statement(pod, what, why, target=Target.CGROUP), send)


def _age(process: ProcessId) -> tuple[int, int]:
    return process.started_at, process.pid


def _refusal(pod: Reference, error: OSError) -> Statement:
    cause = "the agent needs the KILL capability and a writable state directory"
    if error.errno == errno.EACCES:  # A missing capability gives EPERM.
        cause = "AppArmor or SELinux forbids it; see the chart's appArmorProfile and seLinuxOptions"
    message = f"Cannot signal its processes ({error.strerror}): {cause}"
    return warning(pod, EventReason.CGROUP_WRITE_FAILED, message)
