"""The taint, the offer and evictions, which depend on each other. `simulate` replays these."""

from collections.abc import Mapping

from msgspec.structs import replace

from agent.config.sections import RESOURCES, Config, Policy
from agent.model.names import CPU, MEMORY
from agent.model.plan import EvictionOrder, Offer
from agent.model.snapshot import Snapshot
from agent.policy.eviction import choice, pressure
from agent.policy.eviction.pressure import PressureState
from agent.policy.memory.shortage import ShortageState
from agent.policy.offer import floor, headroom, oversubscription
from agent.policy.offer.floor import Handover
from agent.policy.offer.oversubscription import OfferState
from agent.policy.options import Options, policy_of

PAUSED = "Pumice is paused"
_CLOSED = "BE pods are being evicted for memory"
_UNWRITABLE = "the agent cannot write to cgroups, so batch limits would not hold"


def relieve(
    state: PressureState | None,
    offer: OfferState,
    snapshot: Snapshot,
    config: Config,
    options: Options,
    is_throttling: bool,
    is_short: bool = False,
) -> tuple[PressureState, list[EvictionOrder]]:
    """While memory `is_short`, only the end of the hold lifts the taint."""
    section, names = config.evicting, options.batch_names
    # Throttled batch work fills the node to the threshold by design.
    percents = pressure.percent_used(snapshot, online_cpu_only=is_throttling)
    before = state or pressure.inherited(snapshot.node, snapshot.now)
    after = pressure.follow_pods(before, snapshot, names, is_short)
    after, pressured = pressure.check(after, snapshot, section, percents)
    if after.causes and pressured is not None and not is_short:
        after = pressure.relieved(after, snapshot, section, percents)
        if offer.policy in (Policy.PEAK, Policy.FILL) and _has_followed(offer, before):
            after = _left_to_peak(after, offer, snapshot, config, options, percents)
    after = pressure.aged(after, snapshot.now, section)
    if after.has_bare_victims and not after.tainted:
        after = replace(after, has_bare_victims=False)

    due = {
        r: order
        for r in pressured or ()
        if (order := choice.for_pressure(snapshot, section, r, percents[r], after))
    }
    reason = "; ".join(pressure.explain(r, percents[r], after.hits[r], section) for r in due)
    for resource, order in due.items():
        after = pressure.pressed(after, resource, reason, snapshot.now)
        after = _note_bare(
            pressure.ordered(after, snapshot, order, resource), order, snapshot, names
        )
    if after.causes:
        after = headroom.advance(_note_unmetered(after, names), snapshot, section, names)
    return after, list(due.values())


def relieve_shortage(
    state: PressureState,
    short: ShortageState,
    order: EvictionOrder | None,
    snapshot: Snapshot,
    options: Options,
) -> PressureState:
    """Making room for online pods taints only where the offer is not enough: more may be coming."""
    if short.room_reason:
        name = options.batch_names[MEMORY]
        needs_taint = order is not None and any(
            pod.controller_uid and not (pod.uses(name) or pod.tolerates_taint)
            for pod in choice.first_victims(order, snapshot)
        )
    else:
        is_new = short.since == snapshot.now
        needs_taint = (is_new or order is not None) and any(
            pod.evictable for pod in snapshot.roster.live_batch
        )
    if needs_taint:
        state = pressure.pressed(state, MEMORY, short.room_reason or short.reason, snapshot.now)
        state = _note_bare(state, order, snapshot, options.batch_names) if order else state
    elif order and not state.causes:
        state = replace(state, reason=short.room_reason or short.reason)
    return pressure.ordered(state, snapshot, order, MEMORY, needs_taint) if order else state


def writes_taint(state: PressureState, policy: Policy) -> bool:
    return state.tainted and (policy is not Policy.FILL or state.has_bare_victims)


def offers(
    state: OfferState,
    pressed: PressureState | None,
    snapshot: Snapshot,
    config: Config,
    options: Options,
    handover: Handover | None = None,
    room_reason: str = "",
    is_starving: bool = False,
    left_cpus_percent: int = 100,
) -> dict[str, Offer]:
    """By resource name: the policy's offer, under any cap and above the floor."""
    result, policy = {}, policy_of(options, config)
    for resource in RESOURCES:
        name = options.batch_names[resource]
        offer = oversubscription.proposal(
            state, snapshot, config.oversubscription, options, resource
        )
        if resource == CPU and offer and left_cpus_percent < 100 and CPU in state.held:
            reason = f"batch work has {left_cpus_percent}% of the CPUs; {offer.reason}"
            offer = Offer(min(offer.value or 0, state.held[CPU] * left_cpus_percent // 100), reason)
        cap, kept = _cap(pressed, snapshot, config, resource, policy), handover
        if room_reason and resource == MEMORY:
            # What a preempted pod gives up is for the online pods too.
            cap, kept = Offer(0, room_reason), None
        if is_starving and resource == CPU:
            cap = Offer(0, "BE pods were evicted, since online work leaves them no CPU")
        if cap and (offer is None or not cap.value or cap.value < (offer.value or 0)):
            offer = cap if offer else Offer(0, cap.reason)
        if offer:
            result[name] = oversubscription.held_up(offer, resource, floor.of(snapshot, name, kept))
    return result


def _cap(
    pressed: PressureState | None, snapshot: Snapshot, config: Config, resource: str, policy: Policy
) -> Offer | None:
    if config.mode.pause:
        return Offer(0, PAUSED)
    if not snapshot.kernel.is_writable:
        return Offer(0, _UNWRITABLE)
    if pressed and pressed.tainted:
        return Offer(0, "the node is tainted" if writes_taint(pressed, policy) else _CLOSED)
    if pressed and resource in pressed.causes:
        target = pressure.target_percent(config.evicting, resource)
        reason = f"no more {resource} fits under {target}%, and pods were evicted for it"
        return Offer(headroom.cap(pressed, resource), reason)
    return None


def _note_bare(
    state: PressureState, order: EvictionOrder, snapshot: Snapshot, batch_names: Mapping[str, str]
) -> PressureState:
    is_bare = any(pressure.is_bare(p, batch_names) for p in choice.first_victims(order, snapshot))
    return replace(state, has_bare_victims=True) if is_bare and state.tainted else state


def _note_unmetered(state: PressureState, batch_names: Mapping[str, str]) -> PressureState:
    """No offer keeps the replacement of such a victim away."""
    found = {
        r
        for request in state.departures.requests.values()
        for r in state.causes
        if batch_names[r] not in request.pod.batch_requests
    }
    return replace(state, unmetered=state.unmetered | found) if found else state


def _has_followed(offer: OfferState, before: PressureState) -> bool:
    """Whether the offer was sampled since an earlier check under pressure."""
    if not before.causes or before.checked_at is None or offer.sampled_at is None:
        return False
    return offer.sampled_at >= before.checked_at


def _left_to_peak(
    state: PressureState,
    offer: OfferState,
    snapshot: Snapshot,
    config: Config,
    options: Options,
    percents: Mapping[str, int],
) -> PressureState:
    """`peak` and `fill` stay under the high watermark by themselves, so they need no hold."""
    if (
        not state.causes
        or (state.tainted and state.unmetered)
        or _is_still_evicting(state, snapshot, config, percents)
        or not _offer_holds(state, offer, snapshot, config, options)
    ):
        return state
    reason = f"the offer of {pressure.listed(state.causes)} now holds batch work back"
    # `peak` goes by requests, so the cap stays where victims used more than they had requested.
    return pressure.lifted(state, reason, state.causes.difference(state.requested_percent))


def _is_still_evicting(
    state: PressureState, snapshot: Snapshot, config: Config, percents: Mapping[str, int]
) -> bool:
    """Goes by use alone, since a restart or an edit counts the checks in a row anew."""
    return any(pod.evictable for pod in snapshot.roster.live_batch) and any(
        percents.get(r, 0) >= pressure.watermarks(config.evicting, r)[1] for r in state.causes
    )


def _offer_holds(
    state: PressureState, offer: OfferState, snapshot: Snapshot, config: Config, options: Options
) -> bool:
    """Whether what is published admits no more of the scarce resources than fits."""
    if not state.causes <= config.oversubscription.resources:
        return False
    if snapshot.usage is None or not state.causes <= snapshot.usage.node.keys():
        return False
    for resource in state.causes.intersection(RESOURCES):
        name = options.batch_names[resource]
        if resource not in offer.held:
            return False
        most = max(offer.held[resource], floor.of(snapshot, name))
        if snapshot.node.allocatable.get(name, 0) > most:
            return False
    return True
