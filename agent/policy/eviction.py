"""Whom to evict, and how many."""

from collections.abc import Collection, Iterable, Mapping

from agent.config.sections import Evicting
from agent.policy import pressure, wording
from agent.policy.plan import EvictionOrder, Victim
from agent.policy.pressure import PressureState
from agent.policy.snapshot import Snapshot
from agent.policy.workload import Workload

# Stopping right at the watermark would bring the next eviction with the next ripple.
_MARGIN_PERCENT = 5
PRESSURE_MESSAGE = "Evict offline pod due to {} resource pressure"
# A pod that is still there this long after the longest grace period is not waited for.
_TEARDOWN_S = 30


def for_pressure(
    snapshot: Snapshot, config: Evicting, resource: str, percent: int, state: PressureState
) -> EvictionOrder | None:
    if snapshot.usage is None:
        return None
    use = {uid: amounts.get(resource, 0) for uid, amounts in snapshot.usage.pods.items()}
    staying = snapshot.roster.live_batch
    overdue = (
        uid
        for (uid, _), since in state.leaving_since.items()
        if snapshot.now - since > config.max_grace_period_s + _TEARDOWN_S
    )
    not_freed = {*overdue, *(pod.uid for pod in staying)}
    being_freed = sum(amount for uid, amount in use.items() if uid not in not_freed)
    target_percent = max(0, pressure.watermarks(config, resource)[1] - _MARGIN_PERCENT)
    target = snapshot.node.allocatable[resource] * target_percent // 100
    needed = snapshot.usage.node[resource] - being_freed - target
    candidates = ranked(staying, use, config.max_grace_period_s)
    if needed <= 0 or not candidates:
        return None
    return EvictionOrder(
        message=PRESSURE_MESSAGE.format(resource),
        reason=(
            f"{pressure.explain(resource, percent, state.hits[resource], config)}; "
            f"{wording.amount(resource, needed)} must go to reach {target_percent}%"
        ),
        candidates=candidates,
        needed=needed,
    )


def for_withdrawal(
    snapshot: Snapshot, config: Evicting, names: Collection[str]
) -> EvictionOrder | None:
    """Every BE pod that uses one of the batch resources `names`."""
    users = (pod for pod in snapshot.pods if snapshot.is_live(pod) and any(map(pod.uses, names)))
    if not (candidates := ranked(users, {}, config.max_grace_period_s)):
        return None
    return EvictionOrder(
        message="Evict offline pod due to node overSubscription is turned off",
        reason="it uses batch resources, and oversubscription is turned off",
        candidates=candidates,
        needed=None,
    )


def ranked(
    pods: Iterable[Workload], use: Mapping[str, int], max_grace_s: int
) -> tuple[Victim, ...]:
    """The lowest priority first, and then whoever frees the most.

    A grace period of 0 would delete the Pod while its processes still hold what it frees.
    """
    in_order = sorted(
        (pod for pod in pods if pod.evictable),
        key=lambda pod: (pod.priority, -use.get(pod.uid, 0), pod.reference.path),
    )
    return tuple(
        Victim(pod.reference, max(1, min(pod.grace_period_s, max_grace_s)), use.get(pod.uid, 0))
        for pod in in_order
    )
