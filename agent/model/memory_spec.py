"""A pod's memory requests, and the ratios of its colocation-config annotation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec

from agent.model.names import MEMORY, MEMORY_RATIOS_ANNOTATION
from kube.objects import Container, Pod
from kube.requests import declared, effective_request, is_sidecar

_MAX_ANNOTATION_LENGTH = 4096

_Percent = Annotated[int, msgspec.Meta(ge=0, le=100)]


class Ratios(msgspec.Struct, frozen=True, rename="camel"):
    high_ratio: _Percent = 100
    low_ratio: _Percent = 0
    min_ratio: _Percent = 0


class _Annotation(msgspec.Struct, frozen=True, rename="camel"):
    memory_qos: Ratios | None = None


@dataclass(frozen=True, slots=True)
class ContainerMemory:
    container_id: str  # Empty until it exists.
    native_request_bytes: int
    # These two prefer batch-memory, as Volcano does for the annotation.
    request_bytes: int
    limit_bytes: int


@dataclass(frozen=True, slots=True)
class MemorySpec:
    request_bytes: int  # The whole pod's native request.
    containers: tuple[ContainerMemory, ...]  # Without those that only initialise.
    ratios: Ratios | None
    problem: str | None
    total_request_bytes: int = 0  # With batch-memory.


def memory_spec(pod: Pod, batch_names: Mapping[str, str], prefers_batch: bool) -> MemorySpec:
    def of(container: Container) -> ContainerMemory:
        requests, limits = container.resources.requests, container.resources.limits
        name = batch_names[MEMORY] if prefers_batch else MEMORY
        return ContainerMemory(
            pod.status_of(container).runtime_id,
            declared(requests, MEMORY),
            declared(requests, name) or declared(requests, MEMORY),
            declared(limits, name) or declared(limits, MEMORY),
        )

    lasting = (*filter(is_sidecar, pod.spec.init_containers), *pod.spec.containers)
    ratios, problem = _ratios(pod.metadata.annotations.get(MEMORY_RATIOS_ANNOTATION, "").strip())
    native, batch = (effective_request(pod, name) for name in (MEMORY, batch_names[MEMORY]))
    return MemorySpec(native, tuple(map(of, lasting)), ratios, problem, native + batch)


def _ratios(text: str) -> tuple[Ratios | None, str | None]:
    if not text:
        return None, None
    try:
        if len(text) > _MAX_ANNOTATION_LENGTH:
            raise ValueError(f"it is longer than {_MAX_ANNOTATION_LENGTH} characters")
        return msgspec.json.decode(
            text, type=_Annotation, strict=False
        ).memory_qos or Ratios(), None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        return None, f"{MEMORY_RATIOS_ANNOTATION} is ignored: {error}"
