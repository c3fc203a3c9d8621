"""Which pods are to be converted: by the label, or by an operator's rules."""

import hashlib
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from kube.conversion.model import UnsafeError
from kube.names import BATCH_LABEL, LEVEL_ANNOTATION, MIRROR_ANNOTATION
from kube.objects import Pod
from kube.selectors import LabelSelector
from kube.text import quoted

SYSTEM_NAMESPACE = "kube-system"
_CRITICAL_PRIORITY = 2_000_000_000
_NEVER = "never"
# To lose one of these is to lose the whole job.
_COORDINATORS = {
    ("spark-role", "driver"): "a Spark driver",
    ("ray.io/node-type", "head"): "a Ray head",
}


class BatchMode(StrEnum):
    ALWAYS = "always"
    PREFER = "prefer"  # Only if it fits somewhere now.


class Rule(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?\Z")]
    namespace_selector: LabelSelector = LabelSelector()
    pod_selector: LabelSelector = LabelSelector()
    mode: BatchMode = BatchMode.ALWAYS
    percent: Annotated[int, Meta(ge=0, le=100)] = 100


class Match(NamedTuple):
    rule: str
    mode: BatchMode
    percent: int = 100

    def takes(self, identity: str) -> bool:
        """The same identity always gets the same answer."""
        return int.from_bytes(hashlib.sha256(identity.encode()).digest()) % 100 < self.percent


def match_of(
    pod_labels: Mapping[str, str], namespace_labels: Mapping[str, str], rules: Sequence[Rule]
) -> Match | None:
    """The pod's label counts first, then its namespace's, and then the first rule that selects."""
    for owner, labels in (("pod", pod_labels), ("namespace", namespace_labels)):
        if (value := labels.get(BATCH_LABEL)) == _NEVER:
            return None
        if value in tuple(BatchMode):
            return Match(f"{owner} label {BATCH_LABEL}={value}", BatchMode(value))
        if value is not None:
            raise UnsafeError(
                f"the {owner}'s label {BATCH_LABEL} is {quoted(value)}, not always, prefer or never"
            )
    for rule in rules:
        in_namespace = rule.namespace_selector.matches(namespace_labels)
        if in_namespace and rule.pod_selector.matches(pod_labels):
            return Match(f"rule {rule.name}", rule.mode, rule.percent)
    return None


def exemption(pod: Pod) -> str | None:
    """Why no label or rule applies to this pod."""
    own = pod.metadata
    if any(each.controller and each.kind == "DaemonSet" for each in own.owner_references):
        return "it belongs to a DaemonSet"
    if MIRROR_ANNOTATION in own.annotations:
        return "it is a static pod"
    if pod.spec.priority >= _CRITICAL_PRIORITY or pod.spec.priority_class_name.startswith(
        "system-"
    ):
        return "it is system-critical"
    if (level := own.annotations.get(LEVEL_ANNOTATION, "BE")) != "BE":
        return f"it declares the level {quoted(level)}"
    found = (what for (key, value), what in _COORDINATORS.items() if own.labels.get(key) == value)
    return next((f"it is {what}" for what in found), None)
