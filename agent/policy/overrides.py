"""Node annotations that override the ConfigMap on one node."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from agent.config.sections import RESOURCES, Config, Evicting, Oversubscription, resource_names
from agent.model.names import PAUSE_ANNOTATION, TYPES_ANNOTATION, WATERMARK_PREFIXES, parse_bool
from kube.text import quoted

_PERCENT = re.compile(r"\+?[0-9]{1,18}")


def with_annotations(
    config: Config, annotations: Mapping[str, str]
) -> tuple[Config, tuple[str, ...]]:
    """The configuration with the node's overrides, and a sentence for each one ignored."""
    problems: list[str] = []
    evicting = config.evicting
    for resource in RESOURCES:
        evicting = _with_watermarks(evicting, resource, annotations, problems)
    oversubscription = _with_types(config.oversubscription, annotations, problems)
    # In an incident, "yes" or a ticket's number must work too.
    if parse_bool(annotations.get(PAUSE_ANNOTATION, "false").strip()) is not False:
        config = replace(config, mode=replace(config.mode, pause=True))
    return replace(config, evicting=evicting, oversubscription=oversubscription), tuple(problems)


def _with_watermarks(
    evicting: Evicting, resource: str, annotations: Mapping[str, str], problems: list[str]
) -> Evicting:
    changes = {}
    keys = []
    for level in ("high", "low"):
        for prefix in WATERMARK_PREFIXES:
            key = f"{prefix}{resource}-{level}-watermark"
            if key not in annotations:
                continue
            if _PERCENT.fullmatch(text := annotations[key].strip()):
                changes[f"{resource}_{level}"] = int(text)
                keys.append(key)
                break
            problems.append(_ignored(key, f"{quoted(text)} is not a whole number of 0 or more"))
    changed = replace(evicting, **changes)
    high, low = getattr(changed, f"{resource}_high"), getattr(changed, f"{resource}_low")
    if high > low:
        return changed
    reason = f"the high {resource} watermark ({high}) would not be above the low one ({low})"
    problems.extend(_ignored(key, reason) for key in keys)
    return evicting


def _with_types(
    section: Oversubscription, annotations: Mapping[str, str], problems: list[str]
) -> Oversubscription:
    types = annotations.get(TYPES_ANNOTATION, "").strip()
    if not types:
        return section
    names = resource_names(types)
    if names and names.issubset(RESOURCES):
        return replace(section, types=types)
    problems.append(_ignored(TYPES_ANNOTATION, f"{quoted(types)} is not cpu, memory or cpu,memory"))
    return section


def _ignored(key: str, reason: str) -> str:
    return f"Node annotation {key} is ignored: {reason}."
