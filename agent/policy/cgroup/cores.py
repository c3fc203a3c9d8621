"""Keeps BE pods off the cores that the back-off has taken from them."""

from agent.model.plan import PodSettings, Setting
from agent.policy.cgroup.inputs import PodInput
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED


def settings(given: PodInput, _: PodSettings) -> PodSettings:
    if (taken := given.taken_cpus) is None:
        return {}
    if given.platform.kernel.cgroup_version == 2:
        # A container gets what it has in common with its pod, so kubelet's own sets still hold.
        return {("", Knob.CPUS): Setting(taken.usable & ~taken.cpus, taken.reason, UNLIMITED)}
    # v1 refuses a container any CPU that its pod lacks, so the runtime could not start one in a
    # narrowed pod. And it is still writing the set of a container that does not run yet.
    narrowed = Setting(taken.shared & ~taken.cpus, taken.reason, taken.shared)
    return {
        (group.path, Knob.CPUS): narrowed
        for group in given.cgroups.groups
        if group.container_id in given.pod.running_ids
    }
