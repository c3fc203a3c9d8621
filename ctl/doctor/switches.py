"""Whether each feature is on, and what decides it. The agent's own rule gives the answer."""

from dataclasses import dataclass
from enum import StrEnum

import msgspec

from agent.config.sections import Config, ModeSwitches
from agent.model.names import (
    BANDWIDTH_ANNOTATION,
    COLOCATION_LABEL,
    OVERSUBSCRIPTION_LABEL,
    oversubscription_on,
)
from agent.model.node import NodeView
from agent.policy.options import Feature, Options, active_features

_SECTIONS = {
    Feature.CPU_QOS: "cpu_qos",
    Feature.CPU_BURST: "cpu_burst",
    Feature.CPU_THROTTLE: "cpu_throttling",
    Feature.MEMORY_QOS: "memory_qos",
    Feature.MEMORY_QOS_V2: "memory_qos_v2",
    Feature.DISK_QOS: "disk_qos",
    Feature.NETWORK_QOS: "network_qos",
    Feature.OVERSUBSCRIPTION: "oversubscription",
}
_KEYS = {field.name: field.encode_name for field in msgspec.structs.fields(Config)}


class Position(StrEnum):
    ON = "on"
    OFF = "off"
    UNLABELLED = "unlabelled"  # A label or an annotation is all that it lacks.
    PAUSED = "paused"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Switch:
    position: Position
    why: str


def switch_of(feature: Feature, options: Options, config: Config, node: NodeView | None) -> Switch:
    unpaused = msgspec.structs.replace(config, mode=ModeSwitches())

    def is_on(*labels: str) -> bool:
        return feature in active_features(options, unpaused, dict.fromkeys(labels, "true"))

    if feature not in options.supported:
        return Switch(Position.OFF, "left out of --supported-features")
    if not is_on(OVERSUBSCRIPTION_LABEL):
        return Switch(Position.OFF, f"{_KEYS[_SECTIONS[feature]]}.enable is false")
    if is_on():
        return Switch(Position.ON, "needs no label")
    if node is None:
        return Switch(Position.UNKNOWN, "the node's labels cannot be read")
    needs_more = oversubscription_on(node.labels) or not is_on(COLOCATION_LABEL)
    label = OVERSUBSCRIPTION_LABEL if needs_more else COLOCATION_LABEL
    if feature in active_features(options, config, node.labels):
        has_rate = BANDWIDTH_ANNOTATION in node.annotations or config.network_qos.use_link_speed
        if feature is Feature.NETWORK_QOS and not has_rate:
            return Switch(Position.UNLABELLED, "needs the node's bandwidth")
        return Switch(Position.ON, f"label {label}")
    if feature in active_features(options, unpaused, node.labels):
        return Switch(Position.PAUSED, "the node is paused")
    return Switch(Position.UNLABELLED, f"needs label {label}")
