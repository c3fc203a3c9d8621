"""When the node is under pressure, and for how long it stays closed to batch work.

    calm --an eviction is due--> closed --the hold ends--> capped --use is low--> calm

While the node is closed the offer is at its floor, and the policy says whether it is tainted too.
While it is capped, `headroom` says what may be offered of the resources that were scarce. Each
eviction starts the hold anew, and nothing else does, since a taint keeps online pods away too.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from agent.config.sections import RESOURCES, Evicting
from agent.model.causes import Cause, HighUse, PodEvicted
from agent.model.names import CPU, MEMORY
from agent.model.node import Aftermath, NodeView
from agent.model.plan import EvictionOrder
from agent.model.snapshot import LeavingSince, Snapshot
from agent.model.workload import Workload
from agent.policy.pressure import departures
from agent.policy.pressure.departures import Departures, Request

# Stopping right at the threshold would bring the next eviction with the next ripple.
MARGIN_PERCENT = 5
CALM = "no resource is under pressure"
# A pod that requested at least this share of its use counts as having requested all of it.
_HONEST_PERCENT = 90


class Threshold(NamedTuple):
    """When a policy evicts for one resource, in percent of allocatable."""

    low: int  # At or under it, the node opens again.
    high: int
    cause: type[HighUse]

    @property
    def target(self) -> int:
        """Where evictions stop, and how far the node is filled again afterwards."""
        return max(0, self.high - MARGIN_PERCENT)


# By resource. No use of a resource that is missing evicts a pod.
Thresholds = Mapping[str, Threshold]


class PressureState(Struct, frozen=True):
    rules: tuple[Evicting, Thresholds] | None = None  # The checks were counted under these.
    checked_at: float | None = None
    hits: Mapping[str, int] = {}  # Checks in a row at or over the threshold.
    scarce: frozenset[str] = frozenset()  # Resources that have not come down since an eviction.
    is_closed: bool = False
    # A victim had no batch resources, so the offer cannot keep its replacement away.
    has_bare_victims: bool = False
    reason: Cause | str = CALM
    held_from: float | None = None  # The last eviction or, before any, the closing.
    is_refused: bool = False  # No eviction has followed the last order.
    departures: Departures = field(default_factory=Departures)
    # By a BE pod's UID and its grace period, so that a pod that is hurried starts anew.
    leaving_since: LeavingSince = {}
    # Scarce resources that a BE pod has used without requesting them as batch resources.
    unmetered: frozenset[str] = frozenset()
    # By resource: what the last victims used, and the least share of that which one had requested.
    evicted: Mapping[str, int] = {}
    requested_percent: Mapping[str, int] = {}
    # By resource: the latest readings of what may be offered, oldest first, and when the last was.
    fits: Mapping[str, tuple[int, ...]] = {}
    fitted_at: Mapping[str, float] = {}

    @property
    def aftermath(self) -> Aftermath | None:
        """What a successor needs to carry on."""
        if not self.scarce:
            return None
        return Aftermath(
            None if self.held_from is None else int(self.held_from),
            tuple(sorted(self.unmetered)),
            dict(sorted(self.evicted.items())),
            dict(sorted(self.requested_percent.items())),
        )


def inherited(node: NodeView, now: float) -> PressureState:
    """Carries on from an earlier agent. Volcano's taint names no cause, so both count."""
    scarce = frozenset(node.stored.pressure or (RESOURCES if node.tainted else ()))
    reason = f"an earlier agent found {listed(scarce)} under pressure"
    left = (node.stored.aftermath if scarce else None) or Aftermath()
    # The clock starts again with the machine, and then that can only make the hold longer, once.
    held_from = now if left.held_from_s is None else min(now, left.held_from_s)
    return PressureState(
        scarce=scarce,
        is_closed=node.tainted or left.is_closed,
        has_bare_victims=node.tainted,
        reason=reason,
        held_from=held_from if node.tainted or left != Aftermath() else None,
        is_refused=left.held_from_s is not None,
        unmetered=scarce.intersection(left.unmetered),
        evicted={r: amount for r, amount in left.evicted.items() if r in scarce},
        requested_percent={r: share for r, share in left.requested_percent.items() if r in scarce},
    )


def percent_used(snapshot: Snapshot, online_cpu_only: bool) -> dict[str, int]:
    """The use that is compared with the thresholds."""
    if snapshot.usage is None:
        return {}
    used, allocatable = dict(snapshot.usage.node), snapshot.node.allocatable
    if online_cpu_only and CPU in used:
        used[CPU] = max(0, used[CPU] - snapshot.usage.batch_millicores)
    if MEMORY in used:
        used[MEMORY] = max(0, used[MEMORY] - snapshot.usage.droppable_bytes)
    return {r: used[r] * 100 // allocatable[r] for r in used if allocatable.get(r)}


def follow_pods(
    state: PressureState, snapshot: Snapshot, batch_names: Mapping[str, str], is_short: bool
) -> PressureState:
    if snapshot.roster.leaving_batch or state.leaving_since:
        state = replace(state, leaving_since=snapshot.leaving_since(state.leaving_since))
    followed, evicted = departures.advance(state.departures, snapshot, is_short)
    if followed is not state.departures:
        state = replace(state, departures=followed)
    for request in evicted if state.scarce else ():
        state = _after_eviction(state, request, snapshot.now, batch_names)
    return state


def check(
    state: PressureState,
    snapshot: Snapshot,
    config: Evicting,
    thresholds: Thresholds,
    percents: Mapping[str, int],
) -> tuple[PressureState, tuple[str, ...] | None]:
    """Also returns the resources that have been high for long enough, or None between checks."""
    if state.rules != (rules := (config, thresholds)):
        state = replace(state, rules=rules, hits={}, checked_at=None, fits={}, fitted_at={})
    if unwatched := state.scarce.difference(thresholds):
        rest = lifted(state, f"no use of {listed(unwatched)} evicts a pod any more", unwatched)
        is_closed = state.is_closed and bool(rest.scarce)
        state = replace(rest, is_closed=is_closed, reason=(state if is_closed else rest).reason)
    if not snapshot.is_current:  # Pressure must be seen again once the settings and pods are known.
        return replace(state, hits={}, checked_at=None), None
    if snapshot.usage is None:
        return state, None
    if state.checked_at is None:
        return replace(state, checked_at=snapshot.usage.measured_at), None
    if not snapshot.usage.is_due(state.checked_at, config.monitor_interval_s):
        return state, None
    hits, measured = dict(state.hits), [r for r in percents if r in thresholds]
    for resource in measured:
        is_high = percents[resource] >= thresholds[resource].high
        hits[resource] = hits.get(resource, 0) + 1 if is_high else 0
    pressured = tuple(r for r in measured if hits[r] >= config.high_usage_count_limit)
    return replace(state, checked_at=snapshot.usage.measured_at, hits=hits), pressured


def pressed(state: PressureState, resource: str, reason: Cause, now: float) -> PressureState:
    """Closes the node ahead of an eviction, unless the last closing waited for one in vain."""
    state = replace(state, scarce=state.scarce | {resource})
    if state.is_closed:
        return replace(state, reason=reason)
    if state.is_refused:
        return state
    evicted = {r: amount for r, amount in state.evicted.items() if r != resource}
    return replace(state, is_closed=True, reason=reason, held_from=now, evicted=evicted)


def ordered(
    state: PressureState,
    snapshot: Snapshot,
    order: EvictionOrder,
    resource: str,
    closes: bool = True,
) -> PressureState:
    """Notes an order, so that the pods' departure is known for an eviction."""
    return replace(
        state,
        scarce=state.scarce | {resource},
        is_refused=state.is_refused or closes,
        departures=departures.requested(state.departures, snapshot, order, resource, closes),
    )


def aged(state: PressureState, now: float, config: Evicting) -> PressureState:
    """Ends the hold. That takes no reading, or a failed one would close the node for good."""
    if state.held_from is None:
        return state
    held_s = now - state.held_from
    if state.requested_percent and held_s >= departures.REMEMBERED_S:
        state = replace(state, requested_percent={})
    if not state.is_closed or held_s < config.taint_hold_s:
        return state
    reason = f"no pod was evicted for {config.taint_hold_s} s"
    return replace(state, is_closed=False, reason=reason)


def relieved(
    state: PressureState, snapshot: Snapshot, thresholds: Thresholds, percents: Mapping[str, int]
) -> PressureState:
    """At low use the node opens. The cap goes too, if the victims would fit again."""
    low = [r for r in sorted(state.scarce) if r in percents and percents[r] <= thresholds[r].low]
    if not low or (state.is_closed and len(low) < len(state.scarce)):
        return state
    reason = "; ".join(f"{r} use is {percents[r]}%, at or under {thresholds[r].low}%" for r in low)
    over = (
        r
        for r in low
        if percents[r] + state.evicted.get(r, 0) * 100 // snapshot.node.allocatable[r]
        < thresholds[r].high
    )
    return lifted(state, reason, frozenset(over))


def lifted(state: PressureState, reason: str, over: Collection[str]) -> PressureState:
    """Opens the node, and ends the cap of the resources that are `over`."""
    scarce = state.scarce.difference(over)
    return replace(
        state,
        scarce=scarce,
        is_closed=False,
        reason=reason,
        held_from=state.held_from if scarce else None,
        is_refused=state.is_refused and bool(scarce),
        unmetered=state.unmetered & scarce,
        evicted={r: each for r, each in state.evicted.items() if r in scarce},
        requested_percent={r: each for r, each in state.requested_percent.items() if r in scarce},
        fits={r: each for r, each in state.fits.items() if r in scarce},
    )


def is_bare(pod: Workload, batch_names: Mapping[str, str]) -> bool:
    """Whether it requests no batch resource."""
    return pod.batch_requests.keys().isdisjoint(batch_names.values())


def listed(resources: Iterable[str]) -> str:
    return " or ".join(sorted(resources))


def _after_eviction(
    state: PressureState, request: Request, now: float, batch_names: Mapping[str, str]
) -> PressureState:
    evicted, shares, fits = dict(state.evicted), dict(state.requested_percent), dict(state.fits)
    # What a hog took says nothing of the next pods.
    for resource in () if request.is_hog else state.scarce.intersection(request.frees):
        used = request.frees[resource]
        if not (requested := request.pod.batch_requests.get(batch_names[resource])):
            continue
        evicted[resource] = evicted.get(resource, 0) + used
        if requested * 100 < used * shares.get(resource, _HONEST_PERCENT):
            shares[resource] = max(1, requested * 100 // used)
            fits.pop(resource, None)
    state = replace(state, evicted=evicted, requested_percent=shares, fits=fits)
    if request.closes and is_bare(request.pod, batch_names):
        state = replace(state, has_bare_victims=True)
    if not request.closes:
        return state if state.is_closed else replace(state, held_from=now)
    reason = state.reason if state.is_closed else PodEvicted(request.pod.reference)
    return replace(state, is_closed=True, reason=reason, held_from=now, is_refused=False)
