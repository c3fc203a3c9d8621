"""Parses JSON or YAML with PyYAML, into nodes that keep their line and their text as written."""

import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import yaml
from yaml import CSafeLoader, Node
from yaml.reader import ReaderError

from kube.document.errors import DocumentError
from kube.text import quoted

TAG = "tag:yaml.org,2002:"

_STANDARD_TAGS = {TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_CHARACTERS_PER_VALUE = 10  # This is added to each value's length, so that empty ones count too.
_OPENS_AS_JSON = re.compile(r"(?:\s|---|#.*)*+(?:[{\[]|/[/*])")
_STRING_OR_COMMENT = re.compile(
    r"""("(?:[^"\\\n]|\\.)*+"?|(?<!\w)'[^'\n]*+')|(?<!\w:)//.*|#.*|/\*(?s:.*?\*/|.*())"""
)


class Limits(NamedTuple):
    """Aliases count as what they expand to."""

    depth: int
    values: float = math.inf  # Keys count too.
    alias_characters: float = math.inf


class _Size(NamedTuple):
    depth: int
    values: int
    characters: int


def text_of_file(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DocumentError(line, "not valid UTF-8; save the file as UTF-8") from None


def line_of(node: Node) -> int:
    return node.start_mark.line + 1


def is_null(node: Node) -> bool:
    return node.tag == TAG + "null"


def read_documents(text: str, limits: Limits, first_line: int = 1) -> list[Node]:
    """The text's documents, without the empty ones. Raises DocumentError, and nothing else."""
    text = "\n" * (first_line - 1) + re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
    if _OPENS_AS_JSON.match(text):
        text = _STRING_OR_COMMENT.sub(_as_yaml, text)
    source = text.encode(errors="surrogatepass")
    try:
        _check_limits(yaml.parse(source, CSafeLoader), limits)
        return [root for root in yaml.compose_all(source, CSafeLoader) if not is_null(root)]
    except yaml.MarkedYAMLError as error:
        lines = text.rstrip("\n").split("\n")
        index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, to its own higher limit.
            raise _too_deep(index + 1, limits) from None
        cause = f"invalid JSON or YAML: {error.problem}"
        if error.context and error.context_mark and error.context_mark.line < index:
            cause += f", {error.context} from line {error.context_mark.line + 1}"
        raise DocumentError(index + 1, f"{cause}: {quoted(lines[index].strip(' '))}") from None
    except ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        raise DocumentError(line, f"{error.reason}; save the file as UTF-8 text") from None
    except UnicodeDecodeError:
        raise DocumentError(first_line, "a YAML tag holds an invalid escape") from None


def _as_yaml(found: re.Match[str]) -> str:
    """YAML reads all of JSON but for comments, and for characters that are escaped in pairs."""
    if found[2] is not None:
        raise DocumentError(
            found.string.count("\n", 0, found.start()) + 1, "this comment never ends"
        )
    if found[1] is None:
        return " " + "\n" * found[0].count("\n")
    pairs = r"(?i)(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"
    return re.sub(pairs, lambda pair: json.loads(f'"{pair[0]}"'), found[1])


def _too_deep(line: int, limits: Limits) -> DocumentError:
    return DocumentError(line, f"nested deeper than the limit of {limits.depth} levels")


def _check_limits(events: Iterator[yaml.Event], limits: Limits) -> None:
    """Goes through the parser's events, so that nothing is built or expanded first."""
    anchors: dict[str | None, _Size] = {}
    # For each collection that is open: its anchor, the totals before it, and its depth so far.
    opened: list[tuple[str | None, int, int, list[int]]] = []
    values = characters = alias_characters = 0
    for event in events:
        line, depth = event.start_mark.line + 1 if event.start_mark else 1, 0
        if (tag := getattr(event, "tag", None)) and tag not in _STANDARD_TAGS:
            raise DocumentError(line, f"the YAML tag {quoted(tag)} is not supported")
        if isinstance(event, yaml.DocumentStartEvent):
            anchors.clear()
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, characters, [0]))
            values, characters = values + 1, characters + _CHARACTERS_PER_VALUE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before, (inner,) = opened.pop()
            depth = inner + 1
            anchors[anchor] = _Size(depth, values - values_before, characters - characters_before)
        elif isinstance(event, yaml.ScalarEvent):
            size = anchors[event.anchor] = _Size(0, 1, len(event.value) + _CHARACTERS_PER_VALUE)
            values, characters = values + 1, characters + size.characters
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise DocumentError(
                    line, f"no anchor {quoted(event.anchor or '')} ends before this"
                )
            depth, more_values, more = anchors[event.anchor]
            values, characters = values + more_values, characters + more
            alias_characters += more
        if opened and depth > opened[-1][3][0]:
            opened[-1][3][0] = depth
        if len(opened) + depth > limits.depth:
            raise _too_deep(line, limits)
        if values > limits.values:
            raise DocumentError(line, f"more than the limit of {limits.values:,} values")
        if alias_characters > (most := limits.alias_characters):
            raise DocumentError(line, f"aliases expand past the limit of {most:,} characters")
