"""Which of a Node's labels are ours, and the patch that puts them right."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import msgspec
from msgspec import Struct

from extender.telemetry.policy import LABEL_PREFIX, VIOLATING, Label
from kube.objects import Node

ANNOTATION = "pumice.io/telemetry-labels"
_VERSION = 1


class _Record(Struct):
    version: int
    labels: list[str]


class NodeLabels(Struct, frozen=True, gc=False):
    name: str
    version: str
    labels: dict[str, str]  # Those whose key a policy could have.
    record: str | None

    @classmethod
    def of(cls, node: Node) -> Self:
        metadata = node.metadata
        labels = {k: v for k, v in metadata.labels.items() if "/" not in k or _has_prefix(k)}
        record = metadata.annotations.get(ANNOTATION)
        return cls(metadata.name, metadata.resource_version, labels, record)


def mend(
    node: NodeLabels,
    wanted: Mapping[str, str],
    undecided: Collection[Label],
    policy_names: Collection[str],
) -> tuple[dict[str, Any] | None, set[str]]:
    """Returns the merge patch, if one is needed, and the wanted keys that someone else has."""
    recorded = _recorded(node.record)
    ours = {
        key: value
        for key, value in node.labels.items()
        if (_has_prefix(key) or value == VIOLATING)
        and (key in recorded or _policy_of(key) in policy_names)
    }
    foreign = {key for key in wanted if key in node.labels and key not in ours}
    after = {key: value for key, value in wanted.items() if key not in foreign}
    after |= (label for label in ours.items() if label in undecided)
    changes = {key: after.get(key) for key in ours | after if after.get(key) != ours.get(key)}
    record = msgspec.json.encode(_Record(_VERSION, sorted(after))).decode() if after else None
    if not changes and record == node.record:
        return None, foreign
    # With the version, the write fails if someone has taken one of the keys meanwhile.
    metadata = {"resourceVersion": node.version, "annotations": {ANNOTATION: record}}
    return {"metadata": {**metadata, "labels": changes}}, foreign


def _has_prefix(key: str) -> bool:
    return key.startswith(LABEL_PREFIX) and "/" in key


def _policy_of(key: str) -> str:
    return key.removeprefix(LABEL_PREFIX).partition("/")[0] if _has_prefix(key) else key


def _recorded(text: str | None) -> set[str]:
    try:
        return set(msgspec.json.decode(text, type=_Record).labels) if text else set()
    except (msgspec.DecodeError, RecursionError):
        return set()
