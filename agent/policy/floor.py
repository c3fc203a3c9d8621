"""The floor: how much of a batch resource is sold already, and so has to stay published.

With less, a restarting kubelet kills pods, and the scheduler preempts a pod for nothing.
"""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from agent.model.memo import remember_last
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from kube.quantity import INT64_MAX

# The scheduler retries a preemptor within 10 s of its victims' end.
_PREEMPTOR_WAIT_S = 30


class Handover(Struct, frozen=True):
    """What preempted pods have given up, kept for the pods that they were preempted for."""

    pods: tuple[Workload, ...] | None = None  # At the last tick.
    amounts: Mapping[str, int] = {}  # By resource name.
    until: float = 0


def of(snapshot: Snapshot, name: str, handover: Handover | None = None) -> int:
    """Only a pod that kubelet has admitted raises it above what is published."""
    roster, published = snapshot.roster, snapshot.node.capacity.get(name, 0)
    waiting = [pod.batch_requests.get(name, 0) for pod in _unadmitted(snapshot)]
    sold = roster.requested.get(name, 0) - sum(waiting)
    for amount in sorted(waiting):
        if sold + amount <= published:  # kubelet will reject any other.
            sold += amount
    if handover:
        sold = max(sold, min(published, sold + handover.amounts.get(name, 0)))
    return min(sold, INT64_MAX)


def advance(state: Handover, snapshot: Snapshot) -> Handover:
    if snapshot.pods == state.pods and not state.amounts:
        return state
    earlier = {pod.uid: pod for pod in state.pods or ()}
    amounts, until = Counter(state.amounts), state.until
    for pod in snapshot.pods:
        before = earlier.pop(pod.uid, None)
        if _is_making_way(pod):
            if not (before and _is_making_way(before)):
                amounts.update(pod.batch_requests)
            elif pod.gone_for_scheduler:
                continue
            until = snapshot.now + _PREEMPTOR_WAIT_S
        elif before is None and state.pods is not None and _takes_a_place(pod, snapshot):
            amounts.subtract(pod.batch_requests)
    for gone in earlier.values():
        # Without a grace period a pod is deleted at once, often before it is seen as preempted.
        if not (gone.terminating or gone.finished) and (gone.preempted or not gone.grace_period_s):
            amounts.update(gone.batch_requests)
            until = snapshot.now + _PREEMPTOR_WAIT_S
    return Handover(snapshot.pods, +amounts if snapshot.now < until else {}, until)


def _is_making_way(pod: Workload) -> bool:
    return pod.preempted and pod.terminating


def _takes_a_place(pod: Workload, snapshot: Snapshot) -> bool:
    """False for a new pod that is too large for what is published, which kubelet will reject."""
    requested, published = snapshot.roster.requested, snapshot.node.capacity
    return snapshot.is_live(pod) and all(
        requested[name] <= published.get(name, 0) for name in pod.batch_requests
    )


def _unadmitted(snapshot: Snapshot) -> list[Workload]:
    return [pod for pod in _without_status(snapshot.pods) if snapshot.is_live(pod)]


@remember_last
def _without_status(pods: tuple[Workload, ...]) -> list[Workload]:
    return [pod for pod in pods if not pod.admitted]
