"""Converts one pod, and takes that back.

Native quantities become "0" and are not removed: a ResourceQuota wants the keys to be there, and a
LimitRange would put its defaults in their place. A converted pod is first restored, so that a
second pass sees it whole, with any sidecar that has been injected since.
"""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from kube.conversion import field_refs, limit_ranges, probes, spread, volumes
from kube.conversion.amounts import Amounts, add_default_requests, amounts_of, make_equal
from kube.conversion.model import (
    LIMITS,
    REQUESTS,
    SECTIONS,
    Json,
    Priority,
    Surroundings,
    UnsafeError,
    containers_of,
)
from kube.conversion.record import Record, Refusal, record_in
from kube.conversion.selection import Match
from kube.conversion.shape import checked
from kube.names import (
    CONVERTED_ANNOTATION,
    CONVERTED_LABEL,
    CPU,
    LEVEL_ANNOTATION,
    MEMORY,
    NOT_CONVERTED_ANNOTATION,
)
from kube.objects import Pod, Resources
from kube.quantity import amount, is_fractional
from kube.requests import declared

_MAX_ANNOTATIONS_BYTES = 256 * 1024  # As in the API server.
_PRIORITY_KEYS = ("priorityClassName", "priority", "preemptionPolicy")


class Converted(NamedTuple):
    pod: Json
    warnings: list[str]


def convert(given: Json, match: Match, around: Surroundings, ticket: str = "") -> Converted:
    """Leaves `given` as it is. Raises UnsafeError."""
    pod, names = restored(given, around), _names(around)
    spec, annotations = pod["spec"], pod["metadata"].setdefault("annotations", {})
    _check_runtime(spec)
    for container in containers_of(pod):
        limit_ranges.apply_defaults(
            container.setdefault("resources", {}), around.limit_ranges, names
        )
    original = msgspec.convert(pod, Pod)
    # Zeros would slip under a max that the pod does not keep.
    if broken := limit_ranges.refusal(original, around.limit_ranges, (CPU, MEMORY)):
        raise UnsafeError(f"it breaks a LimitRange, which has {broken}")
    amounts = amounts_of(original, around)
    warnings = list(make_equal(amounts, around))
    variables, files = field_refs.fill_variables(pod, amounts), field_refs.fill_files(pod, amounts)
    warnings += add_default_requests(amounts, original, around)
    _write(pod, amounts, around, _spellings(given, original, around))
    if broken := limit_ranges.refusal(msgspec.convert(pod, Pod), around.limit_ranges, names):
        raise UnsafeError(f"a LimitRange would refuse it on batch resources, by {broken}")
    if not any(each.request for own in amounts.values() for each in own.values()):
        raise UnsafeError("it requests nothing, so it could run where nothing is offered")
    record = Record(
        1,
        match.rule,
        match.mode.value,
        {each.name: _only(each.resources, names) for each in original.all_containers},
        {each["name"]: _batch_amounts(each, around) for each in containers_of(pod)},
        original.spec.resources if spec.pop("resources", None) else None,
        _move_overhead(spec, around, warnings),
        variables,
        files,
        _lower_priority(spec, around),
        LEVEL_ANNOTATION in annotations,
        ticket,
        probes.lengthen(pod),
        volumes.limit(pod, original, amounts),
        spread.add(spec),
    )
    pod["metadata"].setdefault("labels", {})[CONVERTED_LABEL] = "true"
    annotations[LEVEL_ANNOTATION] = "BE"
    annotations[CONVERTED_ANNOTATION] = msgspec.json.encode(record, order="sorted").decode()
    annotations.pop(NOT_CONVERTED_ANNOTATION, None)
    if not _fit(annotations):
        raise UnsafeError("its annotations have no room for a record of its resources")
    return Converted(pod, warnings)


def noting_refusal(pod: Json, why: str) -> Json:
    """The pod with a note of why it was not converted, if its annotations have room for one."""
    metadata, note = pod.get("metadata", {}), msgspec.json.encode(Refusal(1, why)).decode()
    annotations = metadata.get("annotations", {}) | {NOT_CONVERTED_ANNOTATION: note}
    return pod | {"metadata": metadata | {"annotations": annotations}} if _fit(annotations) else pod


def restored(given: Json, around: Surroundings) -> Json:
    """A copy of the pod as it was before any conversion."""
    pod: Json = msgspec.json.decode(msgspec.json.encode(given))
    spec, annotations = pod["spec"], pod.setdefault("metadata", {}).get("annotations", {})
    if (record := record_in(annotations)) is None:
        return pod
    del annotations[CONVERTED_ANNOTATION]
    pod["metadata"].get("labels", {}).pop(CONVERTED_LABEL, None)
    if not record.had_level and annotations.get(LEVEL_ANNOTATION) == "BE":
        del annotations[LEVEL_ANNOTATION]
    for container in containers_of(pod):
        is_unedited = record.written.get(container["name"]) == _batch_amounts(container, around)
        if is_unedited and (before := record.containers.get(container["name"])):
            _restore(container.setdefault("resources", {}), before, around)
    if record.pod_resources:
        spec.setdefault("resources", msgspec.to_builtins(record.pod_resources))
    if record.overhead:
        spec["overhead"] = record.overhead
    if record.priority:
        _set_priority(spec, record.priority)
    if record.is_spread:
        spread.restore(spec)
    field_refs.restore(pod, record)
    probes.restore(pod, record.probe_timeouts)
    volumes.restore(pod, record.volume_sizes)
    try:
        return checked(pod)[0]
    except msgspec.ValidationError:  # Someone has changed the record, so the pod counts as written.
        return copy.deepcopy(given)


def _fit(annotations: Mapping[str, str]) -> bool:
    return sum(len(f"{k}{v}".encode()) for k, v in annotations.items()) <= _MAX_ANNOTATIONS_BYTES


def _check_runtime(spec: Json) -> None:
    systems = spec.get("os", {}).get("name"), spec.get("nodeSelector", {}).get("kubernetes.io/os")
    if set(systems) - {None, "linux"}:
        raise UnsafeError("it does not run on Linux")
    if "kata" in spec.get("runtimeClassName", ""):
        raise UnsafeError("Kata sizes its virtual machine by the native limits")


def _batch_amounts(container: Json, around: Surroundings) -> tuple[int, ...]:
    sections = [container.get("resources", {}).get(each, {}) for each in SECTIONS]
    return tuple(declared(each, name) for each in sections for name in around.batch_names.values())


def _names(around: Surroundings) -> set[str]:
    return {*around.batch_names, *around.batch_names.values()}


def _only(resources: Resources, names: set[str]) -> Resources:
    sections = resources.requests, resources.limits
    return Resources(*({k: v for k, v in each.items() if k in names} for each in sections))


def _restore(resources: Json, before: Resources, around: Surroundings) -> None:
    """Another webhook has had its say before the first pass. Since then it has seen only zeros."""
    names = _names(around)
    for section, earlier in zip(SECTIONS, (before.requests, before.limits), strict=True):
        kept = {k: v for k, v in resources.pop(section, {}).items() if k not in names}
        if quantities := kept | earlier:
            resources[section] = quantities


def _spellings(given: Json, original: Pod, around: Surroundings) -> dict[tuple[str, int], str]:
    """How amounts are already written, by batch name. So 1Gi stays that, and a 1k stays too."""
    found = {}
    memory_name, names = around.batch_names[MEMORY], around.batch_names.values()
    own = (container.get("resources", {}) for container in containers_of(given))
    earlier = (msgspec.to_builtins(each.resources) for each in original.all_containers)
    for resources in (msgspec.to_builtins(original.spec.resources), *earlier, *own):
        for key, text in (pair for each in SECTIONS for pair in resources.get(each, {}).items()):
            name = memory_name if key == MEMORY else key
            if name in names and amount(name, text) and not is_fractional(text):
                found[name, amount(name, text)] = text
    return found


def _write(
    pod: Json, amounts: Amounts, around: Surroundings, spellings: Mapping[tuple[str, int], str]
) -> None:
    whole = pod["spec"].get("resources", {})
    for container in containers_of(pod):
        resources = container["resources"]
        for resource, name in around.batch_names.items():
            own = amounts[container["name"]][resource]
            # Pod-level resources excuse its containers from a quota's wish for each key.
            is_excused = any(whole.values())
            for section, wanted in ((REQUESTS, own.request), (LIMITS, own.limit)):
                quantities = resources.setdefault(section, {})
                quantities.pop(name, None)
                if is_excused or resource in quantities:
                    quantities[resource] = "0"
                # A request that is left out would become the limit.
                if wanted or own.limit:
                    quantities[name] = spellings.get((name, wanted), str(wanted))
        container["resources"] = {key: each for key, each in resources.items() if each}


def _move_overhead(spec: Json, around: Surroundings, warnings: list[str]) -> dict[str, str] | None:
    """Returns what it was, if it has changed."""
    overhead: dict[str, str] = spec.get("overhead", {})
    moved = {
        name: str(declared(overhead, resource) + declared(overhead, name))
        for resource, name in around.batch_names.items()
        if declared(overhead, resource)
    }
    if not moved:
        return None
    if spec.get("runtimeClassName"):
        warnings.append("its overhead stays on cpu and memory, as it must equal its RuntimeClass's")
        return None
    spec["overhead"] = {k: v for k, v in overhead.items() if k not in (CPU, MEMORY)} | moved
    return overhead


def _lower_priority(spec: Json, around: Surroundings) -> Priority | None:
    """Returns what it was, if it has changed. A class that the pod chose stays."""
    before = msgspec.convert(spec, Priority)
    has_none = before.priority_class_name in (None, "", around.default_priority_class)
    if around.priority is None or not has_none:
        return None
    _set_priority(spec, around.priority)
    return before


def _set_priority(spec: Json, priority: Priority) -> None:
    for key in _PRIORITY_KEYS:
        spec.pop(key, None)
    spec |= msgspec.to_builtins(priority)
