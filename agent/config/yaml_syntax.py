"""Builds trees from YAML's event stream, so that limits apply before anything is expanded."""

from collections.abc import Iterator
from typing import Any

import yaml
from yaml.reader import Reader

from agent.config.errors import ConfigError
from agent.config.tree import Array, Node, Object, Scalar, Style, check_depth, describe, too_deep
from kube.text import quoted

MAX_ALIAS_CHARACTERS = 1_000_000
_CHARACTERS_PER_VALUE = 10  # added to each value's length, so that empty ones count too

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STANDARD_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}


def read_yaml(text: str, first_line: int) -> list[Node]:
    """One tree for each document in the text."""
    if unprintable := Reader.NON_PRINTABLE.search(text):
        line = first_line + text.count("\n", 0, unprintable.start())
        raise ConfigError(line, f"the character {quoted(unprintable[0])} is not allowed")
    builder = _Builder(yaml.parse(text, _LOADER), first_line)
    try:
        return builder.documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, first_line) from None
    except ConfigError:
        raise
    except (ValueError, OverflowError) as error:  # PyYAML lets these out for some bad escapes
        raise ConfigError(builder.line, f"invalid YAML: {quoted(str(error))}") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str, first_line: int) -> ConfigError:
    lines = text.rstrip("\n").split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    cause = f"invalid YAML: {error.problem}"
    if "nesting depth" in cause:  # libyaml looks ahead, and can meet its own higher limit first
        return too_deep(first_line + index)
    if error.context and error.context_mark and error.context_mark.line < index:
        cause += f", {error.context} from line {first_line + error.context_mark.line}"
    if lines[index].lstrip(" ").startswith("\t"):
        cause += " (indent with spaces, not tabs)"
    elif "\xa0" in "".join(lines[max(0, index - 1) : index + 1]):
        cause += " (replace the no-break spaces on this line or the one before with plain ones)"
    return ConfigError(first_line + index, f"{cause}: {quoted(lines[index].strip())}")


class _Builder:
    def __init__(self, events: Iterator[Any], first_line: int) -> None:
        self.line = first_line
        self._events = events
        self._first_line = first_line
        self._anchors: dict[str, tuple[Node, int]] = {}  # with the size that an alias adds
        self._size = 0
        self._alias_size = 0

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
            raise ConfigError(line, f"the YAML tag {quoted(event.tag)} is not supported")
        size_before = self._size
        self._size += _CHARACTERS_PER_VALUE
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            node = Scalar(line, event.value, _style(event))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Array(line, list(self._children(depth)))
        else:
            children = self._children(depth)
            pairs = [_pair(key, next(children), event.flow_style) for key in children]
            node = Object(line, _merged(pairs))
        if event.anchor:
            self._anchors[event.anchor] = (node, self._size - size_before)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        check_depth(depth, self.line)
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _alias(self, anchor: str) -> Node:
        if anchor not in self._anchors:
            raise ConfigError(self.line, f"no anchor {quoted(anchor)} ends before this alias")
        node, size = self._anchors[anchor]
        self._size += size
        self._alias_size += size
        if self._alias_size > MAX_ALIAS_CHARACTERS:
            cause = f"aliases expand past the limit of {MAX_ALIAS_CHARACTERS:,} characters"
            raise ConfigError(self.line, cause)
        return node


def _style(event: yaml.ScalarEvent) -> Style:
    if event.style == "|":
        return Style.LITERAL_BLOCK
    return Style.STRING if event.style or event.tag == "tag:yaml.org,2002:str" else Style.BARE


def _pair(key: Node, value: Node, in_braces: bool) -> tuple[Scalar, Node]:
    if not isinstance(key, Scalar):
        raise ConfigError(key.line, f"a key must be text, found {describe(key)}")
    # YAML reads {enable:false} and {enable false} as one key with no value.
    if in_braces and isinstance(value, Scalar) and value.style is Style.BARE and not value.text:
        advice = 'write "key: value", or render the template first'
        raise ConfigError(key.line, f"{quoted(key.text)} has no value; {advice}")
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
            raise ConfigError(source.line, 'the merge key "<<" takes an object or a list of them')
        inherited += [(key, value) for key, value in source.pairs if key.text not in taken]
        taken.update(key.text for key, _ in source.pairs)
    return inherited + own
