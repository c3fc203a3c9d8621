"""Sizes a pod's memory volumes as kubelet would, by the memory limit that it no longer sees."""

from collections.abc import Iterator, Mapping

from kube.conversion.amounts import Amounts
from kube.conversion.model import Json
from kube.names import MEMORY
from kube.objects import Pod
from kube.requests import declared, peak_total

_KEY = "sizeLimit"


def limit(pod: Json, original: Pod, amounts: Amounts) -> dict[str, str | None]:
    """Returns what each size was, by the volume's name."""
    limits = {name: each[MEMORY].limit for name, each in amounts.items()}
    most = declared(original.spec.resources.limits, MEMORY) or (
        all(limits.values()) and peak_total(original, lambda each: limits[each.name])
    )
    before: dict[str, str | None] = {}
    for name, volume in _in_memory(pod) if most else ():
        if not 0 < declared(volume, _KEY) <= most:
            before[name], volume[_KEY] = volume.get(_KEY), str(most)
    return before


def restore(pod: Json, before: Mapping[str, str | None]) -> None:
    for name, volume in _in_memory(pod):
        if name in before:
            volume.pop(_KEY, None)
            volume |= {} if before[name] is None else {_KEY: before[name]}


def _in_memory(pod: Json) -> Iterator[tuple[str, Json]]:
    for volume in pod["spec"].get("volumes", ()):
        if volume.get("emptyDir", {}).get("medium") == "Memory":
            yield volume.get("name", ""), volume["emptyDir"]
