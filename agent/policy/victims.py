"""Which BE pods are evicted first."""

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from agent.config.sections import Evicting
from agent.model.causes import EvictionCause, ServiceNeedsMemory
from agent.model.names import MEMORY
from agent.model.plan import EvictionOrder, Victim
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.pressure.departures import Departures

# A victim frees next to nothing if that is under both shares: of the node, and of what must go.
_SMALL_PERCENT_OF_NODE, _SMALL_PERCENT_OF_NEED = 1, 10
_OVER_FROM_PERCENT, _OVER_FROM_BYTES = 10, 16 * 2**20
_HOG, _OVER_REQUEST, _WITHIN_REQUEST = -2, -1, 0


def useful_first(
    candidates: Sequence[Victim], needed: int, snapshot: Snapshot, departures: Departures
) -> tuple[Victim, ...]:
    """Orders victims for a shortage of memory, in which a poor one is better than a dead service.

    Pods that free next to nothing, or come straight back, go last. Only one that does both is
    left alone.
    """
    idle = negligible(candidates, needed, snapshot.node.allocatable.get(MEMORY, 0))
    returning = {pod.uid for pod in snapshot.roster.live_batch if departures.comes_back(pod)}
    useful = [each for each in candidates if each.reference.uid not in idle | returning]
    poor = (each for each in candidates if each.reference.uid in idle ^ returning)
    return *cheapest_first(useful, needed), *sorted(poor, key=lambda v: v.reference.uid in idle)


def enough(order: EvictionOrder) -> Iterator[Victim]:
    """The candidates that go if no eviction is refused."""
    freed = 0
    for victim in order.candidates:
        if order.needed is not None and freed >= order.needed:
            return
        freed += victim.frees
        yield victim


def first(order: EvictionOrder, snapshot: Snapshot) -> Iterator[Workload]:
    """The live pods among those."""
    live = {pod.uid: pod for pod in snapshot.roster.live_batch}
    return (live[each.reference.uid] for each in enough(order) if each.reference.uid in live)


def for_withdrawal(
    snapshot: Snapshot, config: Evicting, names: Collection[str], cause: EvictionCause
) -> EvictionOrder | None:
    """Evicts every BE pod that uses one of the batch resources `names`."""
    users = (pod for pod in snapshot.pods if snapshot.is_live(pod) and any(map(pod.uses, names)))
    candidates = ranked(users, {}, config.max_grace_period_s)
    return EvictionOrder(cause, candidates, None) if candidates else None


def with_beneficiary(order: EvictionOrder, snapshot: Snapshot) -> EvictionOrder:
    """Names the online pod that the memory is freed for, if one has taken most of it."""
    if isinstance(order.cause, ServiceNeedsMemory):
        return replace(order, beneficiary=order.cause.pod)
    risen = snapshot.online_memory.risen
    pod = max(snapshot.roster.live_online, key=lambda p: risen.get(p.uid, 0), default=None)
    is_ours = order.resource == MEMORY and not any(each.is_hog for each in order.candidates)
    if is_ours and pod and 2 * risen.get(pod.uid, 0) > (order.needed or 0):
        return replace(order, beneficiary=pod.reference)
    return order


def ranked(
    pods: Iterable[Workload],
    use: Mapping[str, int],
    max_grace_s: int,
    work_s: Mapping[str, float] | None = None,
    resource: str = "",
    hogs: Container[str] = (),
) -> tuple[Victim, ...]:
    """For memory, pods over their request come first, as with kubelet, and `hogs` before those.

    Then the lowest priority goes first; then the least `work_s` for what it frees; then who frees
    most. A grace period of 0 would delete the Pod while its processes still hold what it frees.
    """

    def victim(pod: Workload) -> Victim:
        frees, grace_s = use.get(pod.uid, 0), max(1, min(pod.grace_period_s, max_grace_s))
        is_over = resource == MEMORY and is_over_request(pod, frees)
        rank = _HOG if pod.uid in hogs else _OVER_REQUEST if is_over else _WITHIN_REQUEST
        lost_s = work_s.get(pod.uid, 0) if work_s else 0
        return Victim(
            pod.reference, grace_s, frees, pod.is_of_job, (rank, pod.priority), rank == _HOG, lost_s
        )

    def position(each: Victim) -> tuple[tuple[int, int], float, int, str]:
        loss = 0 if work_s is None else each.work_s / each.frees if each.frees else math.inf
        return each.rank, loss, -each.frees, each.reference.path

    return tuple(sorted((victim(pod) for pod in pods if pod.evictable), key=position))


def is_over_request(pod: Workload, used_bytes: int) -> bool:
    request = pod.memory.total_request_bytes
    return used_bytes > request + max(request * _OVER_FROM_PERCENT // 100, _OVER_FROM_BYTES)


def cheapest_first(candidates: Sequence[Victim], needed: int) -> tuple[Victim, ...]:
    """Puts first the ranked pods that free enough for the least work. The rest are for refusals."""
    taken, freed, covers = list[Victim](), 0, list[list[Victim]]()
    for victim in candidates:
        if covers and victim.rank != covers[-1][-1].rank:
            break
        if freed + victim.frees >= needed:
            covers.append(_without_spares([*taken, victim], needed))
        else:
            taken.append(victim)
            freed += victim.frees
    best = min(covers, key=lambda c: (sum(each.work_s for each in c), len(c)), default=taken)
    return (*best, *(each for each in candidates if each not in best))


def _without_spares(cover: list[Victim], needed: int) -> list[Victim]:
    """Leaves out the pods that the last one makes needless, the dearest first."""
    spare = sum(each.frees for each in cover) - needed
    for victim in sorted(cover[:-1], key=lambda each: (each.rank, each.work_s), reverse=True):
        if victim.frees <= spare and not victim.is_hog:
            cover.remove(victim)
            spare -= victim.frees
    return cover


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
