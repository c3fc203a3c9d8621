"""Joins the parts of this package, and adds what they want to any plan.

Services need this for as long as batch work holds memory that was sold to it. So it goes on in a
pause, in a dry run, after the node's labels are removed, and while an uninstall waits.
"""

from dataclasses import replace as replace_fields

from msgspec.structs import replace

from agent.config.sections import Config
from agent.model.memo import remember_last
from agent.model.names import MEMORY, oversubscription_on
from agent.model.node import NodeView
from agent.model.plan import Plan, PodPlan, Setting, Signals
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Importance, Statement, warning
from agent.model.story import Kind
from agent.model.wording import amount
from agent.model.workload import Workload
from agent.policy.given import Given
from agent.policy.memory import emergency, hogs, kills, reserve
from agent.policy.memory.clamp import Clamp
from agent.policy.memory.emergency import NO_EMERGENCY
from agent.policy.memory.hogs import NO_HOGS
from agent.policy.memory.kills import Reason
from agent.policy.memory.reserve import ShortageState
from agent.policy.options import Feature, Options
from agent.policy.pressure.departures import Departures
from agent.policy.state import State
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, PodGroups, is_tighter, memory_limit_bytes

_POD_LIMIT = ("", Knob.MEMORY_LIMIT)
_NO_SHORTAGE, _NO_DEPARTURES = ShortageState(), Departures()


def is_on(
    node: NodeView,
    pods: tuple[Workload, ...],
    config: Config,
    options: Options,
    active: frozenset[Feature],
) -> bool:
    if Feature.MEMORY_QOS in active:
        return True
    is_allowed = Feature.MEMORY_QOS in options.supported and config.memory_qos.enable
    return is_allowed and has_buyers(node.stored.published, pods)


@remember_last
def has_buyers(published: tuple[str, ...], pods: tuple[Workload, ...]) -> bool:
    """Whether a BE pod still uses a batch resource that Pumice published."""
    return any(pod.is_batch and any(map(pod.uses, published)) for pod in pods)


def advance(given: Given, state: State) -> State:
    snapshot, config, options, active = given
    node, short, urgent, found = snapshot.node, _NO_SHORTAGE, NO_EMERGENCY, NO_HOGS
    if is_on(node, snapshot.pods, config, options, active):
        window_s = config.evicting.monitor_interval_s * config.evicting.high_usage_count_limit
        found = hogs.advance(state.hogs, snapshot, window_s)
        expected = state.offer.replicas
        short = reserve.advance(state.shortage, snapshot, config, expected, bool(found.uids))
    if state.emergency.kills or (
        short.since is not None
        and Feature.EVICTION in options.supported
        and (oversubscription_on(node.labels) or has_buyers(node.stored.published, snapshot.pods))
    ):
        departures = state.pressure.departures if state.pressure else _NO_DEPARTURES
        urgent = emergency.advance(state.emergency, given, short, found, departures)
    return replace(
        state,
        shortage=short,
        hogs=found,
        emergency=urgent,
        shortage_just_ended=state.shortage.since is not None and short.since is None,
    )


def added(plan: Plan, snapshot: Snapshot, state: State) -> Plan:
    """The plan with the clamps, kills, evictions and reclaims of a shortage."""
    short, urgent, reclaims = state.shortage, state.emergency, reserve.reclaims(snapshot)
    if short.since is None and not urgent.kills:
        return replace_fields(plan, reclaims=reclaims) if reclaims else plan
    cgroups, told = dict(plan.cgroups), list(plan.statements)
    for pod in snapshot.pods:
        clamp, kill = short.clamps.get(pod.uid), urgent.kills.get(pod.uid)
        groups, own = snapshot.cgroups.get(pod.uid), cgroups.get(pod.uid) or PodPlan({})
        # A pod can become an online one while a failed reading keeps its clamp.
        if not pod.is_batch or pod.gone_for_scheduler:
            continue
        if clamp and not pod.finished:
            told.append(_told(pod, clamp, short))
        if groups is None:
            continue
        if clamp:
            cgroups[pod.uid] = own = _clamped(own, pod, groups, clamp, short)
        if kill and kill.is_under_way(snapshot.now) and short.since is not None:
            signals = replace_fields(own.signals, why_killed=kill.reason.value)
            cgroups[pod.uid] = replace_fields(own, signals=signals)
            if kill.reason is not Reason.NO_TIME:
                what, event = "Its processes were killed", EventReason.KILLED_FOR_MEMORY
                told.append(warning(pod.reference, event, what, kill.reason.value))
    if short.clamps and short.low_since is not None:
        what = "BE pods may not grow"
        told.append(
            warning(snapshot.node.reference, EventReason.MEMORY_SHORT, what, short.cause or "")
        )
    orders = *kills.evictions(urgent.kills, snapshot), *filter(None, [urgent.order])
    return replace_fields(
        plan,
        cgroups=cgroups,
        reclaims=reclaims,
        evictions=(*orders, *plan.evictions),
        may_evict=plan.may_evict or urgent.ordered_at is not None or bool(orders),
        statements=tuple(told),
    )


def _clamped(
    own: PodPlan, pod: Workload, groups: PodGroups, clamp: Clamp, short: ShortageState
) -> PodPlan:
    """Its processes stay stopped until a limit that takes over is in force."""
    settings, planned, stopped = own.settings, own.settings.get(_POD_LIMIT), clamp.stopped
    if clamp.limited_at is not None:
        if not planned or is_tighter(clamp.limit_bytes, planned.value):
            native = memory_limit_bytes(pod.limits.pod.native.memory_limit if pod.limits else None)
            why = f"it kept growing; {short.cause}"
            settings = settings | {
                _POD_LIMIT: Setting(clamp.limit_bytes, why, native, is_maximum=True)
            }
        in_force = (g.values.get(Knob.MEMORY_LIMIT, UNLIMITED) for g in groups.groups if not g.path)
        if not is_tighter(clamp.limit_bytes, next(in_force, UNLIMITED)):
            stopped = frozenset()
    return replace_fields(own, settings=settings, signals=Signals(stopped, short.cause or ""))


def _told(pod: Workload, clamp: Clamp, short: ShortageState) -> Statement:
    what = f"it may hold {amount(MEMORY, clamp.limit_bytes)} of memory"
    if clamp.limited_at is not None:
        what += ", which is now its memory limit"
    elif clamp.stopped:
        what += f"; {len(clamp.stopped)} of its processes are stopped"
    return Statement(
        pod.reference,
        what,
        short.cause or "",
        Importance.QUIET,
        kind=Kind.CLAMPED,
        figures={"limit_bytes": clamp.limit_bytes},
        ending="it may grow again",
    )
