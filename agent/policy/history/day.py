"""A day of online use in five-minute buckets, and the peak that it predicts for the next hour.

rise = max(95th percentile of the rises within an hour, mean + 3 sigma around the hour's level)
predicted = max(the last hour's level + rise, the last half hour, yesterday's next 90 minutes)
"""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from agent.model.memo import remember_last
from agent.model.names import CPU, MEMORY
from agent.model.snapshot import Amounts, Snapshot
from agent.model.workload import Workload
from agent.policy.history import replicas
from agent.policy.history.replicas import Replicas

BUCKET_S = 300
BUCKETS = 288  # A day.
_HOUR, _RECENT_BUCKETS, _AHEAD_BUCKETS = 12, 6, 18
# Of a day's hours this leaves out the worst, so one spike alone does not cost a day's work.
_PERCENTILE, _SIGMAS = 95, 3
# Eviction takes a minute of high CPU use, so a shorter spike needs no room kept for it.
_CPU_SMOOTHING_S = 20
_CHARGE_FADES_S = 600
_RECURRENCES, _BUCKETS_APART = 3, 3


class History(Struct, frozen=True):
    """The peaks of one resource's online use."""

    peaks: tuple[int, ...] = ()  # Of the buckets that have ended, oldest first.
    predicted: int = 0  # From those.
    open_since: float | None = None
    open_peak: int = 0
    level: float = 0  # Smoothed use.
    sampled_at: float = 0


class Day(Struct, frozen=True):
    histories: Mapping[str, History] = {}
    # When each online pod was first seen running, by UID. None before the first sample.
    running_since: Mapping[str, float] | None = None
    charges: Amounts = {}


def restored(peaks: Mapping[str, Sequence[int]], missed_s: float = 0) -> Day:
    histories = {}
    for resource, saved in peaks.items():
        if kept := _after_gap(tuple(saved[-BUCKETS:]), missed_s):
            histories[resource] = History(kept, _predict(kept))
    return Day(histories)


def advance(state: Day, snapshot: Snapshot, online: Amounts, expected: Replicas) -> Day:
    now, histories = snapshot.now, dict(state.histories)
    for resource, amount in online.items():
        histories[resource] = _sampled(histories.get(resource) or History(), resource, amount, now)
    pods = snapshot.roster.live_online
    earlier = state.running_since
    if earlier is None:
        # A history that was restored has measured the pods that are already running.
        earlier = {p.uid: now - _CHARGE_FADES_S for p in pods if p.running_ids and state.histories}
    since = {p.uid: earlier.get(p.uid, now) for p in pods if p.running_ids or p.uid in earlier}
    return Day(histories, since, charges(snapshot, since, expected) if pods else {})


def predicted(state: Day, resource: str) -> int | None:
    """None until the resource has been sampled."""
    history = state.histories.get(resource)
    if history is None or history.open_since is None:
        return None
    return max(history.predicted, history.open_peak)


@remember_last
def recurring(peaks: tuple[int, ...]) -> int:
    """The highest level that use has reached on three separate occasions."""
    occasions: list[int] = []
    for index in sorted(range(len(peaks)), key=peaks.__getitem__, reverse=True):
        if all(abs(index - each) >= _BUCKETS_APART for each in occasions):
            occasions.append(index)
            if len(occasions) == _RECURRENCES:
                return peaks[index]
    return 0


def _after_gap(peaks: tuple[int, ...], missed_s: float) -> tuple[int, ...]:
    """Yesterday's use stands in for the time that was missed, so that the hours stay in place."""
    missed = int(max(0, missed_s) // BUCKET_S) if len(peaks) == BUCKETS else 0
    return peaks[missed:] + peaks[:missed]


def _sampled(history: History, resource: str, amount: int, now: float) -> History:
    peaks, expected, since = history.peaks, history.predicted, history.open_since
    if since is None:
        return History(peaks, expected, now, amount, amount, now)
    if now - since > BUCKETS * BUCKET_S:
        return History((), 0, now, amount, amount, now)
    level: float = amount
    if resource == CPU:
        level += (history.level - amount) * math.exp((history.sampled_at - now) / _CPU_SMOOTHING_S)
    if now - since < BUCKET_S:
        return History(peaks, expected, since, max(history.open_peak, round(level)), level, now)
    peaks = _after_gap((*peaks[1 - BUCKETS :], history.open_peak), now - since - BUCKET_S)
    return History(peaks, _predict(peaks), now - (now - since) % BUCKET_S, round(level), level, now)


def _predict(peaks: tuple[int, ...]) -> int:
    """Borg's rule, on rises. On a daily cycle's use itself, mean + 3 sigma is above its peak."""
    hours = [peaks[max(0, end - _HOUR) : end] for end in range(len(peaks), 0, -_HOUR)]
    levels = [sorted(hour)[len(hour) // 2] for hour in hours]  # Newest first, like the hours.
    rises = sorted(
        max(hour) - before for hour, before in zip(hours, levels[1:] or levels, strict=False)
    )
    ripples = [each - level for hour, level in zip(hours, levels, strict=True) for each in hour]
    mean = sum(ripples) / len(ripples)
    sigma = math.dist(ripples, [mean] * len(ripples)) / math.sqrt(len(ripples))
    rise = max(rises[math.ceil(len(rises) * _PERCENTILE / 100) - 1], round(mean + _SIGMAS * sigma))
    yesterday = peaks[:_AHEAD_BUCKETS] if len(peaks) == BUCKETS else ()
    return max(levels[0] + rise, *peaks[-_RECENT_BUCKETS:], *yesterday)


def charges(snapshot: Snapshot, since: Mapping[str, float], expected: Replicas) -> Amounts:
    """What new pods are still to take, which fades as their use shows in the history."""
    cpu, memory = 0.0, float(fallen_back_bytes(snapshot))
    has_exclusive_cores = snapshot.usage is not None and snapshot.usage.has_exclusive_cores
    for pod in snapshot.roster.live_online:
        weight = 1 - (snapshot.now - since.get(pod.uid, snapshot.now)) / _CHARGE_FADES_S
        if weight > 0:
            memory += replicas.still_to_take(expected, snapshot, pod, _held(snapshot, pod)) * weight
            # Exclusive cores count as online use from the start.
            if not (has_exclusive_cores and pod.qos_class == "Guaranteed"):
                cpu += pod.cpu_request_millicores * weight
    return {CPU: round(cpu), MEMORY: round(memory)}


def fallen_back_bytes(snapshot: Snapshot) -> int:
    """What batch work holds in ordinary pods, since it found no batch capacity."""
    return sum(_held(snapshot, pod) for pod in snapshot.pods if pod.has_fallen_back)


def _held(snapshot: Snapshot, pod: Workload) -> int:
    """A job that is not measured yet counts as full, or its use would pass for the services'."""
    guess = pod.memory.request_bytes if pod.has_fallen_back and pod.running_ids else 0
    return snapshot.online_memory.held.get(pod.uid, guess)
