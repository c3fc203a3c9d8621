"""Every setting of the ConfigMap, with its key, default, unit and bounds."""

from enum import StrEnum
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct, field

RESOURCES = ("cpu", "memory")
POLICIES = ("extend", "peak", "fill")  # The first is the default, as in Volcano.


class CpuLimits(StrEnum):
    """What a BE pod's batch-cpu limit becomes. A pod that reaches its quota delays services."""

    EXACT = "exact"
    WHOLE_CPUS = "whole-cpus"
    SHARES = "shares"


_Positive = Annotated[int, Meta(ge=1)]
_BandwidthPercent = Annotated[int, Meta(ge=1, le=1000)]
_BytesPerSecond = Annotated[int, Meta(ge=0, le=2**50)]
_Iops = Annotated[int, Meta(ge=0, le=10**9)]
_IntervalSeconds = Annotated[int, Meta(ge=1, le=3600)]


def resource_names(types: str) -> frozenset[str]:
    """The names in a comma list such as "cpu, memory", whether known or not."""
    return frozenset(name.strip().lower() for name in types.split(",")) - {""}


@lru_cache(16)
def _known_resources(types: str) -> frozenset[str]:
    return resource_names(types).intersection(RESOURCES)


class NodeLabel(Struct, frozen=True):
    """Accepted for compatibility. Only the node's labels switch colocation on."""

    colocation: bool = field(default=True, name="nodeColocationEnable")
    oversubscription: bool = field(default=False, name="nodeOverSubscriptionEnable")


class ModeSwitches(Struct, frozen=True):
    dry_run: bool = field(default=False, name="dryRun")
    pause: bool = False


class CpuQos(Struct, frozen=True):
    enable: bool = True
    use_idle: bool = field(default=False, name="useCpuIdle")
    high_priority_weight_percent: Annotated[int, Meta(ge=100, le=1000)] = field(
        default=100, name="highPriorityWeightPercent"
    )
    yield_threads: bool = field(default=True, name="yieldThreads")
    batch_limits: str = field(default="", name="batchCpuLimits")  # Empty leaves it to the policy.
    back_off: bool = field(default=True, name="backOff")
    max_wait_percent: Annotated[int, Meta(ge=1, le=99)] = field(default=4, name="maxWaitPercent")


class MemoryQos(Struct, frozen=True):
    enable: bool = True
    reserve_percent: Annotated[int, Meta(ge=0, le=25)] = field(default=5, name="reservePercent")
    max_stop_s: Annotated[int, Meta(ge=0, le=3600)] = field(default=120, name="maxStopSeconds")


class DiskQos(Struct, frozen=True):
    """Caps are for each BE pod and disk. 0 is none."""

    enable: bool = True
    weight: Annotated[int, Meta(ge=1, le=100)] = 1
    read_bytes_per_second: _BytesPerSecond = field(default=0, name="readBytesPerSecond")
    write_bytes_per_second: _BytesPerSecond = field(default=0, name="writeBytesPerSecond")
    read_iops: _Iops = field(default=0, name="readIops")
    write_iops: _Iops = field(default=0, name="writeIops")


class OnByDefault(Struct, frozen=True):
    enable: bool = True


class OffByDefault(Struct, frozen=True):
    enable: bool = False


class NetworkQos(Struct, frozen=True):
    """Percentages are of the rate in the node's bandwidth annotation."""

    enable: bool = True
    watermark_percent: _BandwidthPercent = field(default=80, name="onlineBandwidthWatermarkPercent")
    low_percent: _BandwidthPercent = field(default=10, name="offlineLowBandwidthPercent")
    high_percent: _BandwidthPercent = field(default=40, name="offlineHighBandwidthPercent")
    check_interval_ns: _Positive = field(default=10_000_000, name="qosCheckInterval")
    use_link_speed: bool = field(default=False, name="useLinkSpeed")
    uplinks: Annotated[str, Meta(max_length=1000)] = ""

    @property
    def uplink_names(self) -> tuple[str, ...]:
        return tuple(self.uplinks.replace(",", " ").split())


class Oversubscription(Struct, frozen=True):
    enable: bool = True
    types: str = field(default="cpu,memory", name="overSubscriptionTypes")
    sample_interval_s: _IntervalSeconds = field(default=10, name="sampleInterval")
    policy: str = ""  # Empty leaves it to the flag.

    @property
    def resources(self) -> frozenset[str]:
        """Which of "cpu" and "memory" are offered to batch pods."""
        return _known_resources(self.types)


class Fill(Struct, frozen=True):
    memory_ceiling_percent: Annotated[int, Meta(ge=10, le=95)] = field(
        default=85, name="memoryCeilingPercent"
    )
    starved_s: Annotated[int, Meta(ge=0, le=604_800)] = field(default=1800, name="starvedSeconds")


class Evicting(Struct, frozen=True):
    """Watermarks are percent of the node's allocatable resource."""

    cpu_high: _Positive = field(default=80, name="evictingCPUHighWatermark")
    memory_high: _Positive = field(default=60, name="evictingMemoryHighWatermark")
    cpu_low: _Positive = field(default=30, name="evictingCPULowWatermark")
    memory_low: _Positive = field(default=30, name="evictingMemoryLowWatermark")
    monitor_interval_s: _IntervalSeconds = field(default=10, name="monitorInterval")
    high_usage_count_limit: Annotated[int, Meta(ge=1, le=1000)] = field(
        default=6, name="highUsageCountLimit"
    )
    max_grace_period_s: Annotated[int, Meta(ge=0, le=3600)] = field(
        default=3600, name="maxGracePeriodSeconds"
    )
    emergency_grace_period_s: Annotated[int, Meta(ge=1, le=60)] = field(
        default=2, name="emergencyGracePeriodSeconds"
    )
    taint_hold_s: Annotated[int, Meta(ge=0, le=86_400)] = field(
        default=600, name="taintHoldSeconds"
    )


class CpuThrottling(Struct, frozen=True):
    enable: bool = False
    threshold_percent: Annotated[int, Meta(ge=1, le=100)] = field(
        default=80, name="cpuThrottlingThreshold"
    )
    jitter_limit_percent: Annotated[int, Meta(ge=0)] = field(
        default=1, name="cpuJitterLimitPercent"
    )
    recover_limit_percent: _Positive = field(default=10, name="cpuRecoverLimitPercent")
    min_pod_millicores: Annotated[int, Meta(ge=10, le=100_000)] = field(
        default=20, name="minPodMillicores"
    )


class Config(Struct, frozen=True):
    """The settings in force on one node. `Config()` is the defaults."""

    node_label: NodeLabel = field(default=NodeLabel(), name="nodeLabelConfig")
    mode: ModeSwitches = field(default=ModeSwitches(), name="modeConfig")
    cpu_qos: CpuQos = field(default=CpuQos(), name="cpuQosConfig")
    cpu_burst: OnByDefault = field(default=OnByDefault(), name="cpuBurstConfig")
    memory_qos: MemoryQos = field(default=MemoryQos(), name="memoryQosConfig")
    memory_qos_v2: OffByDefault = field(default=OffByDefault(), name="memoryQosV2Config")
    disk_qos: DiskQos = field(default=DiskQos(), name="diskQosConfig")
    network_qos: NetworkQos = field(default=NetworkQos(), name="networkQosConfig")
    oversubscription: Oversubscription = field(
        default=Oversubscription(), name="overSubscriptionConfig"
    )
    fill: Fill = field(default=Fill(), name="fillConfig")
    evicting: Evicting = field(default=Evicting(), name="evictingConfig")
    cpu_throttling: CpuThrottling = field(default=CpuThrottling(), name="cpuThrottlingConfig")
