"""Batch requests and limits as cgroup weight, quota and memory limit."""

from collections.abc import Iterator

from agent.config.sections import CpuLimits
from agent.model.declared import Declared, Sizes
from agent.model.plan import PodSettings, Setting
from agent.policy.cgroup.inputs import PodInput
from agent.policy.options import Feature
from cgroups import model
from cgroups.knobs import Knob
from cgroups.model import Group, PodGroups, Version


def settings(given: PodInput, _: PodSettings) -> PodSettings:
    return of_kind(given, cpu_limits(given))


def of_kind(given: PodInput, kind: CpuLimits) -> PodSettings:
    if given.pod.limits is None or Feature.RESOURCES not in given.platform.active:
        return {}
    wanted = of(given.pod.limits, given.cgroups, given.platform.kernel.cgroup_version)
    if kind is CpuLimits.EXACT:
        return wanted
    wanted = {key: each for key, each in wanted.items() if key[1] is not Knob.QUOTA}
    for group, sizes in _sized(given.pod.limits, given.cgroups):
        if (millicores := cpu_limit(sizes, kind)) != sizes.native.cpu_limit:
            reason = f"that is its batch limit of {sizes.batch.cpu_limit}m, in whole CPUs"
            quota_us, native_us = (
                model.quota_us(each, group.period_us)
                for each in (millicores, sizes.native.cpu_limit)
            )
            wanted[group.path, Knob.QUOTA] = Setting(quota_us, reason, native_us)
    return wanted


def cpu_limits(given: PodInput) -> CpuLimits:
    """Without CPU priority a pod's quota is all that holds it back, so it stays exact."""
    is_free = given.pod.is_batch and Feature.CPU_QOS in given.platform.active
    return given.platform.cpu_limits if is_free else CpuLimits.EXACT


def cpu_limit(sizes: Sizes, kind: CpuLimits) -> int | None:
    """The millicores in force. Java and Go round up too, so they see the same number of CPUs."""
    batch, native = sizes.batch.cpu_limit, sizes.native.cpu_limit
    if batch is None or kind is CpuLimits.SHARES:
        return native
    if kind is CpuLimits.WHOLE_CPUS:
        batch += -batch % 1000
    return min(batch, native or batch)


def of(declared: Declared, pod: PodGroups, version: Version) -> PodSettings:
    return {
        (group.path, knob): setting
        for group, sizes in _sized(declared, pod)
        for knob, setting in _group_settings(sizes, group, version)
    }


def _sized(declared: Declared, pod: PodGroups) -> Iterator[tuple[Group, Sizes]]:
    containers = declared.of_containers(pod)
    for group in pod.groups:
        sizes = containers.get(group.container_id or "") if group.path else declared.pod
        if sizes is not None:
            yield group, sizes


def _group_settings(sizes: Sizes, group: Group, version: Version) -> Iterator[tuple[Knob, Setting]]:
    batch, native = sizes.batch, sizes.native
    if batch.cpu_request is not None:
        weight = model.batch_weight(batch.cpu_request, version)
        native_weight = model.kubelet_weight(native.cpu_request or 0, version)
        yield Knob.WEIGHT, Setting(weight, f"it requests {batch.cpu_request}m", native_weight)
    if batch.cpu_limit is not None:
        quota_us = model.quota_us(batch.cpu_limit, group.period_us)
        native_us = model.quota_us(native.cpu_limit, group.period_us)
        yield Knob.QUOTA, Setting(quota_us, f"its batch limit is {batch.cpu_limit}m", native_us)
    if batch.memory_limit is not None:
        limit_bytes = model.memory_limit_bytes(batch.memory_limit)
        native_bytes = model.memory_limit_bytes(native.memory_limit)
        yield Knob.MEMORY_LIMIT, Setting(limit_bytes, "that is its batch limit", native_bytes)
