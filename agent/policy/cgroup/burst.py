"""CPU burst: a container may spend quota that it saved in earlier periods."""

from agent.model.names import BURST_ANNOTATION
from agent.model.plan import PodSettings, Setting
from agent.policy.cgroup.inputs import PodInput
from agent.policy.options import Feature
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, Group

_ASKED = f"it has {BURST_ANNOTATION}"
_RESIZING = "a burst would block its resize"


def settings(given: PodInput, limits: PodSettings) -> PodSettings:
    pod, cgroups, platform = given.pod, given.cgroups, given.platform
    if not (pod.wants_burst and Feature.CPU_BURST in platform.active and platform.kernel.has_burst):
        return {}

    def quota_us(group: Group) -> int:
        planned = limits.get((group.path, Knob.QUOTA))
        return planned.value if planned else group.values.get(Knob.QUOTA, UNLIMITED)

    bursts_us: dict[str, int] = {}
    by_container: dict[str | None, int] = {}
    # Children come first, so that the pod's sum is complete when its turn comes.
    for group in reversed(cgroups.groups):
        if (limit_us := quota_us(group)) == UNLIMITED:
            continue
        if group.path:
            burst_us = min(pod.burst_time_us or limit_us, limit_us)
            by_container[group.container_id] = burst_us
        else:
            burst_us = min(sum(by_container.values()), limit_us)
        bursts_us[group.path] = burst_us
    return {
        (path, Knob.BURST): Setting(0, _RESIZING, 0) if pod.resizing else Setting(us, _ASKED, 0)
        for path, us in bursts_us.items()
    }
