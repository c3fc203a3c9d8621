"""Stops, resumes and kills the processes of pods, where no cgroup setting does what is needed."""

import contextlib
import signal
from collections.abc import Collection

from agent.apply.audit import Audit
from agent.model import wording
from agent.model.causes import Cause
from agent.model.names import MEMORY
from agent.model.plan import Plan
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Statement, Target, warning
from agent.store.ledger import Ledger
from cgroups import processes
from cgroups.files import CgroupFiles
from cgroups.model import Group, ProcessId
from kube.objects import Reference

_VERBS = {signal.SIGSTOP: "stop", signal.SIGCONT: "resume", signal.SIGKILL: "kill"}
_NO_TIME = "it is evicted, and memory would run out during its grace period"


class ProcessWriter:
    def __init__(self, ledger: Ledger, audit: Audit) -> None:
        self._ledger = ledger
        self._audit = audit
        self._killed: set[ProcessId] = set()

    def apply(self, snapshot: Snapshot, plan: Plan) -> list[Statement]:
        """A process is stopped only once it is in the ledger, so any agent can resume it."""
        wanted = {uid: each.signals for uid, each in plan.cgroups.items() if each.signals.reason}
        recorded, warnings = self._ledger.stopped(), []
        references = {pod.uid: pod.reference for pod in snapshot.pods} if wanted or recorded else {}
        for uid in wanted.keys() | recorded.keys():
            pod = references.get(uid, Reference("Pod", uid))
            signals, stopped = wanted.get(uid), recorded.get(uid, frozenset())
            staying = signals.stopped if signals else frozenset()
            try:
                if signals:
                    self._send(pod, signals.killed - self._killed, signal.SIGKILL, _NO_TIME)
                    self._ledger.set_stopped(uid, stopped | staying)
                    self._send(pod, staying - stopped, signal.SIGSTOP, signals.reason)
            except OSError as error:
                warnings.append(_refusal(pod, error))
            try:
                self._send(pod, stopped - staying, signal.SIGCONT, "it need not wait any longer")
                self._ledger.set_stopped(uid, self._ledger.stopped().get(uid, stopped) & staying)
            except OSError as error:
                warnings.append(_refusal(pod, error))
        self._killed = {each for signals in wanted.values() for each in signals.killed}
        return warnings

    def resume_all(self) -> None:
        """For a new agent, which may not get as far as a plan."""
        for uid, stopped in self._ledger.stopped().items():
            with contextlib.suppress(OSError):  # The first plan tries again, and reports it.
                self._send(Reference("Pod", uid), stopped, signal.SIGCONT, "the agent is new")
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
            self._send(pod, largest, signal.SIGKILL, why)
        except (FileNotFoundError, ValueError):
            return []
        except OSError as error:
            return [_refusal(pod, error)]
        message = f"A process was killed, because the pod or a container took more than {limit}"
        return [warning(pod, EventReason.MEMORY_LIMIT_EXCEEDED, message)] if largest else []

    def _send(
        self,
        pod: Reference,
        targets: Collection[ProcessId],
        number: signal.Signals,
        why: Cause | str,
    ) -> None:
        def send() -> None:
            for target in targets:
                if number == signal.SIGCONT:
                    processes.resume(target)
                else:
                    processes.send(target, number)

        if targets:
            what = f"{_VERBS[number]} {len(targets)} process(es)"
            self._audit.change(Statement(pod, what, why, target=Target.CGROUP), send)


def _refusal(pod: Reference, error: OSError) -> Statement:
    message = (
        f"Cannot signal its processes ({error.strerror}): the agent needs the KILL capability "
        "and a writable state directory"
    )
    return warning(pod, EventReason.CGROUP_WRITE_FAILED, message)
