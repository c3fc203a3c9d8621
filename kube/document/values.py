"""Takes typed values out of a tree. A wrong type raises; a doubtful key warns."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.constructor import ConstructorError, SafeConstructor

from kube.document.errors import DocumentError
from kube.document.syntax import TAG, is_null, line_of
from kube.text import quoted

MAX_WARNINGS = 20

# Helm renders large integers as 1e+07. "10.000" is left out: it is ten thousand to some.
_WHOLE = re.compile(r"[-+]?[0-9]+(_[0-9]+)*(\.00?|(\.[0-9]+)?[eE][-+]?[0-9]{1,2})?")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INT64 = range(-(2**63), 2**63)
_MAX_NUMBER_LENGTH = 40
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Warnings:
    """Collects a text's warnings, each once. It shows the first few and counts the rest."""

    def __init__(self) -> None:
        self._found: dict[tuple[int, str], None] = {}  # A set that keeps its order.

    def add(self, line: int, text: str) -> None:
        self._found[line, text] = None

    def lines(self) -> tuple[str, ...]:
        shown = sorted(list(self._found)[:MAX_WARNINGS])
        lines = tuple(f"line {line}: {text}" for line, text in shown)
        rest = len(self._found) - len(shown)
        return (*lines, f"and {rest} more warnings") if rest else lines


class Value(NamedTuple):
    """A node, with the path of keys that leads to it."""

    node: Node
    path: str
    warnings: Warnings

    @property
    def is_null(self) -> bool:
        return is_null(self.node)

    @property
    def line(self) -> int:
        return line_of(self.node)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, SequenceNode)

    @property
    def is_object(self) -> bool:
        return isinstance(self.node, MappingNode)

    def warn(self, text: str) -> None:
        self.warnings.add(self.line, self._located(text))

    def error(self, cause: str) -> DocumentError:
        return DocumentError(self.line, self._located(cause))

    def expected(self, wanted: str) -> DocumentError:
        return self.error(f"expected {wanted}, found {describe(self.node)}")

    def fields(
        self, known: Collection[str], homes: Mapping[str, str] = {}, others_are_fine: bool = False
    ) -> dict[str, "Value"]:
        """The known keys that are set, in any case, under their spelling in `known`.

        `homes` says where keys of other objects belong, for the warning about a misplaced one.
        """
        spellings = {name.lower(): name for name in known}
        found: dict[str, Value] = {}
        for key, node in self._pairs():
            if name := spellings.get(key.value.lower()):
                if name in found:
                    self._warn_of(key, f"duplicate key {quoted(key.value)}; the last one wins")
                found[name] = Value(node, f"{self.path}.{name}".lstrip("."), self.warnings)
            elif not others_are_fine:
                home = homes.get(key.value.lower())
                hint = f"; it belongs in {home}" if home else ""
                self._warn_of(key, f"unknown key {quoted(key.value)} is ignored{hint}")
        return {name: value for name, value in found.items() if not value.is_null}

    def unknown_keys(self, known: Collection[str]) -> list[str]:
        names = {name.lower() for name in known}
        return [key.value for key, _ in self._pairs() if key.value.lower() not in names]

    def entries(self, with_nulls: bool = False) -> dict[str, "Value"]:
        """An object whose keys are the user's own, so that their case counts."""
        found: dict[str, Value] = {}
        for key, node in self._pairs():
            if key.value in found:
                self._warn_of(key, f"duplicate key {quoted(key.value)}; the last one wins")
            found[key.value] = Value(node, f"{self.path}[{quoted(key.value)}]", self.warnings)
        return {name: value for name, value in found.items() if with_nulls or not value.is_null}

    def items(self) -> Iterator["Value"]:
        if not self.is_list:
            raise self.expected("a list")
        for index, node in enumerate(self.node.value):
            yield Value(node, f"{self.path}[{index}]", self.warnings)

    def as_written(self) -> str:
        """Any scalar's text, so that a label value of 1.10 does not become 1.1."""
        text = str(self._scalar("text").value)
        return "" if self.is_null else text

    def trimmed(self, wanted: str = "text") -> str:
        """Any scalar's text, without the spaces around it. `wanted` is for the error."""
        return str(self._scalar(wanted).value).strip()

    def text(self) -> str:
        """Refuses a bare number or boolean, which was hardly meant as text."""
        scalar = self._scalar("text")
        if not scalar.style and (
            scalar.value.lower() in _BOOLEANS or _WHOLE.fullmatch(scalar.value)
        ):
            raise self.expected("text")
        return str(scalar.value)

    def boolean(self) -> bool:
        value = _BOOLEANS.get(self.trimmed("true or false").lower())
        if value is None:
            raise self.expected("true or false")
        return value

    def integer(self) -> int:
        text = self.trimmed("a whole number")
        if not _WHOLE.fullmatch(text) or (number := Decimal(text)) != number.to_integral_value():
            raise self.expected("a whole number")
        if len(text) > _MAX_NUMBER_LENGTH or int(number) not in _INT64:
            raise self.expected("a whole number that fits in 64 bits")
        return int(number)

    def number(self, largest: float = math.inf) -> float:
        """`largest` bounds both signs."""
        text = self.trimmed("a number")
        if not _DECIMAL.fullmatch(text) or not math.isfinite(number := float(text)):
            raise self.expected("a number")
        if abs(number) > largest:
            raise self.expected(f"a number of at most {largest:g} in size")
        return number

    def _pairs(self) -> list[tuple[ScalarNode, Node]]:
        if not isinstance(self.node, MappingNode):
            raise self.expected("an object")
        return pairs_of(self.node)

    def _scalar(self, wanted: str) -> ScalarNode:
        if not isinstance(self.node, ScalarNode):
            raise self.expected(wanted)
        return self.node

    def _warn_of(self, key: ScalarNode, text: str) -> None:
        self.warnings.add(line_of(key), self._located(text))

    def _located(self, text: str) -> str:
        return f"{self.path}: {text}" if self.path else text


class _Merger(SafeConstructor):
    def flatten_mapping(self, node: MappingNode) -> None:
        """Resolves `<<` keys. A key that overrides a merged one is then no duplicate."""
        if any(key.tag == TAG + "merge" for key, _ in node.value):
            super().flatten_mapping(node)
            node.value = list({str(key.value): (key, each) for key, each in node.value}.values())


def pairs_of(node: MappingNode) -> list[tuple[ScalarNode, Node]]:
    """The object's keys and values, in the order written and with any duplicates."""
    try:
        _Merger().flatten_mapping(node)
    except ConstructorError:
        cause = 'the merge key "<<" takes an object or a list of them'
        raise DocumentError(line_of(node), cause) from None
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            cause = f"a key must be text, found {describe(key)}; render any template first"
            raise DocumentError(line_of(key), cause)
        # YAML reads {enable:false} and {enable false} as one key with no value.
        if node.flow_style and value.value == "" and is_null(value):
            raise DocumentError(
                line_of(key), f'{quoted(key.value)} has no value; write "key: value"'
            )
    return list(node.value)


def describe(node: Node) -> str:
    if isinstance(node, ScalarNode):
        return "null" if is_null(node) else quoted(node.value)
    return "a list" if isinstance(node, SequenceNode) else "an object"
