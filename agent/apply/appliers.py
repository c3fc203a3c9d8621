"""The one way into this package: carries out a plan, or with a dry run's audit only logs it."""

from collections.abc import Callable
from typing import Protocol

from agent.apply.audit import Audit
from agent.apply.cgroup_writer import CgroupWriter
from agent.apply.network import NetworkWriter
from agent.apply.reclaimer import Reclaimer
from agent.apply.scheduler_writer import SchedulerWriter
from agent.apply.thread_writer import ThreadWriter
from agent.model.observation import Observation
from agent.model.plan import Plan
from agent.model.statement import Statement
from agent.store.ledger import Ledger


class ApiWrites(Protocol):
    def submit(self, plan: Plan, writes_node: bool) -> None:
        """Takes the plan's node goal, evictions and recounts. Only `writes_node` starts a write."""


class Appliers:
    def __init__(
        self,
        audit: Audit,
        ledger: Ledger,
        api: ApiWrites,
        wake: Callable[[], None],
        scheduler_path: str,
    ) -> None:
        self._api = api
        self._cgroups = CgroupWriter(ledger, audit)
        self.processes = self._cgroups.processes
        self._reclaimer = Reclaimer(audit)
        self._scheduler = SchedulerWriter(scheduler_path, ledger, audit)
        self.threads = ThreadWriter(ledger, audit)
        self.audit = audit
        self.network = NetworkWriter(ledger, audit, wake)

    def apply(self, seen: Observation, plan: Plan, writes_node: bool) -> list[Statement]:
        """Returns warnings of what could not be done."""
        self._api.submit(plan, writes_node)
        warnings = []
        if seen.tree:
            warnings += self._cgroups.apply(seen.tree, seen.snapshot, plan, seen.directories)
            self._reclaimer.apply(seen.tree.files, seen.snapshot, plan.reclaims)
        warnings += self.threads.apply(seen, plan)
        features = frozenset() if self.threads.is_failing else plan.host_features
        warnings += self._scheduler.apply(seen.snapshot.node.reference, features)
        return warnings + self.network.apply(seen, plan)

    def due_at(self, now: float) -> float:
        """When a write that has been put off can be made."""
        return self._cgroups.fresh_weights.next_free_at(now)

    def finish(self) -> None:
        """Ends the work in the background, so that nothing lands after the last tick."""
        self.network.shaper.stop()
        self.threads.finish()
        self._cgroups.finish_slow_writes()
