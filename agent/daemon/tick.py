"""One tick: observe, decide, apply. The daemon, `pumice cleanup` and the tests all drive this."""

import random
import time
from collections.abc import Callable, Sequence

from agent.apply.appliers import ApiWrites, Appliers
from agent.apply.audit import Audit, Listener
from agent.daemon.settings import Settings
from agent.model.decision import Action
from agent.model.observation import Observation
from agent.model.plan import Plan, Plans
from agent.observe.cluster import ClusterView
from agent.observe.observer import Observer
from agent.policy.decide import decide
from agent.policy.offer.oversubscription import OfferState
from agent.policy.situation import Mode, Situation
from agent.policy.state import State
from agent.serve.insight import Insight
from agent.store.history import HistoryFile
from agent.store.last_config import LastConfig
from agent.store.ledger import Ledger
from kube.objects import Reference

_MODE_MEANINGS = {
    Mode.ACTIVE: "active",
    Mode.PAUSED: "paused: nothing new is offered, and no pod is evicted or throttled",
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
        self.live = Appliers(live, ledger, api_writes(live), wake)
        self._rehearsal = Appliers(dry, Ledger(None, ""), api_writes(dry), wake)
        # Agents that start together do not write together.
        jitter_s = settings.write_jitter_s
        self._writes_from = time.monotonic() + random.uniform(0, jitter_s) if jitter_s else 0
        self._node_name, self._has_node = settings.node_name, True
        requested = Mode.DRY_RUN if options.dry_run else Mode.ACTIVE
        self.state = State(OfferState(peak=self._history.load()), requested)

    def run(self, now: float, view: ClusterView, mode: Mode | None = None) -> Insight | None:
        """None until the Node has been seen. `mode` overrides the one that the cluster asks for."""
        self._follow_node(view)
        found = self.observer.observe(now, view, self.state, self.live.network.has_changes, mode)
        if found is None:
            return None
        (seen, situation), earlier = found, self.state
        plans, self.state = decide(seen.snapshot, situation, earlier)
        if self.state.requested is not earlier.requested:
            self.live.audit.say(
                Action.INFORM, f"Pumice is now {_MODE_MEANINGS[situation.requested]}"
            )
        return self._apply(seen, situation, plans)

    def exit(self, now: float, view: ClusterView | None) -> None:
        """Undoes what needs a running agent."""
        self.live.finish()
        if view:
            self.run(now, view, Mode.EXITING)
        self._history.close(self.state.offer.peak)

    def _apply(self, seen: Observation, situation: Situation, plans: Plans) -> Insight:
        teller = self._rehearsal if situation.requested is Mode.DRY_RUN else self.live
        for decision in seen.config_news:
            teller.audit.tell(decision)
        notices = list(seen.notices)
        for appliers, plan in ((self._rehearsal, plans.rehearsed), (self.live, plans.live)):
            if plan:
                notices += appliers.apply(seen, plan, self._writes_node(seen, situation, plan))
        teller.announcer.announce(notices, seen.snapshot.now)
        self._history.keep(self.state.offer.peak)
        shown = plans.rehearsed or plans.live
        if situation.mode is not Mode.CLEANING_UP:
            shown = shown if situation.config else None
        elif situation.config and plans.live and not plans.live.node.managed:
            self._last_config.discard()  # Not while an uninstall may yet be called off.
        network = self.live.network.shaper.status()
        return Insight(seen, situation, shown, self.state, tuple(notices), network)

    def _writes_node(self, seen: Observation, situation: Situation, plan: Plan) -> bool:
        is_due = bool(plan.evictions) or seen.snapshot.now >= self._writes_from
        return is_due and seen.has_node and situation.mode is not Mode.EXITING

    def _follow_node(self, view: ClusterView) -> None:
        if self._has_node and view.node is None:
            message = f"there is no node named {self._node_name}; waiting for it"
            self.live.audit.say(Action.WARN, message)
        self._has_node = view.node is not None
