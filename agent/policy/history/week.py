"""A week of online memory use by the hour, and the CPU that online work typically uses.

predicted = max(the last day, the next day as it was a week ago)
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from agent.model.names import CPU, MEMORY
from agent.model.snapshot import Amounts, Snapshot

HOUR_S, DAY, WEEK = 3600, 24, 168
_CPU_SMOOTHING_S = 600


class Week(Struct, frozen=True):
    hours: tuple[int, ...] = ()  # The peak of online memory in each that has ended, oldest first.
    predicted: int = 0  # From those.
    open_since: float | None = None
    open_peak: int = 0
    started_at: float | None = None  # The first sample.
    millicores: float | None = None  # What online work typically uses.
    sampled_at: float = 0
    # The most that online pods requested in each of the latest hours, and in the open one.
    requested: tuple[int, ...] = ()
    open_requested: int = 0


def restored(hours: Sequence[int], missed_s: float = 0) -> Week:
    kept = _after_gap(tuple(hours[-WEEK:]), missed_s)
    return Week(kept, _predict(kept))


def advance(state: Week, snapshot: Snapshot, online: Amounts) -> Week:
    now, millicores = snapshot.now, state.millicores
    started_at = now if state.started_at is None else state.started_at
    if CPU in online:
        step_s = now - state.sampled_at
        # At first it is the plain mean, so that the very first sample does not linger.
        weight = max(1 - math.exp(-step_s / _CPU_SMOOTHING_S), step_s / (now - started_at or 1))
        earlier = online[CPU] if millicores is None else millicores
        millicores = earlier + (online[CPU] - earlier) * min(1, weight)
    hours, predicted, since, highest = state.hours, state.predicted, state.open_since, 0
    requested, most = state.requested, _requested(snapshot)
    if since is None:
        since = now if MEMORY in online else None
    elif now - since < HOUR_S:
        highest, most = state.open_peak, max(most, state.open_requested)
    elif MEMORY in online or state.open_peak:
        hours = _after_gap((*hours[1 - WEEK :], state.open_peak), now - since - HOUR_S)
        is_next = now - since < 2 * HOUR_S
        requested = (*requested[1 - DAY :], state.open_requested) if is_next else ()
        predicted, since = _predict(hours), now - (now - since) % HOUR_S
    if MEMORY in online:
        highest = max(highest, online[MEMORY] + _hosts_excess(snapshot))
    return Week(hours, predicted, since, highest, started_at, millicores, now, requested, most)


def memory_peak(state: Week, snapshot: Snapshot, used_bytes: int) -> int:
    """The most that online pods are expected to use within a day."""
    return max(state.predicted, state.open_peak, _with_newcomers(state, snapshot, used_bytes))


def _requested(snapshot: Snapshot) -> int:
    return sum(pod.memory.request_bytes for pod in snapshot.roster.live_online)


def _with_newcomers(state: Week, snapshot: Snapshot, used: int) -> int:
    """The last day's peak, had today's pods been there. A rollout adds no request, so nothing."""
    if not (now := _requested(snapshot)):
        return 0
    pairs = zip(reversed(state.hours), reversed(state.requested), strict=False)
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


def _predict(hours: tuple[int, ...]) -> int:
    a_week_before_tomorrow = hours[: max(0, len(hours) - (WEEK - DAY - 1))]
    return max((*hours[-DAY:], *a_week_before_tomorrow), default=0)
