"""Whom to evict while memory is short, and with how much notice.

A pod gets its own grace period. Only those whose memory is needed within seconds are hurried.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace as replace_fields

from msgspec import Struct
from msgspec.structs import replace

from agent.model.names import MEMORY
from agent.model.plan import EvictionOrder
from agent.model.snapshot import LeavingSince, Memory
from agent.model.workload import Workload
from agent.policy import victims
from agent.policy.given import Given
from agent.policy.memory import kills
from agent.policy.memory.hogs import HogState
from agent.policy.memory.kills import TEARDOWN_S, Kills
from agent.policy.memory.reserve import (
    RELIEVED_FROM,
    ShortageState,
    default_reserve_bytes,
    reserve_bytes,
)
from agent.policy.pressure.departures import Departures

_ORDER_INTERVAL_S = 0.2


class EmergencyState(Struct, frozen=True):
    order: EvictionOrder | None = None  # Only on the tick that gives it.
    ordered_at: float | None = None
    unmet_since: float | None = None  # Orders have been given since then, and more must go.
    kills: Kills = {}
    leaving_since: LeavingSince = {}
    # What each leaving pod held at the last tick. The node's own figure can lag behind a pod's.
    awaited: Mapping[str, int] = {}


NO_EMERGENCY = EmergencyState()


def advance(
    state: EmergencyState,
    given: Given,
    short: ShortageState,
    hogs: HogState,
    departures: Departures,
) -> EmergencyState:
    snapshot, now = given.snapshot, given.snapshot.now
    earlier_kills = kills.remembered(state.kills, now)
    if (memory := snapshot.memory) is None or short.cause is None:
        return EmergencyState(kills=earlier_kills) if earlier_kills else NO_EMERGENCY
    since = snapshot.leaving_since(state.leaving_since)
    state = replace(state, leaving_since=since, kills=earlier_kills)
    order = None
    for grace_s, needed, use in _needs(given, memory, short):
        going = {uid: use.pop(uid, 0) for uid in _going(state, given, grace_s)}
        earlier = {uid: size for uid, size in state.awaited.items() if uid not in use}
        needed -= sum(max(going.get(uid, 0), earlier.get(uid, 0)) for uid in {*going, *earlier})
        order = order or _order(given, short, hogs, departures, use, needed, grace_s)
    if order:
        # A pod that holds its memory after a kill has files, or has been started again.
        in_turn = sorted(order.candidates, key=lambda each: each.reference.uid in earlier_kills)
        order = replace_fields(order, candidates=tuple(in_turn))
    unmet_since = now if state.unmet_since is None else state.unmet_since
    is_late = now - unmet_since >= _ORDER_INTERVAL_S
    found = kills.due(given, short, order, hogs.leaking, is_late, since)
    under_way = {uid: kill for uid, kill in earlier_kills.items() if kill.is_under_way(now)}
    state = replace(
        state,
        order=None,
        unmet_since=unmet_since if order else None,
        kills={**earlier_kills, **found, **under_way},
        awaited=going,
    )
    is_due = state.ordered_at is None or now - state.ordered_at >= _ORDER_INTERVAL_S
    if order and (is_due or short.is_settling):
        return replace(state, order=order, ordered_at=now)
    return state


def _needs(
    given: Given, memory: Memory, short: ShortageState
) -> Iterator[tuple[int, int, dict[str, int]]]:
    """Grace periods, each with how much must be freed within it, and what each pod would free."""
    node, section, room = given.snapshot.node, given.config.evicting, short.room
    reserve, available = reserve_bytes(node, given.config.memory_qos), memory.available_bytes

    def need(for_reserve: int, for_room: int, frees_files: bool) -> tuple[int, dict[str, int]]:
        if for_room <= for_reserve:
            return for_reserve, {uid: each.working_set_bytes for uid, each in memory.pods.items()}
        return for_room, {
            uid: max(0, each.held_bytes - (0 if frees_files else each.shared_bytes))
            for uid, each in memory.pods.items()
        }

    least = min(reserve, default_reserve_bytes(node))  # A mistaken setting is to hurry nobody.
    for_reserve = least - available if available < least // 2 else 0
    in_all = reserve * RELIEVED_FROM - available if short.is_lasting else 0
    # A pod that stays would be lost too if it were kept stopped for all of another's grace period.
    now, patience_s = given.snapshot.now, given.config.memory_qos.max_stop_s / 2
    staying = (short.clamps.get(uid) for uid in given.snapshot.roster.live_batch_uids)
    if any(clamp and clamp.is_over(now, patience_s) for clamp in staying):
        for_reserve = max(for_reserve, in_all)
    if for_reserve or room.urgent_bytes:
        urgent = need(for_reserve, room.urgent_bytes, not room.is_too_soon_for_files)
        yield section.emergency_grace_period_s, *urgent
    yield section.max_grace_period_s, *need(in_all, room.lacking_bytes, True)


def _going(state: EmergencyState, given: Given, grace_s: int) -> set[str]:
    """The UIDs of the pods whose memory will be free within that grace period."""
    snapshot, shortest_s = given.snapshot, given.config.evicting.emergency_grace_period_s
    return {uid for uid, kill in state.kills.items() if kill.is_under_way(snapshot.now)} | {
        pod.uid
        for pod in snapshot.roster.leaving_batch
        if not _is_unhurried(pod, max(grace_s, shortest_s))
        and snapshot.now - state.leaving_since[pod.uid, pod.grace_period_s]
        < (pod.grace_period_s if pod.terminating and not pod.finished else shortest_s) + TEARDOWN_S
    }


def _is_unhurried(pod: Workload, grace_s: int) -> bool:
    return pod.terminating and not pod.finished and pod.grace_period_s > grace_s


def _order(
    given: Given,
    short: ShortageState,
    hogs: HogState,
    departures: Departures,
    use: Mapping[str, int],
    needed: int,
    grace_s: int,
) -> EvictionOrder | None:
    snapshot = given.snapshot
    assert snapshot.memory and short.cause
    staying = [pod for pod in snapshot.roster.live_batch if pod.uid in use]
    ranked = victims.ranked(staying, use, grace_s, snapshot.work_s, MEMORY, hogs.uids)
    # The kernel is about to kill a pod whose clamp has become a limit, which its Job would count.
    limited = {uid for uid, clamp in short.clamps.items() if clamp.limited_at is not None}
    doomed = tuple(each for each in ranked if each.reference.uid in limited)
    # A pod that was already leaving, at its own pace, is hurried before any other is touched.
    leaving = (p for p in snapshot.pods if p.uid in use and _is_unhurried(p, grace_s))
    first = (*doomed, *victims.ranked(leaving, use, grace_s))
    needed = max(needed, sum(each.frees for each in doomed))
    rest = max(1, needed - sum(each.frees for each in first))
    others = [each for each in ranked if each not in doomed]
    candidates = (*first, *victims.useful_first(others, rest, snapshot, departures))
    if needed <= 0 or not candidates:
        return None
    # By the default reserve, or a mistaken one would get around the rate limit.
    is_low = snapshot.memory.available_bytes < default_reserve_bytes(snapshot.node) * RELIEVED_FROM
    is_emergency = is_low or short.room.lacking_bytes > 0
    cause = replace(short.cause, needed_bytes=needed)
    return EvictionOrder(cause, candidates, needed, is_emergency, MEMORY)
