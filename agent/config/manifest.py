"""Finds the configuration in a user's file: the bare document, or a ConfigMap around it."""

from collections.abc import Iterator
from typing import NamedTuple

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from agent.config.document import LIMITS, ConfigError
from kube.document.syntax import line_of, read_documents, text_of_file
from kube.document.values import describe, pairs_of
from kube.text import quoted

MAX_FILE_BYTES = 4 * 1024 * 1024

_NAME = "volcano-agent-configuration"
_KEY = "colocation-config"


class Source(NamedTuple):
    """The configuration's text, and where it stands in the file."""

    text: str
    first_line: int = 1
    # Set when the text is one quoted string, whose lines are not the file's.
    within: str = ""
    warnings: tuple[str, ...] = ()


def find_source(content: bytes) -> Source:
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(1, f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB for a file")
    text = text_of_file(content)
    if "kind" not in text:  # spares parsing an oversized bare document only to refuse it
        return Source(text)
    objects = [
        found for root in read_documents(text, LIMITS) for found in _kubernetes_objects(root)
    ]
    if not objects or any(_child(each, "globalConfig") for each in objects):
        return Source(text)
    config_map = _config_map(objects)
    value = _child(_child(config_map, "data"), _KEY)
    if value is None:
        raise ConfigError(line_of(config_map), f"the ConfigMap has no data.{_KEY}")
    if not isinstance(value, ScalarNode):
        cause = f'data.{_KEY}: expected text (in YAML, after "|"), found {describe(value)}'
        raise ConfigError(line_of(value), cause)
    misnamed = f"line {line_of(config_map)}: the agent reads only the ConfigMap named {_NAME}"
    warnings = () if _has_the_name(config_map) else (misnamed,)
    if value.style == "|":
        return Source(value.value, first_line=line_of(value) + 1, warnings=warnings)
    return Source(value.value, within=f"line {line_of(value)}: within {_KEY}, ", warnings=warnings)


def _kubernetes_objects(root: Node) -> Iterator[Node]:
    if not _text(root, "kind"):
        return
    yield root
    if isinstance(
        items := _child(root, "items"), SequenceNode
    ):  # a List, as `kubectl get` prints it
        yield from items.value


def _config_map(objects: list[Node]) -> Node:
    config_maps = [each for each in objects if _text(each, "kind") == "ConfigMap"]
    candidates = [each for each in config_maps if _has_the_name(each)] or [
        each for each in config_maps if _child(_child(each, "data"), _KEY)
    ]
    if not candidates:
        kinds = ", ".join(sorted({_text(each, "kind") for each in objects}))
        cause = f'found no "ConfigMap" with the key {_KEY}; the kinds here are {quoted(kinds)}'
        raise ConfigError(line_of(objects[0]), cause)
    if len(candidates) > 1:
        cause = (
            f"a second agent ConfigMap, after line {line_of(candidates[0])}; check one at a time"
        )
        raise ConfigError(line_of(candidates[1]), cause)
    return candidates[0]


def _has_the_name(config_map: Node) -> bool:
    return _text(_child(config_map, "metadata"), "name") == _NAME


def _child(node: Node | None, name: str) -> Node | None:
    pairs = pairs_of(node) if isinstance(node, MappingNode) else []
    return next((value for key, value in reversed(pairs) if key.value == name), None)


def _text(node: Node | None, name: str) -> str:
    child = _child(node, name)
    return child.value if isinstance(child, ScalarNode) else ""
