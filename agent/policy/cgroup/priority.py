"""Who gets the CPU first: BE pods yield to everything, and the highest levels may weigh more."""

from agent.config.sections import CpuLimits, CpuQos
from agent.model.names import Level
from agent.model.plan import PodSettings, Setting, Yielding
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.cgroup import limits, readback
from agent.policy.cgroup.inputs import NodeInput, PodInput
from agent.policy.options import Feature
from cgroups.knobs import Knob
from cgroups.model import IDLE, Tiers, kubelet_weight

_ONLINE_BEST_EFFORT_MILLICORES = 10_000
# Shares are scaled down, to stay far under that.
_SHARE_DIVISOR, _MOST_SHARE_MILLICORES = 20, 500
_OPENEULER_LEVELS = {Level.LC: 2, Level.HLS: 2, Level.LS: 1, Level.BE: -1}
_YIELDS = "BE pods yield to all others"


def settings(given: PodInput, _: PodSettings) -> PodSettings:
    pod, cgroups, kernel = given.pod, given.cgroups, given.platform.kernel
    if Feature.CPU_QOS not in given.platform.active:
        return {}
    config, version = given.platform.config.cpu_qos, kernel.cgroup_version
    native = kubelet_weight(pod.cpu_request_millicores, version)
    wanted: PodSettings = {}
    if pod.level in _OPENEULER_LEVELS:
        level = Setting(_OPENEULER_LEVELS[pod.level], "that is its level", 0)
        wanted = {(group.path, Knob.CPU_LEVEL): level for group in cgroups.groups}
    if pod.is_batch:
        # An idle cgroup refuses weights. kubelet writes one when it creates the pod, which is
        # over once there is a container, and another when it resizes it.
        idle = kernel.has_idle and config.use_idle
        may_idle = idle and bool(cgroups.container_ids) and not pod.resizing
        weight = IDLE if may_idle else kubelet_weight(0, version)
        wanted["", Knob.WEIGHT] = Setting(weight, _YIELDS, native)
        if not idle and (millicores := _share_millicores(given)):
            reason = "its batch-cpu limit counts as its share among BE pods"
            wanted["", Knob.WEIGHT] = Setting(kubelet_weight(millicores, version), reason, native)
    elif given.has_batch_in_its_tier:
        # It has the lowest weight already, so the BE pods beside it can't be put beneath it.
        weight = kubelet_weight(_ONLINE_BEST_EFFORT_MILLICORES, version)
        wanted["", Knob.WEIGHT] = Setting(weight, "it shares its tier with BE pods", native)
    elif (millicores := _weighted_millicores(pod, config)) != pod.cpu_request_millicores:
        reason = f"its level has {config.high_priority_weight_percent}% of the usual weight"
        wanted["", Knob.WEIGHT] = Setting(kubelet_weight(millicores, version), reason, native)
    return wanted


def tier_settings(node: NodeInput, tiers: Tiers) -> PodSettings:
    """kubelet weighs the Burstable tier by all of its requests, which would lend BE pods that
    weight against Guaranteed and BestEffort ones."""
    if Feature.CPU_QOS not in node.platform.active:
        return {}
    members = [p for p in node.pods if p.qos_class == "Burstable" and not p.gone_for_scheduler]
    config, version = node.platform.config.cpu_qos, node.platform.kernel.cgroup_version
    native = kubelet_weight(sum(pod.cpu_request_millicores for pod in members), version)
    weight = kubelet_weight(sum(_weighted_millicores(pod, config) for pod in members), version)
    if weight == native:
        return {}
    reason = "only its online pods count towards its weight"
    return {(tiers.burstable, Knob.WEIGHT): Setting(weight, reason, native, is_volatile=True)}


def yielding(node: NodeInput) -> dict[str, Yielding]:
    """The pods whose threads yield, by the UID in each one's cgroup."""
    platform = node.platform
    if not (Feature.CPU_QOS in platform.active and platform.config.cpu_qos.yield_threads):
        return {}
    return {
        pod.cgroup_uid: Yielding(groups.container_ids if groups else frozenset())
        for pod in node.pods
        # Anyone can write the annotation that names a static pod's cgroup; the reading checks it.
        if pod.is_batch and ((groups := node.cgroups.get(pod.uid)) or pod.cgroup_uid == pod.uid)
    }


def why_no_exclusive_cores(pod: Workload, snapshot: Snapshot) -> str | None:
    if pod.level is not Level.LC or snapshot.usage is None:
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
    percent = config.high_priority_weight_percent if pod.level.is_high else 100
    return pod.cpu_request_millicores * percent // 100


def _share_millicores(given: PodInput) -> int:
    """Only in the BestEffort tier, whose own weight keeps all of its pods beneath the services."""
    declared, are_shares = given.pod.limits, limits.cpu_limits(given) is CpuLimits.SHARES
    if not (declared and are_shares and given.pod.qos_class == "BestEffort"):
        return 0
    if readback.reads_weights(given.platform):
        return 0
    return min((declared.pod.batch.cpu_limit or 0) // _SHARE_DIVISOR, _MOST_SHARE_MILLICORES)
