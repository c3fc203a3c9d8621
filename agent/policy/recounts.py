"""Finds the pods that were taken out of their Job's count, and then did not go after all."""

from collections.abc import Mapping

from agent.model.memo import remember_last
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from kube.objects import Reference

# An eviction, a preemption or a kill that has begun is over within this time.
_GOES_WITHIN_S = 15


def advance(
    calm_since: Mapping[str, float], snapshot: Snapshot, is_short: bool
) -> dict[str, float]:
    """Since when each has been left in peace, by UID. While memory is short, it may be killed."""
    earlier = {} if is_short else calm_since
    return {pod.uid: earlier.get(pod.uid, snapshot.now) for pod in _uncounted(snapshot.pods)}


def due(calm_since: Mapping[str, float], snapshot: Snapshot) -> tuple[Reference, ...]:
    return tuple(
        pod.reference
        for pod in _uncounted(snapshot.pods)
        if pod.succeeded
        or (snapshot.is_live(pod) and snapshot.now - calm_since[pod.uid] >= _GOES_WITHIN_S)
    )


@remember_last
def _uncounted(pods: tuple[Workload, ...]) -> list[Workload]:
    return [pod for pod in pods if pod.is_uncounted and not pod.terminating]
