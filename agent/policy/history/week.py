"""A week of online memory use by the hour, and the CPU that online work typically uses.

A peak is expected again if it lasted or has recurred. One that lasted ten minutes counts for a day,
and again from the day before its weekday. A shorter one counts if it came on each of the last two
days, or three times in the last one.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from agent.model.names import CPU, MEMORY
from agent.model.snapshot import Amounts, Snapshot
from agent.policy.history import day

HOUR_S, DAY, WEEK = 3600, 24, 168
_CPU_SMOOTHING_S = 600
_LASTING_S, _FINEST_STEP_S = 600, 5
_RECENT_PERCENTILE = 80  # What lasted two of the last ten minutes counts for the rest of them.


class Week(Struct, frozen=True):
    # Of online memory in each hour that has ended, oldest first: its peak, and the one that lasted.
    hours: tuple[int, ...] = ()
    lasting: tuple[int, ...] = ()
    predicted: int = 0  # From those.
    open_since: float | None = None
    open_peak: int = 0
    open_lasting: int = 0
    recent: tuple[tuple[float, int], ...] = ()  # The times and amounts of the last ten minutes.
    started_at: float | None = None  # The first sample.
    millicores: float | None = None  # What online work typically uses.
    sampled_at: float = 0
    # The most that online pods requested in each of the latest hours, and in the open one.
    requested: tuple[int, ...] = ()
    open_requested: int = 0


def restored(hours: Sequence[int], lasting: Sequence[int], missed_s: float = 0) -> Week:
    peaks, lasted = (_after_gap(tuple(each[-WEEK:]), missed_s) for each in (hours, lasting))
    return Week(peaks, lasted, _predict(peaks, lasted))


def advance(state: Week, snapshot: Snapshot, online: Amounts) -> Week:
    now, since = snapshot.now, state.open_since
    started_at = now if state.started_at is None else state.started_at
    hours, lasting, predicted, recent = state.hours, state.lasting, state.predicted, state.recent
    requested, most, highest, lasted = state.requested, _requested(snapshot), 0, 0
    if since is None:
        since = now if MEMORY in online else None
    elif now - since < HOUR_S:
        highest, lasted, most = state.open_peak, state.open_lasting, max(most, state.open_requested)
    elif MEMORY in online or state.open_peak:
        hours = _after_gap((*hours[1 - WEEK :], state.open_peak), now - since - HOUR_S)
        lasting = _after_gap((*lasting[1 - WEEK :], state.open_lasting), now - since - HOUR_S)
        is_next = now - since < 2 * HOUR_S
        requested = (*requested[1 - DAY :], state.open_requested) if is_next else ()
        predicted, since = _predict(hours, lasting), now - (now - since) % HOUR_S
    if MEMORY in online:
        recent = _with_sample(recent, now, online[MEMORY] + _hosts_excess(snapshot))
        highest = max(highest, recent[-1][1])
        if now - recent[0][0] >= _LASTING_S:
            lasted = max(lasted, min(amount for _, amount in recent))
    millicores = _typical(state, now, started_at, online.get(CPU))
    opened = since, highest, lasted, recent
    return Week(hours, lasting, predicted, *opened, started_at, millicores, now, requested, most)


def memory_peak(state: Week, last_day: Sequence[int], snapshot: Snapshot, used_bytes: int) -> int:
    """The most that online pods are expected to use within a day."""
    recent = sorted(amount for _, amount in state.recent) or [0]
    return max(
        state.predicted,
        state.open_lasting,
        recent[len(recent) * _RECENT_PERCENTILE // 100],
        max(used_bytes, day.recurring(tuple(last_day))) + _hosts_excess(snapshot),
        _with_newcomers(state, snapshot, used_bytes),
    )


def after_calm(state: Week, hours: int, used_bytes: int) -> Week:
    """What the week will be if use stays as it is for that many hours."""
    if not hours:
        return Week(state.hours, state.lasting, state.predicted, open_lasting=state.open_lasting)
    calm = [used_bytes] * (hours - 1)
    return restored(
        [*state.hours, state.open_peak, *calm], [*state.lasting, state.open_lasting, *calm]
    )


def _typical(state: Week, now: float, started_at: float, millicores: int | None) -> float | None:
    if millicores is None or state.millicores is None:
        return state.millicores if millicores is None else millicores
    step_s = now - state.sampled_at
    # At first it is the plain mean, so that the very first sample does not linger.
    weight = max(1 - math.exp(-step_s / _CPU_SMOOTHING_S), step_s / (now - started_at or 1))
    return state.millicores + (millicores - state.millicores) * min(1, weight)


def _with_sample(
    recent: tuple[tuple[float, int], ...], now: float, amount: int
) -> tuple[tuple[float, int], ...]:
    """Keeps one sample from before the ten minutes, which shows that they are complete."""
    while len(recent) > 1 and now - recent[1][0] >= _LASTING_S:
        recent = recent[1:]
    is_crowded = len(recent) > 1 and recent[-1][0] - recent[-2][0] < _FINEST_STEP_S
    return *recent[: -1 if is_crowded else None], (now, amount)


def _requested(snapshot: Snapshot) -> int:
    pods = snapshot.roster.live_online
    return sum(pod.memory.request_bytes for pod in pods if not pod.has_fallen_back)


def _with_newcomers(state: Week, snapshot: Snapshot, used: int) -> int:
    """The last day's peak, had today's pods been there. A rollout adds no request, so nothing."""
    if not (now := _requested(snapshot)):
        return 0
    pairs = zip(reversed(state.lasting), reversed(state.requested), strict=False)
    return max((top + max(0, now - then) * min(used, now) // now for top, then in pairs), default=0)


def _hosts_excess(snapshot: Snapshot) -> int:
    """What runs outside the pods, beyond the memory that kubelet holds back for that."""
    usage = snapshot.usage
    if usage is None or usage.host is None:
        return 0
    held_back = max(0, usage.host.total_bytes - snapshot.node.allocatable[MEMORY])
    return max(0, usage.host.outside_pods_bytes - held_back)


def _after_gap(hours: tuple[int, ...], missed_s: float) -> tuple[int, ...]:
    """Last week's use stands in for the time that was missed, so that the days stay in place."""
    if (missed := int(max(0, missed_s) // HOUR_S)) >= WEEK:
        return ()
    if len(hours) == WEEK:
        return hours[missed:] + hours[:missed]
    # Less than a day says nothing of the week yet, and must not pass for more than it is.
    return (*hours, *[max(hours[-DAY:])] * missed)[-WEEK:] if len(hours) >= DAY else hours


def _predict(hours: tuple[int, ...], lasting: tuple[int, ...]) -> int:
    a_week_before_tomorrow = lasting[: max(0, len(lasting) - (WEEK - DAY - 1))]
    # An hour is left out between the two days, or one spike at the turn of an hour would be two.
    days = hours[-DAY:], hours[-2 * DAY - 1 : -DAY - 1]
    return max(*lasting[-DAY:], *a_week_before_tomorrow, min(max(d, default=0) for d in days), 0)
