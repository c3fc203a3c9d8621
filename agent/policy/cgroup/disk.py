"""A low I/O weight for BE pods, and optional caps."""

from agent.config.sections import DiskQos
from agent.model.plan import PodSettings, Setting
from agent.model.snapshot import Snapshot
from cgroups.model import UNLIMITED, Knob, PodGroups, Tiers, Version

_DEFAULT_WEIGHT = 100


def caps(config: DiskQos) -> dict[Knob, int]:
    return {
        Knob.READ_BPS: config.read_bytes_per_second,
        Knob.WRITE_BPS: config.write_bytes_per_second,
        Knob.READ_IOPS: config.read_iops,
        Knob.WRITE_IOPS: config.write_iops,
    }


def settings(cgroups: PodGroups, config: DiskQos, version: Version) -> PodSettings:
    # On v1 a cap does not reach a cgroup's children.
    capped = [g.path for g in cgroups.groups if g.disk and bool(g.cgroup) == (version == 1)]
    return _weights("", config, "it is a BE pod") | {
        (path, knob): Setting(cap, "that is the cap for BE pods", UNLIMITED, is_maximum=True)
        for path in capped
        for knob, cap in caps(config).items()
        if cap
    }


def tier_settings(tiers: Tiers, snapshot: Snapshot, config: DiskQos) -> PodSettings:
    """Weights count only among siblings, so a tier that holds nothing else gets it too."""
    wanted: PodSettings = {}
    for path, qos_class in ((tiers.burstable, "Burstable"), (tiers.besteffort, "BestEffort")):
        members = [p for p in snapshot.pods if p.qos_class == qos_class and not p.finished]
        if members and all(pod.is_batch for pod in members):
            wanted |= _weights(path, config, "it holds only BE pods")
    return wanted


def _weights(path: str, config: DiskQos, reason: str) -> PodSettings:
    weight = Setting(config.weight, reason, _DEFAULT_WEIGHT)
    return {(path, Knob.IO_WEIGHT): weight, (path, Knob.BFQ_WEIGHT): weight}
