"""The plan of an agent at work: runs every policy on one snapshot, and joins what they want."""

from collections.abc import Iterator, Set
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from agent.config.sections import Config, Policy
from agent.model.names import CPU, MANAGED_LABEL, colocation_on
from agent.model.node import Stored
from agent.model.plan import EvictionOrder, NodeGoal, Notice, Offer, Plan, Remark
from agent.model.snapshot import Snapshot
from agent.policy import advice, holds, network
from agent.policy.cgroup import planner, priority, throttle
from agent.policy.cgroup.inputs import NodeInput, TakenCpus
from agent.policy.cgroup.planner import Planned
from agent.policy.cgroup.throttle import ThrottleState
from agent.policy.cpu import back_off, minimum, yielding
from agent.policy.cpu.back_off import BackOffState
from agent.policy.eviction import choice, emergency, starvation
from agent.policy.eviction.starvation import StarvationState
from agent.policy.memory import shortage
from agent.policy.memory.shortage import ShortageState
from agent.policy.offer import floor, harvest, oversubscription
from agent.policy.offer.oversubscription import OfferState
from agent.policy.options import Feature, Options, policy_of
from agent.policy.state import State
from cgroups.model import Manner

_EMERGENCY_ORDER_INTERVAL_S = 0.2
_UNTHROTTLED, _NO_SHORTAGE, _NOTHING_PLANNED = ThrottleState(), ShortageState(), Planned()
_NO_BACK_OFF, _NO_STARVATION = BackOffState(), StarvationState()


def plan(
    snapshot: Snapshot, config: Config, options: Options, active: frozenset[Feature], state: State
) -> tuple[Plan, State]:
    if (handover := floor.advance(state.handover, snapshot)) is not state.handover:
        state = replace(state, handover=handover)
    state = _hold_batch_back(snapshot, config, active, state)
    given = planner.input_of(snapshot, config, active, options.tunes_host)
    state, remarks = _share_cpus(snapshot, given, state)
    state, orders = _relieve_pressure(snapshot, config, options, active, state)
    state = replace(state, offer=_sample(snapshot, config, options, active, state))
    state, starved = _relieve_starvation(snapshot, config, options, active, state)
    orders += starved
    offers = _offers(snapshot, config, options, active, state)
    if config.mode.pause or Feature.OVERSUBSCRIPTION in active:
        state = replace(state, withdrawn_at=None)
    elif Feature.EVICTION in options.supported:
        state, withdrawal_orders = _evict_for_withdrawal(snapshot, config, state)
        orders += withdrawal_orders
    shaping, notices = (
        network.shaping(snapshot, config.network_qos, config.mode.pause)
        if Feature.NETWORK_QOS in active
        else (None, [])
    )
    planned, throttled = _plan_cgroups(snapshot, given, state), state.throttle
    features, tuning_notices = _tuning(snapshot, given)
    notices += [
        *advice.notices(snapshot, active),
        *_holding_notices(snapshot, state),
        *tuning_notices,
    ]
    wanted = Plan(
        node=_node_goal(snapshot, config, options, active, state, offers),
        cgroups=planned.plans,
        yielding=planned.yielding,
        host_features=features,
        remarks=tuple(remarks),
        reclaims=() if config.mode.pause else shortage.reclaims(snapshot),
        evictions=tuple(orders),
        may_evict=state.may_evict,
        budget=Offer(throttled.budget, throttled.reason) if throttled.caps else None,
        shaping=shaping,
        notices=(*notices, *planned.notices),
        holds=holds.of(snapshot, active, state),
    )
    return wanted, replace(state, planned=planned)


def _plan_cgroups(snapshot: Snapshot, given: NodeInput, state: State) -> Planned:
    if not (snapshot.cgroups or snapshot.tiers):
        return _NOTHING_PLANNED
    least = state.peak.minimum
    if state.throttle.caps or state.shortage.clamps or least.grants:
        given = replace_fields(
            given,
            caps=minimum.with_throttle(least, state.throttle.caps),
            caps_reason=minimum.PEAK_REASON if least.caps else state.throttle.caps_reason,
            clamps=state.shortage.clamps,
            clamps_reason=state.shortage.reason,
            minimum=least,
        )
    backed, cores = state.back_off, snapshot.cores
    if backed.cpus and cores:
        taken = TakenCpus(backed.cpus, cores.usable, cores.shared, backed.reason)
        given = replace_fields(given, taken_cpus=taken)
    return planner.plan(given, state.planned)


def _hold_batch_back(
    snapshot: Snapshot, config: Config, active: Set[Feature], state: State
) -> State:
    throttled, short = _UNTHROTTLED, _NO_SHORTAGE
    if Feature.CPU_THROTTLE in active:
        throttled = throttle.advance(state.throttle, snapshot, config.cpu_throttling)
    if Feature.MEMORY_QOS in active and not config.mode.pause:
        short = shortage.advance(state.shortage, snapshot, config)
    ended = state.shortage.since is not None and short.since is None
    return replace(state, throttle=throttled, shortage=short, shortage_just_ended=ended)


def _holding_notices(snapshot: Snapshot, state: State) -> Iterator[Notice]:
    if state.shortage.clamps:
        message = f"BE pods may not grow, because {state.shortage.reason}"
        yield Notice(snapshot.node.reference, "MemoryShort", message)
    if state.back_off.cpus:
        message = f"Cores are taken from BE pods, because {state.back_off.reason}"
        yield Notice(snapshot.node.reference, "BatchBackedOff", message)


def _share_cpus(snapshot: Snapshot, given: NodeInput, state: State) -> tuple[State, list[Remark]]:
    config, backed, peak, remarks = (
        given.platform.config,
        _NO_BACK_OFF,
        minimum.NO_PEAK,
        list[Remark](),
    )
    if Feature.CPU_QOS in given.platform.active:
        least, is_short = config.cpu_throttling.min_pod_millicores, state.shortage.since is not None
        peak = minimum.advance(state.peak, snapshot, least, is_short)
        if snapshot.waits:
            is_idle = priority.manner(given.platform) is Manner.IDLE
            backed, remarks = back_off.advance(state.back_off, snapshot, config, is_idle)
    return replace(state, back_off=backed, peak=peak), remarks


def _tuning(snapshot: Snapshot, given: NodeInput) -> tuple[frozenset[str], list[Notice]]:
    platform, kernel = given.platform, snapshot.kernel
    if not (platform.tunes_host and priority.manner(platform) and kernel.shows_processes):
        return frozenset(), []
    if why := yielding.why_not_tuned(kernel.release, kernel.why_untunable):
        message = f"Cannot tune the scheduler: {why}"
        return frozenset(), [Notice(platform.node, "HostTuningFailed", message)]
    has_batch = any(pod.running_ids for pod in snapshot.roster.live_batch)
    return yielding.host_features(kernel) if has_batch else frozenset(), []


def _relieve_pressure(
    snapshot: Snapshot, config: Config, options: Options, active: Set[Feature], state: State
) -> tuple[State, list[EvictionOrder]]:
    if Feature.EVICTION not in active:
        return replace(state, pressure=None), []
    short, last_at = state.shortage, state.emergency_order_at
    after, orders = harvest.relieve(
        state.pressure,
        state.offer,
        snapshot,
        config,
        options,
        is_throttling=Feature.CPU_THROTTLE in active,
        is_short=short.since is not None or bool(short.room_reason),
    )
    if short.since is None:
        last_at = None
    elif (
        short.is_settling
        or last_at is None
        or snapshot.now - last_at >= _EMERGENCY_ORDER_INTERVAL_S
    ):
        urgent = emergency.order(snapshot, config, short, after)
        urgent = urgent and choice.useful_first(urgent, snapshot, after)
        after = harvest.relieve_shortage(after, short, urgent, snapshot, options)
        orders, last_at = [urgent, *orders] if urgent else orders, snapshot.now
    return replace(state, pressure=after, emergency_order_at=last_at), orders


def _sample(
    snapshot: Snapshot, config: Config, options: Options, active: Set[Feature], state: State
) -> OfferState:
    if Feature.OVERSUBSCRIPTION in active:
        return oversubscription.advance(state.offer, snapshot, config, options)
    return state.offer.history


def _relieve_starvation(
    snapshot: Snapshot, config: Config, options: Options, active: Set[Feature], state: State
) -> tuple[State, list[EvictionOrder]]:
    offer, before = state.offer, state.starvation
    history = offer.peak.histories.get(CPU)
    if offer.policy is not Policy.FILL or Feature.EVICTION not in active or history is None:
        return state if before is _NO_STARVATION else replace(state, starvation=_NO_STARVATION), []
    if history.sampled_at == before.sampled_at or history.sampled_at != snapshot.now:
        return state, []
    name = options.batch_names[CPU]
    withheld = max(history.level, 1000 * state.back_off.cpus.bit_count())
    after, order = starvation.advance(before, snapshot, config, withheld, name)
    return replace(state, starvation=after), [order] if order else []


def _offers(
    snapshot: Snapshot, config: Config, options: Options, active: Set[Feature], state: State
) -> dict[str, Offer]:
    offers: dict[str, Offer] = {}
    if Feature.OVERSUBSCRIPTION in active:
        offers = harvest.offers(
            state.offer,
            state.pressure,
            snapshot,
            config,
            options,
            state.handover,
            state.shortage.room_reason,
            state.starvation.is_closed,
            state.back_off.left_percent,
        )
    for name in snapshot.node.stored.published:
        if name not in offers and snapshot.node.has_resource(name):
            offers[name] = oversubscription.withdrawal(snapshot, name)
    return offers


def _evict_for_withdrawal(
    snapshot: Snapshot, config: Config, state: State
) -> tuple[State, list[EvictionOrder]]:
    last_at = state.withdrawn_at
    if last_at is not None and snapshot.now - last_at < config.evicting.monitor_interval_s:
        return state, []
    order = choice.for_withdrawal(snapshot, config.evicting, snapshot.node.stored.published)
    return (replace(state, withdrawn_at=snapshot.now), [order]) if order else (state, [])


def _node_goal(
    snapshot: Snapshot,
    config: Config,
    options: Options,
    active: Set[Feature],
    state: State,
    offers: dict[str, Offer],
) -> NodeGoal:
    node = snapshot.node
    published = set(offers)
    if Feature.OVERSUBSCRIPTION in active:
        published.update(options.batch_names.values())
    if pressed := state.pressure:
        causes, aftermath = tuple(sorted(pressed.causes)), pressed.aftermath
        tainted, reason = harvest.writes_taint(pressed, policy_of(options, config)), pressed.reason
    else:
        ours = Feature.EVICTION in options.supported or bool(node.stored.pressure)
        reason = harvest.PAUSED if config.mode.pause else "eviction is switched off"
        causes, aftermath, tainted = (), None, node.tainted and not ours
        if config.mode.pause and Feature.OVERSUBSCRIPTION in active:
            # A pause ends the hold but not the cap, or the victims would be back when it is over.
            causes, left = node.stored.pressure, node.stored.aftermath
            aftermath = left and replace(left, held_from_s=None)
    stored = Stored(tuple(sorted(published)), causes, aftermath)
    managed = (
        colocation_on(node.labels)
        or stored.encode() is not None
        # Local changes keep the label, but do not bring it to a node that never opted in.
        or (snapshot.has_local_changes and MANAGED_LABEL in node.labels)
    )
    return NodeGoal(node, managed, stored, tainted, reason, offers)
