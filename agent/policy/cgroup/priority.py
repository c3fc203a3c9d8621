"""Who gets the CPU first: BE pods yield to everything, and the highest levels may weigh more."""

from agent.config.sections import CpuLimits, CpuQos
from agent.model.causes import CpuPeak
from agent.model.names import Level
from agent.model.plan import PodSettings, Setting, Yielding
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.cgroup import limits, readback
from agent.policy.cgroup.inputs import NodeInput, Platform, PodInput
from agent.policy.cpu import yielding as manners
from agent.policy.options import Feature
from cgroups.knobs import Knob
from cgroups.model import IDLE, Manner, Tiers, kubelet_weight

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
        if millicores := min(given.peak_millicores, pod.cpu_request_millicores):
            weight = kubelet_weight(millicores, version)
            wanted["", Knob.WEIGHT] = Setting(weight, CpuPeak(), native)
    elif given.has_batch_in_its_tier:
        # It has the lowest weight already, so the BE pods beside it can't be put beneath it.
        weight = kubelet_weight(_ONLINE_BEST_EFFORT_MILLICORES, version)
        weight = min(weight, given.peak_factor * kubelet_weight(0, version) or weight)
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
    version, wanted = node.platform.kernel.cgroup_version, PodSettings()
    native = kubelet_weight(sum(pod.cpu_request_millicores for pod in _burstable(node)), version)
    if (weight := kubelet_weight(_burstable_millicores(node), version)) != native:
        reason = "only its online pods count towards its weight"
        wanted[tiers.burstable, Knob.WEIGHT] = Setting(weight, reason, native, is_volatile=True)
    requests, lowest = peak_requests(node), kubelet_weight(0, version)
    millicores = sum(requests.get(p.uid, 0) for p in node.pods if p.qos_class == "BestEffort")
    if (weight := kubelet_weight(round(millicores), version)) != lowest:
        wanted[tiers.besteffort, Knob.WEIGHT] = Setting(weight, CpuPeak(), lowest, is_volatile=True)
    return wanted


def peak_requests(node: NodeInput) -> dict[str, float]:
    """By UID, the request that would win each BE pod its minimum against the Burstable tier.

    Guaranteed pods do not count, since their limits keep them from taking every CPU.
    """
    minimum = node.minimum
    ratio = _burstable_millicores(node) / minimum.left_to_services if minimum.grants else 0
    return {uid: grant * ratio for uid, grant in minimum.grants.items()}


def peak_factor(node: NodeInput) -> int:
    minimum = node.minimum
    return minimum.total and len(minimum.grants) * minimum.left_to_services // minimum.total


def manner(platform: Platform) -> Manner | None:
    """How the threads of BE pods yield. None if they are left as they are."""
    kernel, config = platform.kernel, platform.config.cpu_qos
    if not (Feature.CPU_QOS in platform.active and config.yield_threads):
        return None
    return manners.manner(kernel.release, platform.tunes_host and not kernel.why_untunable)


def yielding(node: NodeInput) -> dict[str, Yielding]:
    """The pods whose threads yield, by the UID in each one's cgroup."""
    if (chosen := manner(node.platform)) is None:
        return {}
    return {
        pod.cgroup_uid: Yielding(chosen, groups.container_ids if groups else frozenset())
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


def _burstable(node: NodeInput) -> list[Workload]:
    return [pod for pod in node.pods if pod.qos_class == "Burstable" and not pod.gone_for_scheduler]


def _burstable_millicores(node: NodeInput) -> int:
    return sum(_weighted_millicores(pod, node.platform.config.cpu_qos) for pod in _burstable(node))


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
