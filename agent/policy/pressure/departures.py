"""Which of the pods that were asked to go have gone, and whose replacements came straight back."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from agent.model.plan import EvictionOrder
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload

# An order lives for 10 s, and the watch needs a moment to show its result.
_ANSWERED_WITHIN_S = 15
REMEMBERED_S = 3600


class Request(Struct, frozen=True):
    """That one pod may be evicted. Only the pod's departure shows that it was."""

    pod: Workload
    at: float
    frees: Mapping[str, int]  # By resource.
    closes: bool  # Whether its departure closes the node.
    residents: frozenset[str]  # The UIDs of the BE pods that were here at the time.
    is_hog: bool = False


class Departures(Struct, frozen=True):
    requests: Mapping[str, Request] = {}  # By pod UID.
    # The controllers that lost a pod under the present taint, with the residents of that time.
    watched: Mapping[str, frozenset[str]] = {}
    returned_at: Mapping[str, float] = {}  # When a controller's new pod got past the taint.

    def comes_back(self, pod: Workload) -> bool:
        """Whether neither the taint nor the offer would keep the pod's replacement away."""
        is_certain = pod.is_daemon and pod.tolerates_taint and not pod.batch_requests
        return is_certain or pod.controller_uid in self.returned_at


def requested(
    state: Departures, snapshot: Snapshot, order: EvictionOrder, resource: str, closes: bool
) -> Departures:
    live = {pod.uid: pod for pod in snapshot.roster.live_batch}
    requests, residents = dict(state.requests), frozenset(live)
    for victim in order.candidates:
        if pod := live.get(victim.reference.uid):
            earlier = requests.get(pod.uid)
            frees = {**(earlier.frees if earlier else {}), resource: victim.frees}
            is_closing = closes or bool(earlier and earlier.closes)
            requests[pod.uid] = Request(
                pod, snapshot.now, frees, is_closing, residents, victim.is_hog
            )
    return Departures(requests, state.watched, state.returned_at)


def advance(
    state: Departures, snapshot: Snapshot, is_short: bool
) -> tuple[Departures, list[Request]]:
    """Also returns the requests whose pods have just left."""
    if not (state.requests or state.watched or state.returned_at):
        return state, []
    pods, now = {pod.uid: pod for pod in snapshot.pods}, snapshot.now
    requests, evicted = {}, []
    for uid, request in state.requests.items():
        pod = pods.get(uid)
        if pod is None or pod.terminating:
            # A preempted pod will want its room back too, but it is no reason to close the node.
            evicted.append(replace(request, closes=False) if pod and pod.preempted else request)
        elif snapshot.is_live(pod) and now - request.at <= _ANSWERED_WITHIN_S:
            requests[uid] = request
    watched = {}
    if snapshot.node.tainted or is_short:  # Room for a service is made without a taint.
        lost = {r.pod.controller_uid: r.residents for r in evicted if r.pod.controller_uid}
        watched = lost | dict(state.watched)
    returned_at = {uid: at for uid, at in state.returned_at.items() if now - at < REMEMBERED_S}
    for controller_uid in _returned(snapshot.roster.live_batch, watched):
        returned_at[controller_uid] = now
        del watched[controller_uid]
    return Departures(requests, watched, returned_at), evicted


def _returned(pods: Iterable[Workload], watched: Mapping[str, frozenset[str]]) -> set[str]:
    return {
        pod.controller_uid
        for pod in pods
        if pod.controller_uid in watched
        and pod.uid not in watched[pod.controller_uid]
        # Any other was bound just before the taint, or is about to be rejected by kubelet.
        and (pod.tolerates_taint or not pod.batch_requests)
    }
