"""Checks that a manifest has the shape which a conversion relies on."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from kube.conversion.model import Json, Priority
from kube.objects import Pod

MAX_CONTAINERS = 1000

# Kubernetes' grammar, with as many digits as its 64 bits and nine decimals need.
_Quantity = Annotated[
    str,
    Meta(
        pattern=r"^[-+]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?\d{1,9})?\Z", max_length=64
    ),
]


class _Fields(Struct, rename="camel"):
    pass


class _Resources(_Fields):
    requests: dict[str, _Quantity] = {}
    limits: dict[str, _Quantity] = {}


class _ResourceReference(_Fields):
    resource: str = ""
    container_name: str = ""
    divisor: _Quantity = "0"


class _FieldReference(_Fields):
    field_path: str = ""


class _Source(_Fields):
    resource_field_ref: _ResourceReference = msgspec.field(default_factory=_ResourceReference)
    field_ref: _FieldReference = msgspec.field(default_factory=_FieldReference)


class _Variable(_Fields):
    name: str
    value: str = ""
    value_from: _Source = msgspec.field(default_factory=_Source)


class _Container(_Fields):
    name: str
    env: list[_Variable] = []
    resources: _Resources = msgspec.field(default_factory=_Resources)


class _Files(_Fields):
    items: list[_Source] = []


class _Projection(_Fields):
    files: _Files = msgspec.field(default_factory=_Files, name="downwardAPI")


class _Projected(_Fields):
    sources: list[_Projection] = []


class _EmptyDir(_Fields):
    medium: str = ""
    size_limit: _Quantity = "0"


class _Volume(_Projection):
    name: str = ""
    empty_dir: _EmptyDir = msgspec.field(default_factory=_EmptyDir)
    projected: _Projected = msgspec.field(default_factory=_Projected)


class _Spec(_Fields):
    containers: Annotated[list[_Container], Meta(min_length=1, max_length=MAX_CONTAINERS)]
    init_containers: Annotated[list[_Container], Meta(max_length=MAX_CONTAINERS)] = []
    resources: _Resources = msgspec.field(default_factory=_Resources)
    overhead: dict[str, _Quantity] = {}
    volumes: list[_Volume] = []
    os: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    runtime_class_name: str = ""
    affinity: dict[str, Json] = {}
    topology_spread_constraints: list[Json] = []


class _Pod(_Fields):
    spec: _Spec


def checked(pod: Any) -> tuple[Json, Pod]:
    """The pod with no nulls, which mean nothing to Kubernetes. Raises msgspec.ValidationError."""
    plain = without_nulls(pod)
    msgspec.convert(plain, _Pod)
    msgspec.convert(plain["spec"], Priority)
    return plain, msgspec.convert(plain, Pod)


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value
