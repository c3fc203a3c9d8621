"""One layer of settings (globalConfig, or a nodesConfig entry), and the merge of layers."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec import inspect

from agent.config.sections import POLICIES, RESOURCES, Config, CpuLimits, resource_names
from kube.document.errors import DocumentError as ConfigError
from kube.document.values import Value
from kube.text import quoted


def _fields(struct: inspect.Type) -> dict[str, inspect.Field]:
    assert isinstance(struct, inspect.StructType)
    return {field.encode_name: field for field in struct.fields}


SECTIONS = {name: _fields(field.type) for name, field in _fields(inspect.type_info(Config)).items()}

# Where each key belongs, by its lower-case name.
HOMES = {
    **{key.lower(): section for section, fields in SECTIONS.items() for key in fields},
    **{section.lower(): "globalConfig or a nodesConfig entry" for section in SECTIONS},
    "enable": "a feature's section",
    "nodesconfig": "the top level",
    "selector": "a nodesConfig entry",
    "schedule": "a nodesConfig entry",
    "timezone": "schedule",
    "matchlabels": "selector",
    "matchexpressions": "selector",
}

_CHOICES = {
    ("overSubscriptionConfig", "policy"): POLICIES,
    ("cpuQosConfig", "batchCpuLimits"): tuple(CpuLimits),
}
_LOW_AND_HIGH = (
    ("networkQosConfig", "offlineLowBandwidthPercent", "offlineHighBandwidthPercent"),
    ("evictingConfig", "evictingCPULowWatermark", "evictingCPUHighWatermark"),
    ("evictingConfig", "evictingMemoryLowWatermark", "evictingMemoryHighWatermark"),
)


class Written(NamedTuple):
    value: bool | int | str
    path: str
    line: int

    def error(self, cause: str) -> ConfigError:
        return ConfigError(self.line, f"{self.path}: {cause}")


Layer = Mapping[tuple[str, str], Written]  # by section and key


def read_layer(sections: Mapping[str, Value]) -> Layer:
    """Checks types only: whether a value is in range matters only where it is in force."""
    layer = {}
    for section, body in sections.items():
        if section == "modeConfig" and (unknown := body.unknown_keys(SECTIONS[section])):
            raise body.error(f"may hold only dryRun and pause; found {quoted(unknown[0])}")
        for key, value in body.fields(SECTIONS[section], HOMES).items():
            field = SECTIONS[section][key]
            setting = Written(_typed(value, field.type), value.path, value.line)
            if section != "nodeLabelConfig":
                layer[section, key] = setting
            elif setting.value != field.default:
                value.warn("has no effect; the node's labels decide")
    return layer


def merge(base: Layer, top: Layer) -> Config:
    """The defaults, then `base`, then `top`, field by field. Raises if the result is invalid."""
    layer = {**base, **top}
    sections: dict[str, dict[str, object]] = defaultdict(dict)
    for (section, key), setting in layer.items():
        _check_range(setting, SECTIONS[section][key].type)
        sections[section][key] = setting.value
    if types := layer.get(("overSubscriptionConfig", "overSubscriptionTypes")):
        _check_resource_names(types)
    for place, choices in _CHOICES.items():
        if (chosen := layer.get(place)) and chosen.value not in ("", *choices):
            listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
            raise chosen.error(f"must be {listed}, found {quoted(str(chosen.value))}")
    for section, low_key, high_key in _LOW_AND_HIGH:
        _check_order(layer, top, (section, low_key), (section, high_key))
    return msgspec.convert(sections, Config)


def _typed(value: Value, kind: inspect.Type) -> bool | int | str:
    if isinstance(kind, inspect.BoolType):
        return value.boolean()
    return value.integer() if isinstance(kind, inspect.IntType) else value.text()


def _check_range(setting: Written, kind: inspect.Type) -> None:
    if not isinstance(kind, inspect.IntType):
        return
    number = int(setting.value)
    if (kind.ge is not None and number < kind.ge) or (kind.le is not None and number > kind.le):
        wanted = f"at least {kind.ge}" if kind.le is None else f"from {kind.ge} to {kind.le}"
        raise setting.error(f"must be {wanted}, found {number}")


def _check_resource_names(types: Written) -> None:
    if unknown := resource_names(str(types.value)).difference(RESOURCES):
        raise types.error(f"may list only cpu and memory, found {quoted(min(unknown))}")


def _check_order(layer: Layer, top: Layer, low: tuple[str, str], high: tuple[str, str]) -> None:
    def number(section: str, key: str) -> int:
        setting = layer.get((section, key))
        return int(setting.value if setting else SECTIONS[section][key].default)

    if number(*low) <= number(*high):
        return
    # Point at the more specific of the two settings: it is the one that broke the order.
    blame_low = low in top or (low in layer and high not in top)
    blamed, other, relation = (low, high, "above") if blame_low else (high, low, "below")
    source = f"line {layer[other].line}" if other in layer else "the default"
    cause = f"{number(*blamed)} is {relation} {other[1]}, which is {number(*other)} ({source})"
    raise layer[blamed].error(cause)
