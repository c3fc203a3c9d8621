"""When the node is under pressure, and for how long it stays tainted.

    calm --an eviction is due--> tainted --the hold ends--> capped --low watermark--> calm

While it is tainted the offer is at its floor. While it is capped, `headroom` says what may be
offered of the resources that were scarce. Each eviction starts the hold anew, and nothing else
does, since the taint keeps online pods away too. Under `fill` a tainted node is mostly only closed
to batch work, by its offer, and the Node gets no taint.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from agent.config.sections import RESOURCES, Evicting
from agent.model.names import CPU, MEMORY
from agent.model.node import Aftermath, NodeView
from agent.model.plan import EvictionOrder
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.eviction import departures
from agent.policy.eviction.departures import Departures, Request

# Stopping right at the watermark would bring the next eviction with the next ripple.
MARGIN_PERCENT = 5
NO_WATERMARK = 10**9
# A pod that requested at least this share of its use counts as having requested all of it.
_HONEST_PERCENT = 90


class PressureState(Struct, frozen=True):
    config: Evicting | None = None
    checked_at: float | None = None
    hits: Mapping[str, int] = {}  # Checks in a row at the high watermark.
    causes: frozenset[str] = frozenset()  # Resources that have not come down since an eviction.
    tainted: bool = False
    # The offer could not keep a victim's replacement away. Only then does `fill` write the taint.
    has_bare_victims: bool = False
    reason: str = "no resource is under pressure"
    held_from: float | None = None  # The last eviction or, before any, the start of the taint.
    is_refused: bool = False  # No eviction has followed the last order.
    departures: Departures = field(default_factory=Departures)
    # By a BE pod's UID and its grace period, so that a pod that is hurried starts anew.
    leaving_since: Mapping[tuple[str, int], float] = {}
    # Causes that a BE pod has used without requesting them as batch resources.
    unmetered: frozenset[str] = frozenset()
    # By cause: what the last victims used, and the least share of that which one had requested.
    evicted: Mapping[str, int] = {}
    requested_percent: Mapping[str, int] = {}
    # By cause: the latest readings of what may be offered, oldest first, and when the last was.
    fits: Mapping[str, tuple[int, ...]] = {}
    fitted_at: Mapping[str, float] = {}

    @property
    def aftermath(self) -> Aftermath | None:
        """What a successor needs to carry on."""
        if not self.causes:
            return None
        return Aftermath(
            None if self.held_from is None else int(self.held_from),
            tuple(sorted(self.unmetered)),
            dict(sorted(self.evicted.items())),
            dict(sorted(self.requested_percent.items())),
        )


def inherited(node: NodeView, now: float) -> PressureState:
    """Carries on from an earlier agent. Volcano's taint names no cause, so both count."""
    causes = frozenset(node.stored.pressure or (RESOURCES if node.tainted else ()))
    reason = f"an earlier agent found {listed(causes)} under pressure"
    left = (node.stored.aftermath if causes else None) or Aftermath()
    # The clock starts again with the machine, and then that can only make the hold longer, once.
    held_from = now if left.held_from_s is None else min(now, left.held_from_s)
    return PressureState(
        causes=causes,
        tainted=node.tainted,
        has_bare_victims=node.tainted,
        reason=reason,
        held_from=held_from if node.tainted or left != Aftermath() else None,
        is_refused=left.held_from_s is not None,
        unmetered=causes.intersection(left.unmetered),
        evicted={r: amount for r, amount in left.evicted.items() if r in causes},
        requested_percent={r: share for r, share in left.requested_percent.items() if r in causes},
    )


def watermarks(config: Evicting, resource: str) -> tuple[int, int]:
    """Low and high, in percent."""
    if resource == CPU:
        return config.cpu_low, config.cpu_high
    return config.memory_low, config.memory_high


def target_percent(config: Evicting, resource: str) -> int:
    """Where evictions stop, and how far the node is filled again afterwards."""
    return max(0, watermarks(config, resource)[1] - MARGIN_PERCENT)


def percent_used(snapshot: Snapshot, online_cpu_only: bool) -> dict[str, int]:
    """What the watermarks are compared with."""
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
        leaving = ((pod.uid, pod.grace_period_s) for pod in snapshot.roster.leaving_batch)
        since = {key: state.leaving_since.get(key, snapshot.now) for key in leaving}
        state = replace(state, leaving_since=since)
    followed, evicted = departures.advance(state.departures, snapshot, is_short)
    if followed is not state.departures:
        state = replace(state, departures=followed)
    for request in evicted if state.causes else ():
        state = _after_eviction(state, request, snapshot.now, batch_names)
    return state


def check(
    state: PressureState, snapshot: Snapshot, config: Evicting, percents: Mapping[str, int]
) -> tuple[PressureState, tuple[str, ...] | None]:
    """Also returns the resources that have been high for long enough, or None between checks."""
    if state.config != config:
        state = replace(state, config=config, hits={}, checked_at=None, fits={}, fitted_at={})
    if snapshot.usage is None:
        return state, None
    if state.checked_at is None:
        return replace(state, checked_at=snapshot.usage.measured_at), None
    if not snapshot.usage.is_due(state.checked_at, config.monitor_interval_s):
        return state, None
    hits = dict(state.hits)
    for resource, percent in percents.items():
        is_high = percent >= watermarks(config, resource)[1]
        hits[resource] = hits.get(resource, 0) + 1 if is_high else 0
    pressured = tuple(r for r in percents if hits[r] >= config.high_usage_count_limit)
    return replace(state, checked_at=snapshot.usage.measured_at, hits=hits), pressured


def pressed(state: PressureState, resource: str, reason: str, now: float) -> PressureState:
    """Taints the node ahead of an eviction, unless the last taint waited for one in vain."""
    state = replace(state, causes=state.causes | {resource})
    if state.tainted:
        return replace(state, reason=reason)
    if state.is_refused:
        return state
    evicted = {r: amount for r, amount in state.evicted.items() if r != resource}
    return replace(state, tainted=True, reason=reason, held_from=now, evicted=evicted)


def ordered(
    state: PressureState,
    snapshot: Snapshot,
    order: EvictionOrder,
    resource: str,
    needs_taint: bool = True,
) -> PressureState:
    """Notes an order, so that the pods' departure is known for an eviction."""
    return replace(
        state,
        causes=state.causes | {resource},
        is_refused=state.is_refused or needs_taint,
        departures=departures.requested(state.departures, snapshot, order, resource, needs_taint),
    )


def aged(state: PressureState, now: float, config: Evicting) -> PressureState:
    """Ends the hold. That takes no reading, or a failed one would close the node for good."""
    if state.held_from is None:
        return state
    held_s = now - state.held_from
    if state.requested_percent and held_s >= departures.REMEMBERED_S:
        state = replace(state, requested_percent={})
    if not state.tainted or held_s < config.taint_hold_s:
        return state
    reason = (
        f"no pod was evicted for {config.taint_hold_s} s, and the taint keeps online pods away too"
    )
    return replace(state, tainted=False, reason=reason)


def relieved(
    state: PressureState, snapshot: Snapshot, config: Evicting, percents: Mapping[str, int]
) -> PressureState:
    """At the low watermark the taint goes. So does the cap, if the victims would fit again."""
    low = [r for r in sorted(state.causes) if percents.get(r, 1e9) <= watermarks(config, r)[0]]
    if not low or (state.tainted and len(low) < len(state.causes)):
        return state
    reason = "; ".join(
        f"{r} use is {percents[r]}%, at or under the low watermark of {watermarks(config, r)[0]}%"
        for r in low
    )
    over = (
        r
        for r in low
        if percents[r] + state.evicted.get(r, 0) * 100 // snapshot.node.allocatable[r]
        < watermarks(config, r)[1]
    )
    return lifted(state, reason, frozenset(over))


def lifted(state: PressureState, reason: str, over: Collection[str]) -> PressureState:
    """Without the taint, and without the causes that are `over`."""
    causes = state.causes.difference(over)
    return replace(
        state,
        causes=causes,
        tainted=False,
        reason=reason,
        held_from=state.held_from if causes else None,
        is_refused=state.is_refused and bool(causes),
        unmetered=state.unmetered & causes,
        evicted={r: each for r, each in state.evicted.items() if r in causes},
        requested_percent={r: each for r, each in state.requested_percent.items() if r in causes},
        fits={r: each for r, each in state.fits.items() if r in causes},
    )


def explain(resource: str, percent: int, hits: int, config: Evicting) -> str:
    return (
        f"{resource} use is {percent}%, and was at or above the high watermark of "
        f"{watermarks(config, resource)[1]}% in {hits} checks in a row"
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
    for resource in state.causes.intersection(request.frees):
        used = request.frees[resource]
        if not (requested := request.pod.batch_requests.get(batch_names[resource])):
            continue
        evicted[resource] = evicted.get(resource, 0) + used
        if requested * 100 < used * shares.get(resource, _HONEST_PERCENT):
            shares[resource] = max(1, requested * 100 // used)
            fits.pop(resource, None)
    state = replace(state, evicted=evicted, requested_percent=shares, fits=fits)
    if request.needs_taint and is_bare(request.pod, batch_names):
        state = replace(state, has_bare_victims=True)
    if not request.needs_taint:
        return state if state.tainted else replace(state, held_from=now)
    reason = state.reason if state.tainted else f"{request.pod.reference} was evicted"
    return replace(state, tainted=True, reason=reason, held_from=now, is_refused=False)
