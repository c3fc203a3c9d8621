"""The webhook's annotations: all that a converted pod was before, or why a pod found no room."""

import contextlib
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from kube.conversion.model import Priority
from kube.names import CONVERTED_ANNOTATION, NOT_CONVERTED_ANNOTATION
from kube.objects import Resources


class Record(Struct, frozen=True, rename="camel", omit_defaults=True):
    version: Literal[1]
    rule: str
    mode: str
    containers: dict[str, Resources] = {}  # By name.
    # The batch requests and limits that each was given, by which a later edit shows.
    written: dict[str, tuple[int, ...]] = {}
    pod_resources: Resources | None = None
    overhead: dict[str, str] | None = None
    # Each resourceFieldRef: by container and variable, and by the annotation that has its value.
    variables: dict[str, dict[str, dict[str, Any]]] = {}
    files: dict[str, dict[str, Any]] = {}
    priority: Priority | None = None
    had_level: bool = False
    # Tells the webhook which of its promises of room this pod is, once it has been stored.
    ticket: str = ""
    probe_timeouts: dict[str, dict[str, int | None]] = {}  # By container and probe.
    volume_sizes: dict[str, str | None] = {}  # By volume.
    is_spread: bool = False  # It was given a topology spread constraint.


class Refusal(Struct, frozen=True):
    """For causes that pass, which nobody could work out from the pod later."""

    version: Literal[1]
    why: str


_Note = TypeVar("_Note", Record, Refusal)


def record_in(annotations: Mapping[str, str]) -> Record | None:
    return _decoded(annotations.get(CONVERTED_ANNOTATION), Record)


def why_not_converted(annotations: Mapping[str, str]) -> str:
    refusal = _decoded(annotations.get(NOT_CONVERTED_ANNOTATION), Refusal)
    return refusal.why if refusal else ""


def _decoded(text: str | None, kind: type[_Note]) -> _Note | None:
    """None also for text that is no such thing, since anyone can write an annotation."""
    if text:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text, type=kind)
    return None
