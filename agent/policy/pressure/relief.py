"""Orders the evictions that bring use back under a threshold, and notes those of a shortage."""

from collections.abc import Mapping

from msgspec.structs import replace

from agent.model.names import MEMORY
from agent.model.plan import EvictionOrder
from agent.model.snapshot import Snapshot, Usage
from agent.policy import floor, victims
from agent.policy.given import Given
from agent.policy.memory.hogs import HogState
from agent.policy.memory.reserve import ShortageState
from agent.policy.options import Feature
from agent.policy.pressure import headroom
from agent.policy.pressure import state as pressure
from agent.policy.pressure.state import PressureState, Threshold, Thresholds
from agent.policy.state import State

# A pod that is still there this long after its grace period is not waited for.
_TEARDOWN_S = 30


def relieve(
    given: Given, state: State, thresholds: Thresholds, trusts_offer: bool
) -> tuple[State, list[EvictionOrder]]:
    """A policy that `trusts_offer` stays under its thresholds, so it needs no hold."""
    if Feature.EVICTION not in given.active:
        return replace(state, pressure=None), []
    after, orders = _for_high_use(given, state, thresholds, trusts_offer)
    if urgent := state.emergency.order:
        after = _follow_shortage(after, state.shortage, urgent, given)
    return replace(state, pressure=after), orders


def percent_used(given: Given) -> dict[str, int]:
    # Throttled batch work fills the node to the threshold by design.
    return pressure.percent_used(given.snapshot, Feature.CPU_THROTTLE in given.active)


def _for_high_use(
    given: Given, state: State, thresholds: Thresholds, trusts_offer: bool
) -> tuple[PressureState, list[EvictionOrder]]:
    snapshot, section, names = given.snapshot, given.config.evicting, given.options.batch_names
    # While memory is short, only the end of the hold opens the node.
    is_short = state.shortage.since is not None or state.shortage.room.cause is not None
    percents = percent_used(given)
    before = state.pressure or pressure.inherited(snapshot.node, snapshot.now)
    after = pressure.follow_pods(before, snapshot, names, is_short)
    after, pressured = pressure.check(after, snapshot, section, thresholds, percents)
    if after.scarce and pressured is not None and not is_short:
        after = pressure.relieved(after, snapshot, thresholds, percents)
        if trusts_offer and _has_followed(state.offer.sampled_at, before):
            after = _left_to_the_offer(after, state, given, thresholds, percents)
    after = pressure.aged(after, snapshot.now, section)
    if after.has_bare_victims and not after.is_closed:
        after = replace(after, has_bare_victims=False)

    due = [
        order
        for r in pressured or ()
        if (order := _order(given, after, r, thresholds[r], percents[r], state.hogs))
    ]
    for order in due:
        after = pressure.pressed(after, order.resource, order.cause, snapshot.now)
        after = _note_bare(pressure.ordered(after, snapshot, order, order.resource), order, given)
    if after.scarce:
        after = _note_unmetered(after, names)
        after = headroom.advance(after, snapshot, section, thresholds, names)
    return after, due


def _order(
    given: Given,
    state: PressureState,
    resource: str,
    threshold: Threshold,
    percent: int,
    hogs: HogState,
) -> EvictionOrder | None:
    snapshot, grace_s = given.snapshot, given.config.evicting.max_grace_period_s
    staying = snapshot.roster.live_batch
    if snapshot.usage is None or not staying or not snapshot.usage.has_each_pod(resource):
        return None
    total, use = _held(snapshot.usage, resource)
    overdue = (
        uid
        for (uid, own_grace_s), since in state.leaving_since.items()
        if snapshot.now - since > min(own_grace_s, grace_s) + _TEARDOWN_S
    )
    not_freed = {*overdue, *(pod.uid for pod in staying)}
    being_freed = sum(amount for uid, amount in use.items() if uid not in not_freed)
    allocatable = snapshot.node.allocatable[resource]
    needed = total - being_freed - allocatable * threshold.target // 100
    hog_uids = hogs.uids if resource == MEMORY else frozenset()
    if sum(use.get(uid, 0) for uid in hog_uids & hogs.leaking) >= needed:
        return None  # It may yet stop growing. If it reaches the reserve instead, its Job is told.
    # The API server would grant the eviction of a pod that seems unready, whatever its budget.
    movable = (p for p in staying if not (state.departures.comes_back(p) or p.has_stale_readiness))
    candidates = victims.ranked(movable, use, grace_s, snapshot.work_s, resource, hog_uids)
    online_percent = (total - sum(use.values())) * 100 // allocatable
    if online_percent < threshold.high:
        # A pod whose use is unknown may well be the cause.
        measured = [each for each in candidates if each.reference.uid in use]
        idle = victims.negligible(measured, needed, allocatable)
        candidates = tuple(each for each in candidates if each.reference.uid not in idle)
    if needed <= 0 or not candidates:
        return None
    if resource == MEMORY:
        candidates = victims.cheapest_first(candidates, needed)
    checks, freeable = state.hits[resource], sum(each.frees for each in candidates)
    limits = threshold.high, threshold.target
    cause = threshold.cause(resource, percent, checks, *limits, needed, freeable, online_percent)
    return EvictionOrder(cause, candidates, needed, resource=resource)


def _held(usage: Usage, resource: str) -> tuple[int, dict[str, int]]:
    """The use of the node and of each BE pod, less the memory that the kernel can simply drop."""
    use = {uid: amounts[resource] for uid, amounts in usage.pods.items() if resource in amounts}
    if resource != MEMORY:
        return usage.node[resource], use
    droppable = usage.pod_droppable_bytes
    kept = {uid: max(0, amount - droppable.get(uid, 0)) for uid, amount in use.items()}
    return max(0, usage.node[MEMORY] - usage.droppable_bytes), kept


def _follow_shortage(
    state: PressureState, short: ShortageState, order: EvictionOrder, given: Given
) -> PressureState:
    """Making room for online pods closes the node only where the offer is not enough.

    More of them may be coming, and a taint would keep them away.
    """
    snapshot, cause = given.snapshot, short.room.cause or short.cause
    assert cause, "every shortage has one"
    if short.room.cause:
        name = given.options.batch_names[MEMORY]
        closes = any(
            pod.controller_uid and not (pod.uses(name) or pod.tolerates_taint)
            for pod in victims.first(order, snapshot)
        )
    else:
        closes = any(pod.evictable for pod in snapshot.roster.live_batch)
    if closes:
        state = _note_bare(pressure.pressed(state, MEMORY, cause, snapshot.now), order, given)
    elif not state.scarce:
        state = replace(state, reason=cause)
    return pressure.ordered(state, snapshot, order, MEMORY, closes)


def _note_bare(state: PressureState, order: EvictionOrder, given: Given) -> PressureState:
    pods, names = victims.first(order, given.snapshot), given.options.batch_names
    is_bare = state.is_closed and any(pressure.is_bare(pod, names) for pod in pods)
    return replace(state, has_bare_victims=True) if is_bare else state


def _note_unmetered(state: PressureState, batch_names: Mapping[str, str]) -> PressureState:
    """Notes the resources that a victim did not request: no offer keeps its replacement away."""
    found = {
        r
        for request in state.departures.requests.values()
        for r in state.scarce
        if batch_names[r] not in request.pod.batch_requests
    }
    return replace(state, unmetered=state.unmetered | found) if found else state


def _has_followed(sampled_at: float | None, before: PressureState) -> bool:
    """Whether the offer was sampled since an earlier check under pressure."""
    if not before.scarce or before.checked_at is None or sampled_at is None:
        return False
    return sampled_at >= before.checked_at


def _left_to_the_offer(
    pressed: PressureState,
    state: State,
    given: Given,
    thresholds: Thresholds,
    percents: Mapping[str, int],
) -> PressureState:
    snapshot, scarce = given.snapshot, pressed.scarce
    # This goes by use alone, since a restart or an edit counts the checks in a row anew.
    is_still_evicting = any(pod.evictable for pod in snapshot.roster.live_batch) and any(
        percents.get(r, 0) >= thresholds[r].high for r in scarce
    )
    if (
        not scarce
        or (pressed.is_closed and pressed.unmetered)
        or is_still_evicting
        or not scarce <= given.config.oversubscription.resources
        or not all(
            _admits_what_fits(snapshot, r, given.options.batch_names[r], state) for r in scarce
        )
    ):
        return pressed
    reason = f"the offer of {pressure.listed(scarce)} now holds batch work back"
    # The offer goes by requests, so the cap stays where victims used more than they had requested.
    return pressure.lifted(pressed, reason, scarce.difference(pressed.requested_percent))


def _admits_what_fits(snapshot: Snapshot, resource: str, name: str, state: State) -> bool:
    """Whether what is published of a resource is no more than the policy's estimate."""
    estimate = state.offer.steady.get(resource)
    if estimate is None or snapshot.usage is None or resource not in snapshot.usage.node:
        return False
    return snapshot.node.allocatable.get(name, 0) <= max(estimate.value, floor.of(snapshot, name))
