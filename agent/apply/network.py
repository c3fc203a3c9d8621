"""Hands the plan's shaping to the shaper, and reports what is really in force."""

from collections.abc import Callable
from dataclasses import replace

from agent.apply.audit import Audit
from agent.model.plan import Notice, Plan
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.network import SKIPPED, UNAVAILABLE
from agent.serve.metrics import Metrics
from agent.store.ledger import Ledger
from netqos.model import Shaping
from netqos.shaper import Shaper


class NetworkWriter:
    def __init__(
        self,
        ledger: Ledger,
        audit: Audit,
        metrics: Metrics,
        on_change: Callable[[], None],
        pids_of: Callable[[Workload], tuple[int, ...]] = lambda _: (),
    ) -> None:
        self._pids_of = pids_of
        self._audit = audit
        self._metrics = metrics
        self.shaper = Shaper(
            ledger, lambda what, why: audit.record("network", what, why), on_change
        )
        self._wants_shaping = False

    @property
    def has_changes(self) -> bool:
        return not self._audit.dry_run and (self._wants_shaping or not self.shaper.status().settled)

    def apply(self, snapshot: Snapshot, plan: Plan) -> list[Notice]:
        if self._audit.dry_run:
            self._rehearse(plan.shaping)
            return []
        self._wants_shaping = plan.shaping is not None
        self.shaper.want(plan.shaping and self._with_processes(plan.shaping, snapshot))
        status = self.shaper.status()
        notices = [
            Notice(pod.reference, SKIPPED, f"Network QoS is skipped: {status.skipped[pod.uid]}")
            for pod in snapshot.pods
            if pod.uid in status.skipped and snapshot.is_live(pod)
        ]
        skipped = len(notices) + sum(notice.reason == SKIPPED for notice in plan.notices)
        self._metrics.observe_network(status, skipped)
        if status.problem:
            message = f"BE traffic is not shaped: {status.problem}"
            notices.append(Notice(snapshot.node.reference, UNAVAILABLE, message))
        if status.journal_failure:
            message = f"Cannot save the ledger ({status.journal_failure}); new shaping waits"
            notices.append(Notice(snapshot.node.reference, "LedgerNotSaved", message))
        return notices

    def _with_processes(self, shaping: Shaping, snapshot: Snapshot) -> Shaping:
        """A pod can send seconds before its status has an address. Its processes lead to it."""
        unaddressed = {target.uid for target in shaping.targets if not target.addresses}
        if not unaddressed:
            return shaping
        pids = {pod.uid: self._pids_of(pod) for pod in snapshot.pods if pod.uid in unaddressed}
        targets = (replace(target, pids=pids.get(target.uid, ())) for target in shaping.targets)
        return replace(shaping, targets=tuple(t for t in targets if t.addresses or t.pids))

    def _rehearse(self, shaping: Shaping | None) -> None:
        if shaping is None:
            return
        rates = shaping.rates
        what = f"share a cap of {rates.low_bps // 10**6} to {rates.high_bps // 10**6} Mbit/s"
        if shaping.per_link_mbps:
            low, high = rates.low_bps // 10**4, rates.high_bps // 10**4
            what = f"share a cap of {low} to {high}% of the uplink's speed"
        for target in shaping.targets:
            subject = f"pod {target.name}, ingress and egress"
            self._audit.change("network", subject, what, "it is a BE pod", lambda: None)
