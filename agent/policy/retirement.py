"""Takes batch work off a node that its autoscaler wants to be rid of."""

from msgspec import Struct

from agent.model.causes import NodeRetires, RetirementSign
from agent.model.snapshot import Snapshot
from kube.names import DO_NOT_DISRUPT_ANNOTATION, KARPENTER_POOL_LABEL, VACATE_ANNOTATION

_UNNEEDED_TAINT, _REMOVED_TAINT = (
    "DeletionCandidateOfClusterAutoscaler",
    "ToBeDeletedByClusterAutoscaler",
)
_NO_SERVICES_FOR_S = 120  # A service that is being replaced is back sooner.
_KARPENTER_ACTS_WITHIN_S = 20 * 60  # After that, the node is one that Karpenter means to keep.
_KARPENTERS_SIGNS = (RetirementSign.NO_SERVICES, RetirementSign.IN_THE_WAY)


class Retirement(Struct, frozen=True):
    sign: RetirementSign | None = None
    since: float = 0
    cause: NodeRetires | None = None  # With one, nothing more is sold.
    evicts: bool = False

    @property
    def is_urgent(self) -> bool:
        """cluster-autoscaler evicts no pod of so low a priority, and deletes the node at once."""
        return self.sign is RetirementSign.REMOVED


STAYING = Retirement()


def advance(state: Retirement, snapshot: Snapshot) -> Retirement:
    if (sign := _sign(snapshot)) is None:
        return STAYING
    since = state.since if state.sign is sign else snapshot.now
    if sign in _KARPENTERS_SIGNS and snapshot.now - since >= _KARPENTER_ACTS_WITHIN_S:
        return Retirement(sign, since)
    is_early = sign is RetirementSign.NO_SERVICES and snapshot.now - since < _NO_SERVICES_FOR_S
    evicts = not is_early and sign is not RetirementSign.UNNEEDED
    return Retirement(sign, since, NodeRetires(sign), evicts)


def _sign(snapshot: Snapshot) -> RetirementSign | None:
    node = snapshot.node
    taints = [each.get("key") for each in node.taints]
    if _REMOVED_TAINT in taints:
        return RetirementSign.REMOVED
    if _UNNEEDED_TAINT in taints:
        return RetirementSign.UNNEEDED
    is_kept = node.annotations.get(DO_NOT_DISRUPT_ANNOTATION) == "true"
    if KARPENTER_POOL_LABEL not in node.labels or is_kept:
        return None
    if any(pod.keeps_its_node for pod in snapshot.roster.live_batch):
        return None
    if VACATE_ANNOTATION in node.annotations:
        return RetirementSign.IN_THE_WAY
    is_idle = all(pod.is_daemon or pod.is_static for pod in snapshot.roster.live_online)
    return RetirementSign.NO_SERVICES if is_idle else None
