"""Reads and writes a user's manifests as plain values, typed as kubectl types them."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

import yaml
from yaml import MappingNode, Node, SequenceNode
from yaml.constructor import SafeConstructor

from kube.document.errors import DocumentError
from kube.document.syntax import TAG, Limits, is_null, line_of, read_documents, text_of_file
from kube.document.values import pairs_of

MAX_FILE_BYTES = 4 * 2**20

_LIMITS = Limits(depth=64, values=500_000, alias_characters=MAX_FILE_BYTES)
# Go's YAML reads more spellings as booleans and numbers than PyYAML does. The first match counts.
_GO_TYPES = {
    "bool": re.compile(r"(?i:y|n|yes|no|true|false|on|off)\Z"),
    "int": re.compile(
        r"[-+]?(0o?[0-7]{1,30}|0x[0-9a-fA-F]{1,16}|0b[01]{1,64}|0|[1-9][\d_]{0,24})\Z"
    ),
    "float": re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?\Z"),
}
# The ends of the paths at which Kubernetes wants text, also where it looks like a number.
_TEXT_PATH = re.compile(
    r"\n((annotations|labels|matchLabels|nodeSelector|overhead|resources\n(requests|limits))\n.*"
    r"|limits\n\d+\n\w+\n.*|matchExpressions\n\d+\nvalues\n\d+|divisor|sizeLimit)\Z"
)
_LONGEST_TEXT_PATH, _LONGEST_KEY = 4, 20


class _Constructor(SafeConstructor):
    bool_values: ClassVar = SafeConstructor.bool_values | {"y": True, "n": False}


class _Dumper(yaml.CSafeDumper):
    """Quotes all text that kubectl would read as something else."""


for _name, _pattern in _GO_TYPES.items():
    _Dumper.add_implicit_resolver(TAG + _name, _pattern, None)


def read_plain(content: bytes) -> list[tuple[int, Any]]:
    """Each document with its first line. Raises DocumentError."""
    if len(content) > MAX_FILE_BYTES:
        raise DocumentError(1, f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB for a file")
    roots = read_documents(text_of_file(content), _LIMITS)
    return [(line_of(root), _plain(root)) for root in roots]


def as_yaml(documents: Iterable[Any]) -> str:
    return yaml.dump_all(documents, None, _Dumper, sort_keys=False, allow_unicode=True, width=10**6)


def _plain(node: Node, path: tuple[str, ...] = ()) -> Any:
    if isinstance(node, MappingNode):
        return {key.value: _plain(value, (*path, key.value)) for key, value in pairs_of(node)}
    if isinstance(node, SequenceNode):
        return [_plain(each, (*path, str(index))) for index, each in enumerate(node.value)]
    if is_null(node):
        return None
    kind = next((name for name, pattern in _GO_TYPES.items() if pattern.match(node.value)), None)
    where = "".join(f"\n{key[:_LONGEST_KEY]}" for key in path[-_LONGEST_TEXT_PATH:])
    if kind is None or getattr(node, "style", None) or _TEXT_PATH.search(where):
        return node.value
    return getattr(_Constructor(), f"construct_yaml_{kind}")(node)
