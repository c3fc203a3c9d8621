"""Whom to evict when memory is about to run out."""

from collections.abc import Mapping

from msgspec.structs import replace

from agent.config.sections import Config
from agent.model.names import MEMORY
from agent.model.plan import EvictionOrder
from agent.model.snapshot import Snapshot
from agent.policy.memory.reserve import (
    RELIEVED_FROM,
    ShortageState,
    default_reserve_bytes,
    reserve_bytes,
)
from agent.policy.victims import ranked

_EMERGENCY_TEARDOWN_S = 5


def order(
    snapshot: Snapshot,
    config: Config,
    short: ShortageState,
    leaving_since: Mapping[tuple[str, int], float],
) -> EvictionOrder | None:
    """One round of victims at a time. The next goes by what is measured once they have gone."""
    if snapshot.memory is None or short.cause is None:
        return None
    available, grace_s = snapshot.memory.available_bytes, config.evicting.emergency_grace_period_s
    reserve = reserve_bytes(snapshot.node, config.memory_qos)
    needed = reserve * RELIEVED_FROM - available if short.is_low else 0
    is_for_room = short.room.lacking_bytes > needed
    needed = max(needed, short.room.lacking_bytes)
    use = {
        uid: each.held_bytes if is_for_room else each.working_set_bytes
        for uid, each in snapshot.memory.pods.items()
    }
    leaving = [pod for pod in snapshot.pods if pod.uid in use and pod.terminating]
    # A pod that was already leaving, at its own pace, is hurried before any other is touched.
    unhurried = [pod for pod in leaving if pod.grace_period_s > grace_s]
    awaited = sum(
        use[pod.uid]
        for pod in leaving
        if pod not in unhurried
        and snapshot.now - leaving_since.get((pod.uid, pod.grace_period_s), 0)
        < grace_s + _EMERGENCY_TEARDOWN_S
    )
    if available >= reserve // 2:
        needed -= awaited
    staying = (pod for pod in snapshot.pods if pod.uid in use and snapshot.is_live(pod))
    candidates = ranked(unhurried, use, grace_s) + ranked(staying, use, grace_s, snapshot.work_s)
    if needed <= 0 or not candidates:
        return None
    # By the default reserve, or a mistaken one would get around the rate limit.
    is_low = available < default_reserve_bytes(snapshot.node) * RELIEVED_FROM
    is_emergency = is_low or short.room.lacking_bytes > 0
    cause = replace(short.cause, needed_bytes=needed)
    return EvictionOrder(cause, candidates, needed, is_emergency, MEMORY)
