"""Keeps CPU weights to what kubelet and the runtime can read back without harm.

From 1.36 kubelet reports a pod's own weight as its CPU request, and from 1.37 the scheduler and
kubelet's admission charge the node for it. An idle cgroup's weight reads as 0, which it converts
to nonsense.

On cgroup v1, whoever creates a cgroup writes its weight and at once reads it back. If another value
has come between, the container fails to start.
"""

from dataclasses import replace

from agent.model.plan import PodPlan, PodSettings
from agent.model.statement import EventReason, warning
from agent.policy.cgroup.inputs import Platform, PodInput
from cgroups.knobs import Knob
from cgroups.model import IDLE, kubelet_weight

_FIRST_RELEASE = (1, 36)
_OWN_WEIGHT = ("", Knob.WEIGHT)
_REASON = EventReason.CPU_WEIGHT_NOT_RAISED
_CAUSE = "kubelet 1.36 and later would report a pod's weight as its CPU request"
_NO_IDLE = (
    f"BE pods get the lowest weight in place of cpu.idle, since {_CAUSE}; "
    "remove cpuQosConfig.useCpuIdle"
)
_EQUAL_SHARES = (
    f"BE pods are not weighed by their batch-cpu requests, since {_CAUSE}; "
    "give them batch-cpu limits, or turn cpuQosConfig on"
)
_BEST_EFFORT = (
    f"This pod has no more CPU weight than the BE pods beside it, since {_CAUSE}; "
    "give it a CPU request"
)
_OWN_REQUEST = (
    f"This pod keeps the weight of its native CPU request, since {_CAUSE}; "
    "raise that request for more"
)


def reads_weights(platform: Platform) -> bool:
    return (platform.kubelet_release or ()) >= _FIRST_RELEASE


def _without_early_weights(settings: PodSettings, given: PodInput) -> PodSettings:
    """A pod's cgroup is finished once it has a container, and a container's once that runs."""
    if given.platform.kernel.cgroup_version != 1:
        return settings
    cgroups, running = given.cgroups, given.pod.running_ids
    unfinished = {
        (group.path, Knob.WEIGHT)
        for group in cgroups.groups
        if not (group.container_id in running if group.path else cgroups.container_ids)
    }
    return {key: each for key, each in settings.items() if key not in unfinished}


def made_safe(plan: PodPlan, given: PodInput) -> PodPlan:
    """The plan without a weight that would be misread, and with a warning of what that loses."""
    plan = replace(plan, settings=_without_early_weights(plan.settings, given))
    weight, pod, platform = plan.settings.get(_OWN_WEIGHT), given.pod, given.platform
    if weight is None or not reads_weights(platform):
        return plan
    if weight.value == IDLE:
        lowest = {
            _OWN_WEIGHT: replace(weight, value=kubelet_weight(0, platform.kernel.cgroup_version))
        }
        told = warning(platform.node, _REASON, _NO_IDLE)
        return replace(plan, settings=plan.settings | lowest, warnings=(told,))
    if weight.value <= weight.native_value:
        return plan
    if pod.is_batch:
        told = warning(platform.node, _REASON, _EQUAL_SHARES)
    else:
        is_best_effort = pod.qos_class == "BestEffort"
        told = warning(pod.reference, _REASON, _BEST_EFFORT if is_best_effort else _OWN_REQUEST)
    return replace(
        plan,
        settings={key: each for key, each in plan.settings.items() if key != _OWN_WEIGHT},
        strays=plan.strays | {_OWN_WEIGHT: weight},  # Volcano's agent may have left it.
        warnings=() if pod.finished else (told,),
    )
