"""A low I/O weight for BE pods, and optional caps."""

from agent.config.sections import DiskQos
from agent.model.plan import PodSettings, Setting
from agent.policy.cgroup.inputs import NodeInput, PodInput
from agent.policy.options import Feature
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, Tiers

_DEFAULT_WEIGHT = 100


def caps(config: DiskQos) -> dict[Knob, int]:
    return {
        Knob.READ_BPS: config.read_bytes_per_second,
        Knob.WRITE_BPS: config.write_bytes_per_second,
        Knob.READ_IOPS: config.read_iops,
        Knob.WRITE_IOPS: config.write_iops,
    }


def settings(given: PodInput, _: PodSettings) -> PodSettings:
    if not given.pod.is_batch or Feature.DISK_QOS not in given.platform.active:
        return {}
    config, is_v1 = given.platform.config.disk_qos, given.platform.kernel.cgroup_version == 1
    # On v1 a cap does not reach a cgroup's children.
    capped = [g.path for g in given.cgroups.groups if g.disk and bool(g.cgroup) == is_v1]
    return _weights("", config, "it is a BE pod") | {
        (path, knob): Setting(cap, "that is the cap for BE pods", UNLIMITED, is_maximum=True)
        for path in capped
        for knob, cap in caps(config).items()
        if cap
    }


def tier_settings(node: NodeInput, tiers: Tiers) -> PodSettings:
    """Weights count only among siblings, so a tier that holds nothing else gets it too."""
    wanted: PodSettings = {}
    for path, qos_class in ((tiers.burstable, "Burstable"), (tiers.besteffort, "BestEffort")):
        members = [p for p in node.pods if p.qos_class == qos_class and not p.finished]
        if (
            members
            and all(p.is_batch for p in members)
            and Feature.DISK_QOS in node.platform.active
        ):
            wanted |= _weights(path, node.platform.config.disk_qos, "it holds only BE pods")
    return wanted


def _weights(path: str, config: DiskQos, reason: str) -> PodSettings:
    weight = Setting(config.weight, reason, _DEFAULT_WEIGHT)
    return {(path, Knob.IO_WEIGHT): weight, (path, Knob.BFQ_WEIGHT): weight}
