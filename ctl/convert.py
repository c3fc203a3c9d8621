"""Finds the pods in some manifests, and converts them as the webhook would."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kube.conversion.job import generated_labels
from kube.conversion.model import Json, LimitItem, Surroundings, UnsafeError
from kube.conversion.pod import convert
from kube.conversion.selection import SYSTEM_NAMESPACE, BatchMode, Rule, exemption, match_of
from kube.conversion.shape import checked, without_nulls
from kube.document.errors import DocumentError
from kube.objects import Object

Shape = TypeVar("Shape")

_RAY = {
    "headGroupSpec": {"ray.io/node-type": "head"},
    "workerGroupSpecs": {"ray.io/node-type": "worker"},
}
_SPARK = {role: {"spark-role": role} for role in ("driver", "executor")}
_SPARK |= {f"{role}Spec": labels for role, labels in _SPARK.items()}
_SPARK_KINDS = ("SparkApplication", "ScheduledSparkApplication")
# By kind and by a key on the way to a template, the labels that an operator gives its pods.
_ADDED_LABELS = {
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), _RAY),
    **dict.fromkeys(_SPARK_KINDS, _SPARK),
}
_MADE_AT_RUN_TIME = {
    **dict.fromkeys(_SPARK_KINDS, "Spark"),
    **dict.fromkeys(
        ("Workflow", "CronWorkflow", "WorkflowTemplate", "ClusterWorkflowTemplate"), "Argo"
    ),
}


@dataclass(frozen=True)
class Assumptions:
    namespace_labels: Mapping[str, str]  # For a namespace that the file lacks.
    rules: Sequence[Rule]
    around: Surroundings  # Without the LimitRanges.


class _Head(Object, frozen=True, kw_only=True):
    kind: str
    items: tuple[Any, ...] = ()  # Of a List.


class _LimitSpec(Struct):
    limits: list[LimitItem] = []


@dataclass(frozen=True)
class _Manifest:
    line: int
    head: _Head
    content: Json


@dataclass
class _Namespace:
    labels: Mapping[str, str]
    limits: list[LimitItem]  # Of its LimitRanges.


def preview(documents: list[tuple[int, Any]], assumed: Assumptions) -> tuple[list[Json], list[str]]:
    """The manifests, and a line about each pod. Raises DocumentError."""
    manifests = [each for line, document in documents for each in _manifests(line, document)]
    remarks, namespaces = [], _namespaces(manifests, assumed)
    for manifest in manifests:
        own = manifest.head
        subject = f"{own.kind} {own.metadata.name or '(no name yet)'}"
        templates = list(_templates(manifest.content))
        for path, template, owner in templates:
            is_plain = path in (
                (),
                ("spec", "template"),
                ("spec", "jobTemplate", "spec", "template"),
            )
            where = subject if is_plain else f"{subject}, {'.'.join(path)}"
            is_job = own.kind in ("Job", "CronJob")
            namespace = namespaces[own.metadata.namespace]
            added = next(
                (each for key, each in _ADDED_LABELS.get(own.kind, {}).items() if key in path), {}
            )
            try:
                lines = _convert(
                    template, owner if is_job else None, own, added, namespace, assumed
                )
            except (ValueError, ArithmeticError) as error:
                raise DocumentError(manifest.line, f"{where}: {error}") from None
            remarks += [f"{where}: {line}" for line in lines]
        if not templates and (maker := _MADE_AT_RUN_TIME.get(own.kind)):
            remarks.append(
                f"{subject}: no preview, because {maker} builds its pods only when it runs. "
                "The webhook converts them then; to see how, convert one of them"
            )
    if not remarks:
        raise DocumentError(1, "found no pod or pod template")
    return [each.content for each in manifests], remarks


def _manifests(line: int, document: Any) -> Iterator[_Manifest]:
    content = without_nulls(document)
    head = _typed(line, content, _Head)
    if head.kind.endswith("List") and "items" in content:
        for item in head.items:
            yield from _manifests(line, item)
    else:
        yield _Manifest(line, head, content)


def _namespaces(manifests: list[_Manifest], assumed: Assumptions) -> Mapping[str, _Namespace]:
    found = defaultdict[str, _Namespace](lambda: _Namespace(assumed.namespace_labels, []))
    for each in manifests:
        kind, metadata = each.head.kind, each.head.metadata
        if kind == "Namespace":
            found[metadata.name].labels = metadata.labels
        elif kind == "LimitRange":
            spec = _typed(each.line, each.content.get("spec", {}), _LimitSpec)
            found[metadata.namespace].limits += spec.limits
    return found


def _typed(line: int, value: Any, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise DocumentError(line, f"not a Kubernetes manifest: {error}") from None


def _templates(
    value: Any, path: tuple[str, ...] = (), owner: Any = None
) -> Iterator[tuple[tuple[str, ...], Json, Any]]:
    """Finds whatever has a spec with containers, so also in kinds such as RayCluster."""
    spec = value.get("spec") if isinstance(value, dict) else None
    if isinstance(spec, dict) and "containers" in spec:
        yield path, value, owner
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _templates(each, (*path, str(key)), value)


def _convert(
    template: Json,
    job: Json | None,
    own: _Head,
    added_labels: Mapping[str, str],
    namespace: _Namespace,
    assumed: Assumptions,
) -> list[str]:
    """Changes the template in place."""
    given, pod = checked(template)
    generated = generated_labels(own.metadata.name, job) if job else {}
    labels = {**generated, **pod.metadata.labels, **added_labels}
    pod = replace(pod, metadata=replace(pod.metadata, labels=labels))
    try:
        match = match_of(pod, namespace.labels, assumed.rules, is_template=own.kind != "Pod")
        if match is None or own.metadata.namespace == SYSTEM_NAMESPACE:
            return ["left alone, because no label or rule selects it"]
        if (
            why := "it is a DaemonSet"
            if own.kind == "DaemonSet"
            else exemption(pod) or match.why_not
        ):
            return [f"left alone, because {why}"]
        converted, warnings = convert(
            given, match, replace_fields(assumed.around, limit_ranges=namespace.limits)
        )
    except UnsafeError as error:
        return [f"left alone, because {error}"]
    template |= converted
    share = "" if match.percent == 100 else f", for {match.percent}% of its pods"
    room = ", where there is room" if match.mode is BatchMode.PREFER else ""
    return [f"converted by the {match.rule}{share}{room}", *(f"warning: {w}" for w in warnings)]
