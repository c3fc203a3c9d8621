"""Hands the plan's shaping to the shaper, and reports what is really in force."""

import errno
from collections.abc import Callable
from dataclasses import replace

from agent.apply.audit import Audit
from agent.model.observation import Observation
from agent.model.plan import Plan
from agent.model.statement import EventReason, Importance, Statement, Target, warning
from agent.policy import network
from agent.store.ledger import Ledger
from cgroups import processes
from kube.objects import Reference
from netqos.model import Change, Shaping
from netqos.shaper import Shaper

_STRANDED = (
    "The pod keeps the bandwidth limit that was set inside it, since the agent may no longer enter "
    "it. Delete the pod, or set the chart value shapeInsidePods again"
)


class NetworkWriter:
    def __init__(self, ledger: Ledger, audit: Audit, on_change: Callable[[], None]) -> None:
        self._audit = audit
        self.shaper = Shaper(ledger, self._change, on_change, self._processes)
        self._seen: Observation | None = None
        self._wants_shaping = False

    @property
    def has_changes(self) -> bool:
        return not self._audit.dry_run and (self._wants_shaping or not self.shaper.status().settled)

    def apply(self, seen: Observation, plan: Plan) -> list[Statement]:
        if self._audit.dry_run:
            self._rehearse(plan.shaping)
            return []
        self._seen, self._wants_shaping = seen, plan.shaping is not None
        self.shaper.want(plan.shaping and self._with_processes(plan.shaping))
        status, snapshot = self.shaper.status(), seen.snapshot
        warnings = [
            network.skipped(pod.reference, status.skipped[pod.uid])
            for pod in (snapshot.pods if status.skipped else ())
            if pod.uid in status.skipped and snapshot.is_live(pod)
        ]
        if status.problem:
            warnings.append(network.unavailable(snapshot.node.reference, status.problem))
        if status.blindness:
            why = (
                f"{status.blindness}, so BE pods are held at the low rate. Name the right devices "
                "in networkQosConfig.uplinks"
            )
            what = "The cap cannot follow online traffic"
            warnings.append(network.unavailable(snapshot.node.reference, why, what))
        warnings += [
            warning(pod.reference, EventReason.SHAPING_NOT_UNDONE, _STRANDED)
            for pod in (snapshot.pods if status.stranded else ())
            if pod.uid in status.stranded
        ]
        if status.journal_failure:
            message = f"Cannot save the ledger ({status.journal_failure}); new shaping waits"
            warnings.append(warning(snapshot.node.reference, EventReason.LEDGER_NOT_SAVED, message))
        return warnings

    def _change(self, change: Change, write: Callable[[], None]) -> None:
        importance = Importance.QUIET if change.is_routine else Importance.NOTABLE
        told = Statement(None, change.what, change.why, importance, Target.NETWORK)
        self._audit.change(told, write)

    def _rehearse(self, shaping: Shaping | None) -> None:
        if shaping is None:
            return
        scale, unit = (
            (10**4, "% of the uplink's speed") if shaping.per_link_mbps else (10**6, " Mbit/s")
        )
        low, high = shaping.rates.low_bps // scale, shaping.rates.high_bps // scale
        what, why = f"share a cap of {low} to {high}{unit}", "it is a BE pod"
        for target in shaping.targets:
            pod, part = Reference("Pod", target.name), ", ingress and egress"
            told = Statement(pod, what, why, Importance.ROUTINE, Target.NETWORK, part)
            self._audit.change(told, lambda: None)

    def _with_processes(self, shaping: Shaping) -> Shaping:
        """A pod can send seconds before its status has an address. Its processes lead to it."""
        if all(target.addresses for target in shaping.targets):
            return shaping
        targets = (
            target if target.addresses else replace(target, pids=self._pids(target.uid) or ())
            for target in shaping.targets
        )
        return replace(shaping, targets=tuple(t for t in targets if t.addresses or t.pids))

    def _processes(self, uid: str) -> tuple[int, ...] | None:
        if (pids := self._pids(uid)) is None and not processes.are_visible():
            raise PermissionError(errno.EPERM, "the agent lacks the host's PIDs")
        return pids

    def _pids(self, uid: str) -> tuple[int, ...] | None:
        if (seen := self._seen) is None or seen.tree is None:
            return None
        cgroup_uid = next((pod.cgroup_uid for pod in seen.snapshot.pods if pod.uid == uid), uid)
        directory, mount = seen.directories.get(cgroup_uid), seen.tree.layout.mounts["cpu"]
        return (processes.first_pids(f"{mount}/{directory}") or None) if directory else ()
