"""The plan of an agent at work: runs every policy on one snapshot, and joins what they want."""

from dataclasses import replace as replace_fields

from msgspec.structs import replace

from agent.model.causes import CpuPeak, OfferWithdrawn
from agent.model.names import MANAGED_LABEL, colocation_on
from agent.model.node import Stored
from agent.model.plan import EvictionOrder, NodeGoal, Plan
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Statement, warning
from agent.policy import advice, caps, floor, holds, network, offer, retirement, victims
from agent.policy.cgroup import planner, priority, throttle
from agent.policy.cgroup.inputs import NodeInput, TakenCpus
from agent.policy.cgroup.planner import Planned
from agent.policy.cgroup.throttle import ThrottleState
from agent.policy.cpu import back_off, minimum, yielding
from agent.policy.cpu.back_off import BackOffState
from agent.policy.cpu.starvation import StarvationState
from agent.policy.given import Given
from agent.policy.modes.base import Policy, Ruling
from agent.policy.options import Feature
from agent.policy.state import State
from cgroups.model import Manner

_UNTHROTTLED, _NOTHING_PLANNED = ThrottleState(), Planned()
_NO_BACK_OFF, _NO_STARVATION = BackOffState(), StarvationState()


def plan(given: Given, policy: Policy, state: State) -> tuple[Plan, State]:
    snapshot, config, options, active = given
    state = _throttle(given, _without_leftovers(given, policy, state))
    node = planner.input_of(snapshot, config, active, options.tunes_host, policy.cpu_limits)
    state, notes = _share_cpus(snapshot, node, state)
    if (retiring := retirement.advance(state.retirement, snapshot)) != state.retirement:
        state = replace(state, retirement=retiring, withdrawn_at=None)
    ruling, state = policy.decide(given, state)
    state, withdrawals = _evict_for_withdrawal(given, state)
    shaping, network_warnings = (
        network.shaping(snapshot, config.network_qos, config.mode.pause)
        if Feature.NETWORK_QOS in active
        else (None, [])
    )
    planned = _plan_cgroups(snapshot, node, state)
    features, tuning_warnings = _tuning(snapshot, node)
    wanted = Plan(
        node=_node_goal(given, state, ruling),
        cgroups=planned.plans,
        yielding=planned.yielding,
        host_features=features,
        # What the agent last saw may be stale, and only an emergency can't wait to be sure.
        evictions=(*ruling.evictions, *withdrawals) if snapshot.is_current else (),
        may_evict=state.may_evict and snapshot.is_current,
        shaping=shaping,
        statements=(
            *notes,
            *holds.of(snapshot, active, state),
            *network_warnings,
            *advice.warnings(snapshot, active),
            *tuning_warnings,
            *planned.warnings,
        ),
    )
    return wanted, replace(state, planned=planned)


def _without_leftovers(given: Given, policy: Policy, state: State) -> State:
    """Forgets what was gathered under another policy, or for a feature that is now off."""
    is_sold = Feature.OVERSUBSCRIPTION in given.active
    is_same = is_sold and state.offer.estimated_by == policy.name
    return replace(
        state,
        offer=state.offer if is_sold else state.offer.history,
        starvation=state.starvation
        if is_same and Feature.EVICTION in given.active
        else _NO_STARVATION,
    )


def _plan_cgroups(snapshot: Snapshot, node: NodeInput, state: State) -> Planned:
    if not (snapshot.cgroups or snapshot.tiers):
        return _NOTHING_PLANNED
    least = state.cpu_peak.minimum
    if state.throttle.caps or least.grants:
        node = replace_fields(
            node,
            caps=minimum.with_throttle(least, state.throttle.caps),
            caps_reason=CpuPeak() if least.caps else state.throttle.caps_cause or "",
            minimum=least,
        )
    backed, cores = state.back_off, snapshot.cores
    if backed.cpus and cores:
        taken = TakenCpus(backed.cpus, cores.usable, cores.shared, backed.cause or "")
        node = replace_fields(node, taken_cpus=taken)
    return planner.plan(node, state.planned)


def _throttle(given: Given, state: State) -> State:
    snapshot, config, _, active = given
    throttled = _UNTHROTTLED
    if Feature.CPU_THROTTLE in active:
        throttled = throttle.advance(state.throttle, snapshot, config.cpu_throttling)
    return replace(state, handover=floor.advance(state.handover, snapshot), throttle=throttled)


def _share_cpus(snapshot: Snapshot, node: NodeInput, state: State) -> tuple[State, list[Statement]]:
    config, backed, peak = node.platform.config, _NO_BACK_OFF, minimum.NO_PEAK
    notes: list[Statement] = []
    if Feature.CPU_QOS in node.platform.active:
        least, is_short = config.cpu_throttling.min_pod_millicores, state.shortage.since is not None
        peak = minimum.advance(state.cpu_peak, snapshot, least, is_short)
        if snapshot.waits:
            is_idle = priority.manner(node.platform) is Manner.IDLE
            backed, notes = back_off.advance(state.back_off, snapshot, config, is_idle)
    return replace(state, back_off=backed, cpu_peak=peak), notes


def _tuning(snapshot: Snapshot, node: NodeInput) -> tuple[frozenset[str], list[Statement]]:
    platform, kernel = node.platform, snapshot.kernel
    if not (platform.tunes_host and priority.manner(platform) and kernel.shows_processes):
        return frozenset(), []
    if why := yielding.why_not_tuned(kernel.release, kernel.why_untunable):
        message = f"Cannot tune the scheduler: {why}"
        return frozenset(), [warning(platform.node, EventReason.HOST_TUNING_FAILED, message)]
    has_batch = any(pod.running_ids for pod in snapshot.roster.live_batch)
    return yielding.host_features(kernel) if has_batch else frozenset(), []


def _evict_for_withdrawal(given: Given, state: State) -> tuple[State, list[EvictionOrder]]:
    snapshot, config, options, active = given
    is_sold, retiring = Feature.OVERSUBSCRIPTION in active, state.retirement
    if config.mode.pause or (is_sold and not retiring.evicts):
        return replace(state, withdrawn_at=None), []
    last_at = state.withdrawn_at
    is_due = last_at is None or snapshot.now - last_at >= config.evicting.monitor_interval_s
    if not is_due or Feature.EVICTION not in options.supported:
        return state, []
    cause = (is_sold and retiring.cause) or OfferWithdrawn()
    order = victims.for_withdrawal(snapshot, config.evicting, snapshot.node.stored.published, cause)
    order = order and replace_fields(order, is_emergency=retiring.is_urgent)
    return (replace(state, withdrawn_at=snapshot.now), [order]) if order else (state, [])


def _node_goal(given: Given, state: State, ruling: Ruling) -> NodeGoal:
    snapshot, config, options, active = given
    node, offers = snapshot.node, ruling.offers
    for name in node.stored.published:
        if name not in offers and node.has_resource(name):
            offers[name] = offer.withdrawal(snapshot, name)
    published = set(offers)
    if Feature.OVERSUBSCRIPTION in active:
        published.update(options.batch_names.values())
    if pressed := state.pressure:
        scarce, aftermath = tuple(sorted(pressed.scarce)), pressed.aftermath
        tainted, reason = ruling.is_tainted, pressed.reason
        if aftermath and pressed.is_closed and not tainted:
            aftermath = replace(aftermath, is_closed=True)
    else:
        ours = Feature.EVICTION in options.supported or bool(node.stored.pressure)
        reason = caps.PAUSED if config.mode.pause else "eviction is switched off"
        scarce, aftermath, tainted = (), None, node.tainted and not ours
        if config.mode.pause and Feature.OVERSUBSCRIPTION in active:
            # A pause ends the hold but not the cap, or the victims would be back when it is over.
            scarce, left = node.stored.pressure, node.stored.aftermath
            aftermath = left and replace(left, held_from_s=None, is_closed=False)
    stored = Stored(tuple(sorted(published)), scarce, aftermath)
    managed = (
        colocation_on(node.labels)
        or stored.encode() is not None
        # Local changes keep the label, but do not bring it to a node that never opted in.
        or (snapshot.has_local_changes and MANAGED_LABEL in node.labels)
    )
    return NodeGoal(node, managed, stored, tainted, reason, offers)
