"""The one entry to the policies: from a snapshot and the situation to what should be."""

from msgspec.structs import replace

from agent.model.explanation import Explanation, TaintExplained
from agent.model.mode import Mode
from agent.model.names import MANAGED_LABEL
from agent.model.plan import Plan, Plans
from agent.model.snapshot import Snapshot
from agent.policy import colocation, undo
from agent.policy.caps import PAUSED
from agent.policy.cgroup import kept_limits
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
    is_dry = situation.requested is Mode.DRY_RUN

    if mode is Mode.CLEANING_UP:
        plan = undo.everything(snapshot, options)
        # In a dry run there is only something to undo where an agent of ours has been live.
        is_live = not is_dry or (options.may_write and MANAGED_LABEL in snapshot.node.labels)
        state = State(state.offer.history, state.requested)
        return Plans(live=plan) if is_live else Plans(rehearsed=plan), state
    if mode is Mode.EXITING:
        if config:
            return Plans(
                live=undo.throttles_and_clamps(situation.given(snapshot), situation.policy)
            ), state
        return Plans(), state

    wanted = None
    if config:
        wanted, state = colocation.plan(situation.given(snapshot), situation.policy, state)
    if (wanted and not is_dry) or mode is Mode.OBSERVING:
        return Plans(live=wanted), state
    reason = "Pumice is in a dry run" if is_dry else PAUSED
    return Plans(
        undo.all_but_batch_limits(snapshot, reason) if options.may_write else None, wanted
    ), state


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
