"""A namespace's ResourceQuotas: caps on its batch resources, and bars to a converted pod.

Kubernetes stores a quota on a resource under kubernetes.io, but does not count it.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from admission.placement import Demand, PlacedPod
from kube.conversion.model import is_default_style
from kube.names import CPU, MEMORY
from kube.objects import Object
from kube.quantity import whole
from kube.requests import declared

_POD_COUNTS = ("pods", "count/pods")


class _Scope(Struct, frozen=True, rename="camel"):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()

    def covers(self, pod: PlacedPod) -> bool:
        """A scope that a conversion can't change is taken to."""
        if self.scope_name == "PriorityClass":
            name = pod.spec.priority_class_name
            is_among = bool(name) and (name in self.values or self.operator not in ("In", "NotIn"))
            return is_among == (self.operator in ("In", "Exists"))
        resources = pod.spec.resources, *(each.resources for each in pod.all_containers)
        sections = (section for each in resources for section in (each.requests, each.limits))
        is_best_effort = not any(declared(each, key) for each in sections for key in (CPU, MEMORY))
        ends = pod.spec.active_deadline_seconds is not None
        return {
            "BestEffort": is_best_effort,
            "NotBestEffort": not is_best_effort,
            "Terminating": ends,
            "NotTerminating": not ends,
        }.get(self.scope_name, True)


class _Selector(Struct, frozen=True, rename="camel"):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Struct, frozen=True, rename="camel"):
    hard: dict[str, str] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _Selector = _Selector()


class _Status(Struct, frozen=True):
    used: dict[str, str] = {}


class ResourceQuota(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def covers(self, pod: PlacedPod) -> bool:
        scopes = *map(_Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions
        return all(scope.covers(pod) for scope in scopes)


class Cap(NamedTuple):
    quota: str
    resource: str
    most: int

    @property
    def is_ours_to_enforce(self) -> bool:
        return is_default_style(self.resource)


def caps_on(
    pod: PlacedPod, quotas: Iterable[ResourceQuota], batch_names: Collection[str]
) -> list[Cap]:
    return [
        Cap(quota.metadata.name, name, whole(text))
        for quota in quotas
        for name in batch_names
        if (text := quota.spec.hard.get(f"requests.{name}")) and quota.covers(pod)
    ]


def bar(original: PlacedPod, converted: PlacedPod, quotas: Iterable[ResourceQuota]) -> str | None:
    """Names a full quota that the pod would come under only by being converted."""
    for quota in quotas:
        hard, used = quota.spec.hard, quota.status.used
        is_full = any(declared(used, key) >= whole(hard[key]) for key in _POD_COUNTS if key in hard)
        if is_full and quota.covers(converted) and not quota.covers(original):
            return (
                f"the ResourceQuota {quota.metadata.name} allows no further pod of a converted "
                "pod's QoS class or priority"
            )
    return None


def excess(caps: Iterable[Cap], demand: Demand, taken: Mapping[str, int]) -> str | None:
    """In the words of Kubernetes' own refusal, which controllers such as Argo look for."""
    asked = dict(demand)
    for quota, resource, most in caps:
        if resource in asked and (used := taken.get(resource, 0)) + asked[resource] > most:
            key = f"requests.{resource}"
            return (
                f"exceeded quota: {quota}, requested: {key}={asked[resource]}, "
                f"used: {key}={used}, limited: {key}={most}"
            )
    return None
