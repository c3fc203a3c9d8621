"""The Node object as the policies see it, and what Pumice stores on it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec

from agent.model.names import CPU, MEMORY, STATE_ANNOTATION, TAINT_KEY
from kube.objects import Node, Reference
from kube.quantity import INT64_MAX
from kube.requests import declared

_VERSION = 2  # Version 1 lacks only `aftermath`, and so reads as it is.
_RELEASE = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})")


_Amount = Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)]
_Percent = Annotated[int, msgspec.Meta(ge=1, le=100)]


class Aftermath(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What is known of the last evictions. `PressureState` explains the fields."""

    held_from_s: _Amount | None = None  # On the machine's monotonic clock.
    unmetered: tuple[str, ...] = ()
    evicted: dict[str, _Amount] = {}
    requested_percent: dict[str, _Percent] = {}
    is_closed: bool = False  # Set only where no taint shows it.


class Stored(msgspec.Struct, frozen=True):
    """The state annotation: what an agent needs to know of its predecessor's writes to the Node."""

    published: tuple[str, ...] = ()  # Names of the batch resources that are ours to remove.
    pressure: tuple[str, ...] = ()  # The resources that caused the taint.
    aftermath: Aftermath | None = None

    def encode(self) -> str | None:
        if not (self.published or self.pressure):
            return None
        fields = {"version": _VERSION, "published": self.published, "pressure": self.pressure}
        if self.aftermath:
            fields["aftermath"] = self.aftermath
        return msgspec.json.encode(fields).decode()

    @classmethod
    def decode(cls, text: str | None) -> Self:
        """A damaged annotation reads as empty, and is then written afresh."""
        try:
            stored = msgspec.json.decode(text or "{}", type=cls)
        except (msgspec.DecodeError, RecursionError):
            return cls()
        # Names without a prefix are kubelet's own resources, and must never be removed.
        return cls(
            published=tuple(name for name in stored.published if "/" in name),
            pressure=tuple(name for name in stored.pressure if name in (CPU, MEMORY)),
            aftermath=stored.aftermath,
        )


@dataclass(frozen=True)
class NodeView:
    reference: Reference
    resource_version: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    taints: tuple[Mapping[str, Any], ...]
    # Millicores for cpu, and whole units for every other resource.
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    stored: Stored
    kubelet_release: tuple[int, int] | None = None  # Major and minor, if the Node reports them.

    @classmethod
    def of(cls, node: Node) -> Self:
        metadata, status = node.metadata, node.status
        release = _RELEASE.match(status.node_info.kubelet_version)
        return cls(
            reference=Reference("Node", metadata.name, uid=metadata.uid),
            resource_version=metadata.resource_version,
            labels=metadata.labels,
            annotations=metadata.annotations,
            taints=tuple(node.spec.taints),
            capacity={name: declared(status.capacity, name) for name in status.capacity},
            allocatable={name: declared(status.allocatable, name) for name in status.allocatable},
            stored=Stored.decode(metadata.annotations.get(STATE_ANNOTATION)),
            kubelet_release=(int(release[1]), int(release[2])) if release else None,
        )

    @property
    def tainted(self) -> bool:
        return any(map(is_our_taint, self.taints))

    def has_resource(self, name: str) -> bool:
        return name in self.capacity or name in self.allocatable

    def batch_resources(self, configured: Iterable[str] = ()) -> tuple[str, ...]:
        """The names that are on the Node, of those that are ours or `configured`."""
        return tuple(sorted(filter(self.has_resource, {*self.stored.published, *configured})))


def is_our_taint(taint: Mapping[str, Any]) -> bool:
    return taint.get("key") == TAINT_KEY and taint.get("effect") == "NoSchedule"
