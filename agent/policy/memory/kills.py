"""Whose processes are killed because an eviction is too slow, is refused, or must count."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from agent.model.plan import EvictionOrder
from agent.model.snapshot import LeavingSince, Snapshot
from agent.policy import victims
from agent.policy.given import Given
from agent.policy.memory import room
from agent.policy.memory.reserve import ShortageState, default_reserve_bytes

TEARDOWN_S = 5  # After a grace period or a kill, memory is expected back within this time.
_EVICTED_WITHIN_S = 30
_LEAST_FILE_BYTES = 16 * 2**20
# With less time left, a pod that is evicted gets no more of its grace period.
_KILL_WITHIN_S = 2
# With less time left, no answer to an eviction is waited for.
_LAST_RESORT_WITHIN_S = 0.5


class Reason(Enum):
    NO_TIME = "it is evicted, and memory would run out during its grace period"
    LAST_RESORT = "memory was about to run out, and its eviction had not been granted"
    LEAK = "it kept growing past its request until the node ran short of memory"


class Kill(NamedTuple):
    at: float
    reason: Reason
    # For a pod that was not leaving yet. The kill may end the shortage before that is sent.
    eviction: EvictionOrder | None = None

    def is_under_way(self, now: float) -> bool:
        return now - self.at < TEARDOWN_S


Kills = Mapping[str, Kill]  # By pod UID.


def remembered(kills: Kills, now: float) -> Kills:
    return {uid: kill for uid, kill in kills.items() if now - kill.at < _EVICTED_WITHIN_S}


def due(
    given: Given,
    short: ShortageState,
    order: EvictionOrder | None,
    leaking: Set[str],
    is_late: bool,
    leaving_since: LeavingSince,
) -> dict[str, Kill]:
    """`is_late` says that the order has had its chance to be carried out."""
    snapshot, now, time_left_s = given.snapshot, given.snapshot.now, short.room.time_left_s
    if snapshot.memory is None or not snapshot.kernel.shows_processes:
        return {}
    left, reserve = snapshot.memory.obtainable_bytes, default_reserve_bytes(snapshot.node)
    found = {}
    for pod in snapshot.roster.leaving_batch:
        if pod.terminating and pod.evictable and (use := snapshot.memory.pods.get(pod.uid)):
            takes_s = room.FILES_GO_S if use.shared_bytes >= _LEAST_FILE_BYTES else _KILL_WITHIN_S
            is_hurried = pod.grace_period_s <= given.config.evicting.emergency_grace_period_s
            # kubelet waits out the first grace period, also after a second eviction has cut it.
            is_overdue = now - leaving_since[pod.uid, pod.grace_period_s] > pod.grace_period_s + 1
            is_too_slow = is_overdue or time_left_s < takes_s or left < reserve // 2
            if is_hurried and pod.running_ids and is_too_slow:
                found[pod.uid] = Kill(now, Reason.NO_TIME)
    if order is None:
        return found
    is_critical = time_left_s < _LAST_RESORT_WITHIN_S or left < reserve // 4
    # With no Pumice, kubelet would fail a leaker a moment later: it counts cache as in use.
    is_a_leak = snapshot.memory.available_bytes < reserve and not short.room.lacking_bytes
    for victim in victims.enough(order):
        if is_a_leak and victim.reference.uid in leaking:
            # On SIGTERM it could exit with 0, and its Job would count it as done.
            reason, victim = Reason.LEAK, replace(victim, spares_job=False)
        elif is_critical and is_late:
            reason = Reason.LAST_RESORT
        else:
            continue
        victim = replace(victim, is_killed=True)
        own = replace(order, candidates=(victim,), needed=None, is_emergency=True)
        found[victim.reference.uid] = Kill(now, reason, own)
    return found


def evictions(kills: Kills, snapshot: Snapshot) -> Iterator[EvictionOrder]:
    """A killed pod must still go, or kubelet would restart it or report its exit to its Job."""
    for pod in snapshot.pods:
        if (kill := kills.get(pod.uid)) and kill.eviction and pod.evictable and not pod.terminating:
            yield kill.eviction
