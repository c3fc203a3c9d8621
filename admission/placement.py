"""Nodes and pods as the scheduler sees them, reduced to what tells whether one fits the other."""

import sys
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct, field

from kube.conversion.record import record_in
from kube.objects import Container, Node, Owner, Pod, PodSpec, Toleration
from kube.quantity import amount
from kube.requests import effective_request

PODS = "pods"
_UNSCHEDULABLE = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}

Demand = tuple[tuple[str, int], ...]  # Batch resources come first.


class _Fields(Struct, rename="camel", frozen=True):
    pass


class _Requirement(_Fields, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key)
        if self.operator in ("Gt", "Lt"):
            try:
                difference = int(found or "") - int(self.values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if self.operator == "Gt" else difference < 0
        if self.operator in ("In", "NotIn"):
            return (found in self.values) == (self.operator == "In")
        return (found is not None) == (self.operator == "Exists")


class _Term(_Fields, frozen=True):
    match_expressions: tuple[_Requirement, ...] = ()
    match_fields: tuple[_Requirement, ...] = ()


class _Terms(_Fields, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(_Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _PodAffinity(_Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: list[Any] = []


class _Affinity(_Fields, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity = _PodAffinity()
    pod_anti_affinity: _PodAffinity = _PodAffinity()


class _Spread(_Fields, frozen=True):
    when_unsatisfiable: str = ""


class _Port(_Fields, frozen=True):
    host_port: int = 0


class _Container(Container, frozen=True):
    ports: tuple[_Port, ...] = ()


class _Present(_Fields, frozen=True):
    pass


class _Volume(_Fields, frozen=True):
    name: str = ""
    persistent_volume_claim: _Present | None = None
    ephemeral: _Present | None = None


class _Spec(PodSpec, frozen=True):
    containers: list[_Container] = field(default_factory=list)  # type: ignore[assignment]
    init_containers: list[_Container] = field(default_factory=list)  # type: ignore[assignment]
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: _Affinity = _Affinity()
    topology_spread_constraints: tuple[_Spread, ...] = ()
    scheduling_gates: tuple[_Present, ...] = ()
    resource_claims: tuple[_Present, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    active_deadline_seconds: int | None = None


class PlacedPod(Pod, frozen=True):
    spec: _Spec = _Spec()

    @property
    def token_volume(self) -> str:
        """Its name is random, and stays the same from before the pod has a name of its own."""
        names = (each.name for each in self.spec.volumes)
        return next((name for name in names if name.startswith("kube-api-access-")), "")


class Host(NamedTuple):
    """A node that offers batch resources."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Mapping[str, Any], ...]  # Those that keep pods away.
    allocatable: Mapping[str, int]


class Wish(NamedTuple):
    """What a pod needs of a node. Pods with equal wishes fit the same nodes."""

    demand: Demand
    selector: tuple[tuple[str, str], ...] = ()
    terms: _Terms | None = None
    tolerations: tuple[Toleration, ...] = ()

    def accepts(self, host: Host) -> bool:
        """Apart from the room on it."""
        return (
            all(host.labels.get(key) == value for key, value in self.selector)
            and (self.terms is None or any(_holds(t, host) for t in self.terms.node_selector_terms))
            and all(any(_tolerates(t, each) for t in self.tolerations) for each in host.taints)
        )


class Claim(NamedTuple):
    """A pod's hold on a node, or its place in the scheduler's queue."""

    namespace: str
    wish: Wish
    node_name: str  # Empty until it is bound.
    is_batch: bool  # Whether it has batch resources.
    is_queued: bool = False
    ticket: str = ""
    is_service: bool = False  # It would need another node if its own went.
    is_tied: bool = False  # Only the scheduler could tell which.


def host_of(node: Node, batch_names: Collection[str]) -> Host | None:
    offered = node.status.allocatable
    if not any(name in offered for name in batch_names):
        return None
    taints = [each for each in node.spec.taints if each.get("effect") != "PreferNoSchedule"]
    return Host(
        node.metadata.name,
        node.metadata.labels,
        (*taints, *([_UNSCHEDULABLE] if node.spec.unschedulable else [])),
        {name: amount(name, text) for name, text in offered.items()},
    )


def claim_of(pod: PlacedPod, batch_names: Collection[str]) -> Claim | None:
    """None for an ordinary pod that has no node: it takes nothing from batch pods yet."""
    spec, lists = pod.spec, (c.resources.requests for c in pod.all_containers)
    asked = {*spec.overhead, *spec.resources.requests}.union(*lists)
    in_order = sorted(asked, key=lambda name: (name not in batch_names, name))
    demand = (*((n, need) for n in in_order if (need := effective_request(pod, n))), (PODS, 1))
    is_batch = demand[0][0] in batch_names
    record = record_in(pod.metadata.annotations)
    if not (spec.node_name or is_batch or record):
        return None
    is_own = (pod.metadata.controller or Owner()).kind in ("DaemonSet", "Node")
    wish, is_service = Wish(demand), bool(spec.node_name) and not (is_batch or is_own)
    if is_service or not spec.node_name:
        terms = spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
        wish = Wish(demand, tuple(sorted(spec.node_selector.items())), terms, spec.tolerations)
    is_waiting = not (spec.node_name or spec.scheduling_gates or pod.metadata.deletion_timestamp)
    namespace, node_name = sys.intern(pod.metadata.namespace), sys.intern(spec.node_name)
    ticket = record.ticket if record else (pod.token_volume or pod.metadata.name) * is_batch
    is_tied = is_service and unjudged_need(pod) is not None
    wish = _shared(wish)
    return Claim(namespace, wish, node_name, is_batch, is_waiting, ticket, is_service, is_tied)


def unjudged_need(pod: PlacedPod) -> str | None:
    """Something that narrows the pod's nodes in a way that only the scheduler knows."""
    spec = pod.spec
    affinities = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
    needs = {
        "a required pod affinity": any(
            each.required_during_scheduling_ignored_during_execution for each in affinities
        ),
        "a required topology spread": any(
            each.when_unsatisfiable == "DoNotSchedule" for each in spec.topology_spread_constraints
        ),
        "a host port": any(
            port.host_port
            for each in (*spec.init_containers, *spec.containers)
            for port in each.ports
        ),
        "a PersistentVolumeClaim": any(
            each.persistent_volume_claim or each.ephemeral for each in spec.volumes
        ),
        "a ResourceClaim": bool(spec.resource_claims),
        "a scheduling gate": bool(spec.scheduling_gates),
    }
    return next((what for what, has in needs.items() if has), None)


@lru_cache(4096)
def _shared(wish: Wish) -> Wish:
    """A cluster's pods have few different wishes, so they need only one copy of each."""
    return wish


def _holds(term: _Term, host: Host) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(each.holds(host.labels) for each in term.match_expressions)
        and all(each.holds({"metadata.name": host.name}) for each in term.match_fields)
    )


def _tolerates(toleration: Toleration, taint: Mapping[str, Any]) -> bool:
    return (
        toleration.effect in ("", taint.get("effect"))
        and toleration.key in ("", taint.get("key"))
        and (toleration.operator == "Exists" or toleration.value == taint.get("value", ""))
    )
