"""Which pods are to be converted: by the label, or by an operator's rules."""

import hashlib
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from kube.conversion.model import UnsafeError
from kube.names import BATCH_LABEL, LEVEL_ANNOTATION, MIRROR_ANNOTATION
from kube.objects import Metadata, Pod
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
# Those replace these, whatever the pod's owner or restart policy.
_WORKERS = {("spark-role", "executor"), ("ray.io/node-type", "worker")}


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
    why_not: str = ""  # Set if the label selects the namespace, but not such a pod.

    def takes(self, identity: str) -> bool:
        """The same identity always gets the same answer."""
        return int.from_bytes(hashlib.sha256(identity.encode()).digest()) % 100 < self.percent


def match_of(
    pod: Pod, namespace_labels: Mapping[str, str], rules: Sequence[Rule], is_template: bool = False
) -> Match | None:
    """The pod's label counts first, then its toleration, its namespace's label and the rules."""
    own, passed_over = pod.metadata.labels, None
    # A toleration is all that a flavor in Kueue can mark the pods that it admits with.
    tolerated = {each.key: each.value for each in pod.spec.tolerations if each.value}
    marks = {"pod label": own, "toleration": tolerated, "namespace label": namespace_labels}
    for mark, labels in marks.items():
        if (value := labels.get(BATCH_LABEL)) == _NEVER:
            return None
        if value in tuple(BatchMode):
            match = Match(f"{mark} {BATCH_LABEL}={value}", BatchMode(value))
            if labels is not namespace_labels or not (
                why_not := _why_no_batch_work(pod, is_template)
            ):
                return match
            passed_over = match._replace(why_not=f"{why_not}; label it {BATCH_LABEL} to convert it")
        elif value is not None:
            raise UnsafeError(
                f"the {mark} {BATCH_LABEL} is {quoted(value)}, not always, prefer or never"
            )
    for rule in rules:
        if rule.namespace_selector.matches(namespace_labels) and rule.pod_selector.matches(own):
            return Match(f"rule {rule.name}", rule.mode, rule.percent)
    return passed_over


def is_replaced_by_its_maker(pod: Metadata) -> bool:
    """Whether Spark, Ray or Airflow makes another when it goes, although it has no controller."""
    return not _WORKERS.isdisjoint(pod.labels.items()) or "kubernetes_executor" in pod.labels


def _why_no_batch_work(pod: Pod, is_template: bool) -> str | None:
    if not _WORKERS.isdisjoint(pod.metadata.labels.items()):
        return None
    if not (is_template or any(each.controller for each in pod.metadata.owner_references)):
        return "nothing would replace it after an eviction"
    return (
        "its restartPolicy is Always, as a service's is"
        if pod.spec.restart_policy == "Always"
        else None
    )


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
