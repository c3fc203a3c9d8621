"""Who gets the CPU first: BE pods yield to everything, and the highest levels may weigh more."""

from agent.config.sections import CpuQos
from agent.model.plan import PodSettings, Setting
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from cgroups.model import IDLE, Knob, PodGroups, Tiers, kubelet_weight

_ONLINE_BEST_EFFORT_MILLICORES = 10_000
_YIELDS = "BE pods yield to all others"


def has_best_effort_batch(snapshot: Snapshot) -> bool:
    return any(p.is_batch and p.qos_class == "BestEffort" and not p.finished for p in snapshot.pods)


def settings(pod: Workload, cgroups: PodGroups, snapshot: Snapshot, config: CpuQos) -> PodSettings:
    version = snapshot.kernel.cgroup_version
    native = kubelet_weight(pod.cpu_request_millicores, version)
    wanted: PodSettings = {}
    if pod.level:
        level = Setting(pod.level, "that is its level", 0)
        wanted = {(group.path, Knob.CPU_LEVEL): level for group in cgroups.groups}
    if pod.is_batch:
        # An idle cgroup refuses weights. kubelet writes one when it creates the pod, which is
        # over once there is a container, and another when it resizes it.
        idle = snapshot.kernel.has_idle and config.use_idle
        may_idle = idle and bool(cgroups.container_ids) and not pod.resizing
        weight = IDLE if may_idle else kubelet_weight(0, version)
        wanted["", Knob.WEIGHT] = Setting(weight, _YIELDS, native)
    elif pod.qos_class == "BestEffort" and has_best_effort_batch(snapshot):
        # It has the lowest weight already, so the BE pods beside it can't be put beneath it.
        weight = kubelet_weight(_ONLINE_BEST_EFFORT_MILLICORES, version)
        wanted["", Knob.WEIGHT] = Setting(weight, "it shares its tier with BE pods", native)
    elif (millicores := _weighted_millicores(pod, config)) != pod.cpu_request_millicores:
        reason = f"its level has {config.high_priority_weight_percent}% of the usual weight"
        wanted["", Knob.WEIGHT] = Setting(kubelet_weight(millicores, version), reason, native)
    return wanted


def tier_settings(tiers: Tiers, snapshot: Snapshot, config: CpuQos) -> PodSettings:
    """kubelet weighs the Burstable tier by all of its requests, which would lend BE pods that
    weight against Guaranteed and BestEffort ones."""
    members = [p for p in snapshot.pods if p.qos_class == "Burstable" and not p.gone_for_scheduler]
    version = snapshot.kernel.cgroup_version
    native = kubelet_weight(sum(pod.cpu_request_millicores for pod in members), version)
    weight = kubelet_weight(sum(_weighted_millicores(pod, config) for pod in members), version)
    if weight == native:
        return {}
    reason = "only its online pods count towards its weight"
    return {(tiers.burstable, Knob.WEIGHT): Setting(weight, reason, native, is_volatile=True)}


def why_no_exclusive_cores(pod: Workload, snapshot: Snapshot) -> str | None:
    if not pod.wants_exclusive_cores or snapshot.usage is None:
        return None
    if not snapshot.usage.has_exclusive_cores:
        cause = "kubelet on this node does not run with cpuManagerPolicy: static"
    elif pod.qos_class != "Guaranteed":
        cause = (
            "it is not Guaranteed: each container needs CPU and memory limits and equal requests"
        )
    elif not pod.has_whole_cores:
        cause = "no container requests a whole number of CPUs, or the pod has pod-level resources"
    else:
        return None
    return f"This LC pod has no exclusive cores, because {cause}"


def _weighted_millicores(pod: Workload, config: CpuQos) -> int:
    if pod.is_batch:
        return 0
    percent = config.high_priority_weight_percent if pod.level == 2 else 100
    return pod.cpu_request_millicores * percent // 100
