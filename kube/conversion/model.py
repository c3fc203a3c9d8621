"""What a conversion is given, and what it can come to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from kube.names import CPU, DEFAULT_BATCH_NAMES, MEMORY

Json = dict[str, Any]

REQUESTS, LIMITS = "requests", "limits"
SECTIONS = (REQUESTS, LIMITS)
# What the scheduler assumes of a pod that requests nothing. Millicores and bytes.
DEFAULT_REQUESTS = {CPU: 100, MEMORY: 200 * 2**20}


class UnsafeError(Exception):
    """The pod has to stay as it is. The message says why."""


class LimitItem(Struct, frozen=True, rename="camel"):
    """One entry of a LimitRange."""

    type: str = ""
    min: dict[str, str] = {}
    max: dict[str, str] = {}
    default: dict[str, str] = {}
    default_request: dict[str, str] = {}
    max_limit_request_ratio: dict[str, str] = {}


class Priority(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The fields of a pod's spec that a PriorityClass decides."""

    priority_class_name: str | None = None
    priority: int | None = None
    preemption_policy: str | None = None


@dataclass(frozen=True)
class Surroundings:
    """All that a conversion depends on, besides the pod."""

    batch_names: Mapping[str, str] = field(default_factory=DEFAULT_BATCH_NAMES.copy)
    limit_ranges: Sequence[LimitItem] = ()
    has_tenant_policy: bool = False
    priority: Priority | None = None  # For pods that name no class.
    default_priority_class: str = ""  # The API server fills this in before any webhook runs.
    default_requests: Mapping[str, int] = field(default_factory=DEFAULT_REQUESTS.copy)


def containers_of(pod: Json) -> list[Json]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def is_default_style(batch_name: str) -> bool:
    """Only under kubernetes.io may a request be below its limit, and only there is no quota."""
    return "kubernetes.io/" in batch_name
