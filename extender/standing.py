"""Which pods a filter must let through, although it would refuse the node to another pod."""

from typing import NamedTuple

from msgspec import Raw, Struct

from extender.decoding import decode
from kube.objects import Pod
from kube.selectors import Requirement

_CRITICAL_PRIORITY = 2_000_000_000
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


class Standing(NamedTuple):
    is_essential: bool  # A node or the cluster needs the pod, so it cannot wait for less load.
    # Where the scheduler has preempted pods for it, or empty. The scheduler does not ask a filter
    # first, so to refuse that node would leave the victims gone and the pod pending.
    nominated_node: str


class _Term(Struct, rename="camel"):
    match_fields: tuple[Requirement, ...] = ()


class _Selector(Struct, rename="camel", frozen=True):
    node_selector_terms: tuple[_Term, ...] | None = None


class _NodeAffinity(Struct, rename="camel", frozen=True):
    required_during_scheduling_ignored_during_execution: _Selector = _Selector()


class _Affinity(Struct, rename="camel", frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _Spec(Struct, frozen=True):
    affinity: _Affinity = _Affinity()


class _Status(Struct, rename="camel", frozen=True):
    nominated_node_name: str = ""


class _Placement(Struct):
    """The fields that `Pod` leaves out, since no watch needs them."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


def standing_of(pod: Pod, raw: Raw) -> Standing:
    """Judges a pod, given both decoded and as the JSON of the request."""
    placement = decode(raw, _Placement, "$.Pod")
    is_essential = (
        pod.spec.priority >= _CRITICAL_PRIORITY
        or pod.spec.priority_class_name in _CRITICAL_CLASSES
        or any(owner.kind == "DaemonSet" for owner in pod.metadata.owner_references)
        or _names_one_node(placement.spec.affinity.node_affinity)
    )
    return Standing(is_essential, placement.status.nominated_node_name)


def _names_one_node(affinity: _NodeAffinity) -> bool:
    """Tells whether the pod is tied to a node, as controllers that work like a DaemonSet do."""
    terms = affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
    names = {_node_named_by(term) for term in terms or ()}
    return len(names) == 1 and None not in names


def _node_named_by(term: _Term) -> str | None:
    for each in term.match_fields:
        if (each.key, each.operator) == ("metadata.name", "In") and each.values:
            return each.values[0]  # The API server allows only one.
    return None
