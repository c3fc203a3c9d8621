"""What a pod is taken to need."""

from collections.abc import Sequence
from functools import lru_cache

from extender.nodes import RESOURCES
from extender.strategies.model import Demand
from kube.names import DEFAULT_BATCH_NAMES, LEVEL_ANNOTATION
from kube.objects import Pod
from kube.requests import declared, effective_request, peak_total

BATCH_NAMES = tuple(DEFAULT_BATCH_NAMES[resource] for resource in RESOURCES)
# What kube-scheduler assumes of a container that requests nothing.
_WITHOUT_REQUEST = (100, 200 * 2**20)

# The pods of one workload share one object.
_shared = lru_cache(4096)(Demand)


def demand_of(pod: Pod, batch_names: Sequence[str] = BATCH_NAMES) -> Demand:
    cpu, memory = requests = tuple(effective_request(pod, resource) for resource in RESOURCES)
    limits = [max(_limit(pod, r), request) for r, request in zip(RESOURCES, requests, strict=True)]
    load = [
        max(request, effective_request(pod, name)) or assumed
        for request, name, assumed in zip(requests, batch_names, _WITHOUT_REQUEST, strict=True)
    ]
    is_batch = pod.metadata.annotations.get(LEVEL_ANNOTATION) == "BE"
    return _shared((cpu, memory), (limits[0], limits[1]), (load[0], load[1]), is_batch)


def _limit(pod: Pod, resource: str) -> int:
    total = declared(pod.spec.resources.limits, resource) or peak_total(
        pod, lambda container: declared(container.resources.limits, resource)
    )
    return total + declared(pod.spec.overhead, resource)
