"""Which BE pods are evicted first."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from agent.config.sections import Evicting
from agent.model.causes import OfferWithdrawn
from agent.model.names import MEMORY
from agent.model.plan import EvictionOrder, Victim
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.pressure.departures import Departures

# A victim frees next to nothing if that is under both shares: of the node, and of what must go.
_SMALL_PERCENT_OF_NODE, _SMALL_PERCENT_OF_NEED = 1, 10


def useful_first(
    order: EvictionOrder, snapshot: Snapshot, departures: Departures
) -> EvictionOrder | None:
    """Ranks victims for a shortage of memory, in which a poor one is better than a dead service.

    Pods that free next to nothing, or come straight back, go last. Only one that does both is
    left alone.
    """
    live = {pod.uid: pod for pod in snapshot.roster.live_batch}
    staying = [each for each in order.candidates if each.reference.uid in live]
    idle = negligible(staying, order.needed or 0, snapshot.node.allocatable.get(MEMORY, 0))
    returning = {uid for uid, pod in live.items() if departures.comes_back(pod)}
    futile = idle & returning
    candidates = sorted(
        (each for each in order.candidates if each.reference.uid not in futile),
        key=lambda each: (each.reference.uid in idle, each.reference.uid in returning),
    )
    return replace(order, candidates=tuple(candidates)) if candidates else None


def first(order: EvictionOrder, snapshot: Snapshot) -> Iterator[Workload]:
    """The live pods that the order evicts if no eviction is refused."""
    live, freed = {pod.uid: pod for pod in snapshot.roster.live_batch}, 0
    for victim in order.candidates:
        if order.needed is not None and freed >= order.needed:
            return
        freed += victim.frees
        if pod := live.get(victim.reference.uid):
            yield pod


def for_withdrawal(
    snapshot: Snapshot, config: Evicting, names: Collection[str]
) -> EvictionOrder | None:
    """Evicts every BE pod that uses one of the batch resources `names`."""
    users = (pod for pod in snapshot.pods if snapshot.is_live(pod) and any(map(pod.uses, names)))
    candidates = ranked(users, {}, config.max_grace_period_s)
    return EvictionOrder(OfferWithdrawn(), candidates, None) if candidates else None


def ranked(
    pods: Iterable[Workload],
    use: Mapping[str, int],
    max_grace_s: int,
    work_s: Mapping[str, float] | None = None,
) -> tuple[Victim, ...]:
    """The lowest priority first; then the least `work_s` for what it frees; then who frees most.

    A grace period of 0 would delete the Pod while its processes still hold what it frees.
    """

    def position(pod: Workload) -> tuple[int, float, int, str]:
        frees = use.get(pod.uid, 0)
        loss = 0 if work_s is None else work_s.get(pod.uid, 0) / frees if frees else math.inf
        return pod.priority, loss, -frees, pod.reference.path

    in_order = sorted((pod for pod in pods if pod.evictable), key=position)
    return tuple(
        Victim(pod.reference, max(1, min(pod.grace_period_s, max_grace_s)), use.get(pod.uid, 0))
        for pod in in_order
    )


def negligible(victims: Sequence[Victim], needed: int, allocatable: int) -> set[str]:
    """The UIDs of small victims whose eviction would change nothing. Many small ones do add up."""
    point = allocatable * _SMALL_PERCENT_OF_NODE // 100
    small_below = min(point, needed * _SMALL_PERCENT_OF_NEED // 100)
    small = sorted((v for v in victims if v.frees < small_below), key=lambda v: v.frees)
    by_small = sum(each.frees for each in small)
    if by_small < needed <= sum(each.frees for each in victims) - by_small:
        return {each.reference.uid for each in small}
    sums = accumulate(each.frees for each in small)
    return {each.reference.uid for each, freed in zip(small, sums, strict=True) if freed < point}
