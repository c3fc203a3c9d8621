"""What the command line tells the policies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from agent.config.sections import POLICIES, Config
from agent.model.names import DEFAULT_BATCH_NAMES, colocation_on, oversubscription_on


class Feature(StrEnum):
    CPU_QOS = "CPUQoS"
    CPU_BURST = "CPUBurst"
    CPU_THROTTLE = "CPUThrottle"
    MEMORY_QOS = "MemoryQoS"
    MEMORY_QOS_V2 = "MemoryQoSV2"
    DISK_QOS = "DiskQoS"
    NETWORK_QOS = "NetworkQoS"
    OVERSUBSCRIPTION = "OverSubscription"
    EVICTION = "Eviction"
    RESOURCES = "Resources"


@dataclass(frozen=True)
class Options:
    supported: frozenset[Feature] = frozenset(Feature)
    ratio_percent: int = 60
    batch_names: Mapping[str, str] = field(default_factory=DEFAULT_BATCH_NAMES.copy)
    policy: str = POLICIES[0]  # Unless the ConfigMap names one.
    max_evictions_per_minute: int = 6
    dry_run: bool = False
    tunes_host: bool = False
    may_write: bool = True  # False for a dry run that has no earlier agent's changes to undo.


def supported_features(entries: list[str]) -> frozenset[Feature]:
    """The first `Name` or `-Name` decides for a feature; without one, `*` allows it."""

    def is_allowed(feature: Feature) -> bool:
        mentions = (entry == feature for entry in entries if entry.removeprefix("-") == feature)
        return next(mentions, "*" in entries)

    return frozenset(filter(is_allowed, Feature))


def active_features(
    options: Options, config: Config, labels: Mapping[str, str]
) -> frozenset[Feature]:
    colocated, oversubscribed = colocation_on(labels), oversubscription_on(labels)
    holds_back = oversubscribed and not config.mode.pause
    conditions = {
        Feature.RESOURCES: True,
        Feature.CPU_BURST: colocated and config.cpu_burst.enable,
        Feature.CPU_QOS: colocated and config.cpu_qos.enable,
        Feature.CPU_THROTTLE: holds_back and config.cpu_throttling.enable,
        Feature.MEMORY_QOS: colocated and config.memory_qos.enable,
        Feature.MEMORY_QOS_V2: colocated and config.memory_qos_v2.enable,
        Feature.DISK_QOS: colocated and config.disk_qos.enable,
        Feature.NETWORK_QOS: colocated and config.network_qos.enable,
        Feature.OVERSUBSCRIPTION: oversubscribed and config.oversubscription.enable,
        Feature.EVICTION: holds_back,
    }
    return options.supported.intersection(feature for feature, met in conditions.items() if met)
