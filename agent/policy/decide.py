"""The one entry to the policies: from a snapshot and the situation to what should be."""

from dataclasses import replace as replace_fields

from msgspec.structs import replace

from agent.model.explanation import Explanation, TaintExplained
from agent.model.mode import Mode
from agent.model.names import MANAGED_LABEL
from agent.model.plan import Plan, Plans
from agent.model.snapshot import Snapshot
from agent.model.summary import Prospect
from agent.policy import colocation, recounts, undo, victims
from agent.policy.caps import PAUSED
from agent.policy.cgroup import kept_limits
from agent.policy.history import replicas
from agent.policy.memory import guard
from agent.policy.situation import Situation
from agent.policy.state import State


def decide(snapshot: Snapshot, situation: Situation, state: State) -> tuple[Plans, State]:
    """A pure function. The state that it returns goes into the next call."""
    mode, config, options = situation.mode, situation.config, situation.options
    if situation.requested is not state.requested:
        # Pressure that was only rehearsed must be seen again before a pod goes for it.
        state = State(state.offer, situation.requested)
    state = replace(state, limited_uids=kept_limits.holders(snapshot, state.limited_uids))
    snapshot = kept_limits.applied(snapshot, state.limited_uids)
    given, is_dry = situation.given(snapshot), situation.requested is Mode.DRY_RUN
    calm_since = recounts.advance(state.uncounted_since, snapshot, state.shortage.since is not None)
    state = replace(state, uncounted_since=calm_since)
    if (expected := replicas.advance(state.offer.replicas, snapshot)) is not state.offer.replicas:
        state = replace(state, offer=replace(state.offer, replicas=expected))
    if mode is Mode.EXITING:
        if config is None:
            return Plans(), state
        return Plans(live=_guarded(undo.at_exit(given, situation.policy), snapshot, state)), state
    if config or mode is Mode.CLEANING_UP:
        state = guard.advance(given, state)

    if mode is Mode.CLEANING_UP:
        plan = _guarded(undo.everything(snapshot, options), snapshot, state)
        # In a dry run there is only something to undo where an agent of ours has been live.
        is_live = not is_dry or (options.may_write and MANAGED_LABEL in snapshot.node.labels)
        return Plans(live=plan) if is_live else Plans(rehearsed=plan), state.without_colocation

    wanted = None
    if config:
        wanted, state = colocation.plan(given, situation.policy, state)
        wanted = _guarded(wanted, snapshot, state)
    if (wanted and not is_dry) or mode is Mode.OBSERVING:
        return Plans(live=wanted), state
    if not options.may_write:
        return Plans(rehearsed=wanted), state
    live = undo.all_but_batch_limits(snapshot, "Pumice is in a dry run" if is_dry else PAUSED)
    if guard.has_buyers(snapshot.node.stored.published, snapshot.pods):
        live = _guarded(live, snapshot, state)
    return Plans(live, wanted), state


def _guarded(plan: Plan, snapshot: Snapshot, state: State) -> Plan:
    """Adds what keeps services and Jobs safe in every mode."""
    plan = guard.added(plan, snapshot, state)
    if plan.evictions:
        orders = tuple(victims.with_beneficiary(each, snapshot) for each in plan.evictions)
        plan = replace_fields(plan, evictions=orders)
    if state.uncounted_since:
        return replace_fields(plan, recounts=recounts.due(state.uncounted_since, snapshot))
    return plan


def outlook(
    snapshot: Snapshot, situation: Situation, state: State, resource: str, offered: int
) -> tuple[Prospect, ...]:
    """The rises that are expected of an offer, each higher than the one before."""
    rises = [Prospect(0, offered)]
    if not state.retirement.cause:
        found = situation.policy.outlook(situation.given(snapshot), state, resource)
        for each in sorted(found, key=lambda each: each.in_seconds):
            rises += [each] if each.offered > rises[-1].offered else []
    return tuple(rises[1:])


def explain(
    snapshot: Snapshot, situation: Situation, state: State, plan: Plan | None
) -> Explanation:
    """Accounts for a plan that `decide` has made. Only someone who asks pays for this."""
    found = situation.policy.explain(situation.given(snapshot), state, plan.node if plan else None)
    present = snapshot.node.tainted
    if situation.mode is Mode.CLEANING_UP:
        return found._replace(
            taint=TaintExplained(present, False, "the agent is undoing everything")
        )
    return found
