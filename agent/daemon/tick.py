"""One tick: observe, decide, apply. The daemon, `pumice cleanup` and the tests all drive this."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from agent.apply.appliers import ApiWrites, Appliers
from agent.apply.audit import Audit, Listener
from agent.config.sections import MemoryQos
from agent.daemon.settings import Settings
from agent.model.mode import Mode
from agent.model.observation import Observation
from agent.model.plan import Plan, Plans
from agent.model.statement import Importance, Statement, note
from agent.model.story import Kind
from agent.observe.cluster import ClusterView
from agent.observe.observer import Observer
from agent.policy.decide import decide
from agent.policy.situation import Situation
from agent.policy.state import State
from agent.serve.insight import Insight
from agent.store.history import HistoryFile
from agent.store.last_config import LastConfig
from agent.store.ledger import Ledger
from agent.store.recent import RecentFile
from kube.objects import Reference

_MODE_MEANINGS = {
    Mode.ACTIVE: "active",
    Mode.PAUSED: "paused: nothing new is offered, and only a shortage of memory evicts a pod",
    Mode.DRY_RUN: "in a dry run: decisions are logged, and not carried out",
}


class Tick:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        api_writes: Callable[[Audit], ApiWrites],
        listeners: Sequence[Listener],
        wake: Callable[[], None] = lambda: None,
    ) -> None:
        """`wake` is called when another tick is wanted before its time."""
        options = settings.options
        state_dir = settings.state_dir if options.may_write else None
        self._history, self._last_config = HistoryFile(state_dir), LastConfig(state_dir)
        self.observer = Observer(
            settings.host,
            settings.include_system_usage,
            Reference("Pod", settings.pod_name, settings.namespace),
            options,
            ledger,
            self._last_config,
            settings.write_jitter_s,
        )
        live, dry = Audit(listeners), Audit(listeners, dry_run=True)
        scheduler_path = settings.host.scheduler_path
        self.live = Appliers(live, ledger, api_writes(live), wake, scheduler_path)
        self._rehearsal = Appliers(dry, Ledger(None, ""), api_writes(dry), wake, scheduler_path)
        # Agents that start together do not write together.
        jitter_s = settings.write_jitter_s
        self._writes_from = time.monotonic() + random.uniform(0, jitter_s) if jitter_s else 0
        self._node_name, self._has_node = settings.node_name, True
        self._announced = Mode.DRY_RUN if options.dry_run else Mode.ACTIVE
        self._last_live: tuple[Situation, ClusterView] | None = None
        self._recent = RecentFile(state_dir, ledger.boot_id)
        self.state = self._recent.restored(State(self._history.load(), self._announced))
        self._planless_since: float | None = math.inf  # None once there has been a live plan.

    def run(self, now: float, view: ClusterView, is_cleaning_up: bool = False) -> Insight | None:
        """None until the Node has been seen."""
        self._follow_node(view)
        situation, news = self.observer.situation(now, view, is_cleaning_up)
        if situation is None:
            return None
        for statement in news:
            self._teller(situation).audit.tell(statement)
        if situation.requested is not self._announced and not is_cleaning_up:
            self._announced = situation.requested
            meaning = _MODE_MEANINGS[situation.requested]
            self.live.audit.tell(note(None, f"Pumice is now {meaning}"))
        return self._run_in(situation, now, view)

    def free_the_stuck(self, now: float) -> None:
        """An earlier agent's clamps hold until this one has a plan, but not for ever."""
        if self._planless_since is not None:
            self._planless_since = min(self._planless_since, now)
            if now - self._planless_since >= MemoryQos().max_stop_s:
                self.live.processes.resume_all()

    def exit(self, now: float) -> None:
        """Undoes what needs a running agent, whatever the cluster has come to say meanwhile."""
        self.live.finish()
        self._rehearsal.threads.finish()
        if self._last_live:
            situation, view = self._last_live
            self._run_in(replace(situation, mode=Mode.EXITING), now, view)
        self._history.close(self.state.offer)

    def _run_in(self, situation: Situation, now: float, view: ClusterView) -> Insight:
        is_shaping = self.live.network.has_changes
        seen = self.observer.observe(now, view, situation, self.state, is_shaping)
        plans, self.state = decide(seen.snapshot, situation, self.state)
        is_live = situation.requested is not Mode.DRY_RUN and situation.mode is not Mode.CLEANING_UP
        # Before the writes, so that those of a tick that fails are released too.
        self._last_live = (situation, view) if is_live else None
        return self._apply(seen, situation, plans)

    def _teller(self, situation: Situation) -> Appliers:
        return self._rehearsal if situation.requested is Mode.DRY_RUN else self.live

    def _apply(self, seen: Observation, situation: Situation, plans: Plans) -> Insight:
        statements = seen.warnings
        for appliers, plan in ((self._rehearsal, plans.rehearsed), (self.live, plans.live)):
            if plan:
                failures = appliers.apply(seen, plan, self._writes_node(seen, situation, plan))
                if appliers is self._teller(situation):
                    statements += (*plan.statements, *failures)
                else:  # What a dry run really does is told as ever.
                    appliers.audit.follow(plan.statements, seen.snapshot)
                    statements += tuple(failures)
        self._teller(situation).audit.follow(statements, seen.snapshot)
        self._history.keep(self.state.offer)
        self._recent.keep(self.state)
        if plans.live and seen.tree:
            self._planless_since = None
        shown = plans.rehearsed or plans.live
        if situation.mode is not Mode.CLEANING_UP:
            shown = shown if situation.config else None
        elif situation.config and plans.live and not plans.live.node.managed:
            self._last_config.discard()  # Not while an uninstall may yet be called off.
        network = self.live.network.shaper.status()
        return Insight(seen, situation, shown, self.state, statements, network)

    def _writes_node(self, seen: Observation, situation: Situation, plan: Plan) -> bool:
        is_due = bool(plan.evictions) or seen.snapshot.now >= self._writes_from
        return is_due and seen.has_node and situation.mode is not Mode.EXITING

    def _follow_node(self, view: ClusterView) -> None:
        if self._has_node and view.node is None:
            message = f"there is no node named {self._node_name}; waiting for it"
            self.live.audit.tell(
                Statement(None, message, "", Importance.WARNING, kind=Kind.WARNING)
            )
        self._has_node = view.node is not None
