"""Batch requests and limits as cgroup weight, quota and memory limit."""

from collections.abc import Iterator

from agent.model.declared import Declared, Sizes
from agent.model.plan import PodSettings, Setting
from agent.policy.cgroup.inputs import PodInput
from agent.policy.options import Feature
from cgroups import model
from cgroups.knobs import Knob
from cgroups.model import Group, PodGroups, Version


def settings(given: PodInput, _: PodSettings) -> PodSettings:
    if given.pod.limits is None or Feature.RESOURCES not in given.platform.active:
        return {}
    wanted = of(given.pod.limits, given.cgroups, given.platform.kernel.cgroup_version)
    if are_shares(given):
        return {key: each for key, each in wanted.items() if key[1] is not Knob.QUOTA}
    return wanted


def are_shares(given: PodInput) -> bool:
    """Whether the pod gets no quota. Without CPU priority, that is all that holds it back."""
    is_wanted = given.platform.config.cpu_qos.limits_as_shares
    return is_wanted and given.pod.is_batch and Feature.CPU_QOS in given.platform.active


def of(declared: Declared, pod: PodGroups, version: Version) -> PodSettings:
    wanted: PodSettings = {}
    for group in pod.groups:
        sizes = declared.containers.get(group.container_id or "") if group.path else declared.pod
        if sizes is not None:
            for knob, setting in _group_settings(sizes, group, version):
                wanted[group.path, knob] = setting
    return wanted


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
