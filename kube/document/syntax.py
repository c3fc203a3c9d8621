"""Decides whether a text is JSON or YAML, and reads it as that alone."""

import re

from kube.document.json_syntax import looks_like_json, read_json
from kube.document.limits import Limits, Meter
from kube.document.tree import Node, is_null
from kube.document.yaml_syntax import read_yaml

_SEPARATOR = re.compile(r"^---(?=\s)", re.MULTILINE)


def read_documents(
    text: str, limits: Limits, first_line: int = 1, is_yaml: bool = False
) -> list[Node]:
    """The text's documents, without the empty ones. `is_yaml` rules JSON out."""
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    meter = Meter(limits)
    roots = []
    parts = _SEPARATOR.split(text)
    for index, part in enumerate(parts):
        if not is_yaml and looks_like_json(part):
            roots.append(read_json(part, first_line, meter))
        elif part.strip():
            roots += read_yaml("---".join(parts[index:]), first_line, meter)
            break
        first_line += part.count("\n")
    return [root for root in roots if not is_null(root)]
