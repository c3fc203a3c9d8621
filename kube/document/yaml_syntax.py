"""Builds trees from YAML's event stream, so that limits apply before anything is expanded."""

import math
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader

from kube.document.errors import DocumentError
from kube.document.limits import Meter
from kube.document.tree import Array, Node, Object, Scalar, Style, describe
from kube.text import quoted

_CHARACTERS_PER_VALUE = 10  # added to each value's length, so that empty ones count too

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}


def read_yaml(text: str, first_line: int, meter: Meter) -> list[Node]:
    """One tree for each document in the text."""
    if unprintable := Reader.NON_PRINTABLE.search(text):
        line = first_line + text.count("\n", 0, unprintable.start())
        raise DocumentError(line, f"the character {quoted(unprintable[0])} is not allowed")
    builder = _Builder(yaml.parse(text, _LOADER), first_line, meter)
    try:
        return builder.documents()
    except yaml.MarkedYAMLError as error:
        mistake = _syntax_error(error, text, first_line)
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, to its own higher limit
            meter.check_depth(mistake.line, math.inf)
        raise mistake from None
    except DocumentError:
        raise
    except (ValueError, OverflowError) as error:  # PyYAML lets these out for some bad escapes
        raise DocumentError(builder.line, f"invalid YAML: {quoted(str(error))}") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, first_line: int) -> DocumentError:
    lines = text.rstrip("\n").split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    cause = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line < index:
        cause += f", {error.context} from line {first_line + error.context_mark.line}"
    if lines[index].lstrip(" ").startswith("\t"):
        cause += " (indent with spaces, not tabs)"
    elif "\xa0" in "".join(lines[max(0, index - 1) : index + 1]):
        cause += " (replace the no-break spaces on this line or the one before with plain ones)"
    return DocumentError(first_line + index, f"{cause}: {quoted(lines[index].strip())}")


class _Builder:
    def __init__(self, events: Iterator[Any], first_line: int, meter: Meter) -> None:
        self.line = first_line
        self._events = events
        self._first_line = first_line
        self._meter = meter
        # With the values and the characters that an alias of it adds.
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._characters = 0

    def documents(self) -> list[Node]:
        roots = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                roots.append(self._node(next(self._events), depth=1))
        return roots

    def _node(self, event: Any, depth: int) -> Node:
        self.line = line = self._first_line + event.start_mark.line
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "")
        if event.tag and event.tag not in _STANDARD_TAGS:
            raise DocumentError(line, f"the YAML tag {quoted(event.tag)} is not supported")
        values, characters = self._meter.values, self._characters
        self._meter.count(line)
        self._characters += _CHARACTERS_PER_VALUE
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            self._characters += len(event.value)
            node = Scalar(line, event.value, _style(event))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Array(line, list(self._children(depth)))
        else:
            children = self._children(depth)
            pairs = [_pair(key, next(children), event.flow_style) for key in children]
            node = Object(line, _merged(pairs))
        if event.anchor:
            added = self._meter.values - values, self._characters - characters
            self._anchors[event.anchor] = node, *added
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        self._meter.check_depth(self.line, depth)
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _alias(self, anchor: str) -> Node:
        if anchor not in self._anchors:
            raise DocumentError(self.line, f"no anchor {quoted(anchor)} ends before this alias")
        node, values, characters = self._anchors[anchor]
        self._characters += characters
        self._meter.count(self.line, values, characters)
        return node


def _style(event: yaml.ScalarEvent) -> Style:
    if event.style == "|":
        return Style.LITERAL_BLOCK
    return Style.STRING if event.style or event.tag == "tag:yaml.org,2002:str" else Style.BARE


def _pair(key: Node, value: Node, in_braces: bool) -> tuple[Scalar, Node]:
    if not isinstance(key, Scalar):
        raise DocumentError(key.line, f"a key must be text, found {describe(key)}")
    # YAML reads {enable:false} and {enable false} as one key with no value.
    if in_braces and isinstance(value, Scalar) and value.style is Style.BARE and not value.text:
        advice = 'write "key: value", or render the template first'
        raise DocumentError(key.line, f"{quoted(key.text)} has no value; {advice}")
    return key, value


def _merged(pairs: list[tuple[Scalar, Node]]) -> list[tuple[Scalar, Node]]:
    """Resolves `<<` keys: an object's own keys win, then the earliest source."""
    own = []
    sources: list[Node] = []
    for key, value in pairs:
        if key.text == "<<" and key.style is Style.BARE:
            sources += value.items if isinstance(value, Array) else [value]
        else:
            own.append((key, value))
    taken = {key.text for key, _ in own}
    inherited = []
    for source in sources:
        if not isinstance(source, Object):
            raise DocumentError(source.line, 'the merge key "<<" takes an object or a list of them')
        inherited += [(key, value) for key, value in source.pairs if key.text not in taken]
        taken.update(key.text for key, _ in source.pairs)
    return inherited + own
