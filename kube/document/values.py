"""Takes typed values out of a tree. A wrong type raises; a doubtful key warns."""

import difflib
import math
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from kube.document.errors import DocumentError
from kube.document.tree import Array, Node, Object, Scalar, Style, describe, is_null
from kube.text import quoted

MAX_WARNINGS = 20

# Helm renders large integers as 1e+07. "10.000" is left out: it is ten thousand to some.
_WHOLE = re.compile(r"[-+]?[0-9]+(_[0-9]+)*(\.00?|(\.[0-9]+)?[eE][-+]?[0-9]{1,2})?")
_DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INT64 = range(-(2**63), 2**63)
_MAX_NUMBER_LENGTH = 40
_MAX_COMPARED_LENGTH = 60  # Longer than any known key; difflib is slow on long texts.
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Warnings:
    """Collects a text's warnings, each once. It shows the first few and counts the rest."""

    def __init__(self) -> None:
        self._found: dict[tuple[int, str], None] = {}  # A set that keeps its order.

    @property
    def full(self) -> bool:
        return len(self._found) >= MAX_WARNINGS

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

    def warn(self, text: str) -> None:
        self.warnings.add(self.node.line, self._located(text))

    def error(self, cause: str) -> DocumentError:
        return DocumentError(self.node.line, self._located(cause))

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
            if name := spellings.get(key.text.lower()):
                if name in found:
                    self._warn_of(key, f"duplicate key {quoted(key.text)}; the last one wins")
                found[name] = Value(node, f"{self.path}.{name}".lstrip("."), self.warnings)
            elif not others_are_fine:
                hint = "" if self.warnings.full else _hint(key.text, known, homes)
                self._warn_of(key, f"unknown key {quoted(key.text)} is ignored{hint}")
        return {name: value for name, value in found.items() if not value.is_null}

    def unknown_keys(self, known: Collection[str]) -> list[str]:
        names = {name.lower() for name in known}
        return [key.text for key, _ in self._pairs() if key.text.lower() not in names]

    def entries(self, with_nulls: bool = False) -> dict[str, "Value"]:
        """An object whose keys are the user's own, so that their case counts."""
        found: dict[str, Value] = {}
        for key, node in self._pairs():
            if key.text in found:
                self._warn_of(key, f"duplicate key {quoted(key.text)}; the last one wins")
            found[key.text] = Value(node, f"{self.path}[{quoted(key.text)}]", self.warnings)
        return {name: value for name, value in found.items() if with_nulls or not value.is_null}

    def items(self) -> Iterator["Value"]:
        if not isinstance(self.node, Array):
            raise self.expected("a list")
        for index, node in enumerate(self.node.items):
            yield Value(node, f"{self.path}[{index}]", self.warnings)

    def as_written(self) -> str:
        """Any scalar's text, so that a label value of 1.10 does not become 1.1."""
        text = self._scalar("text").text
        return "" if self.is_null else text

    def trimmed(self, wanted: str = "text") -> str:
        """Any scalar's text, without the spaces around it. `wanted` is for the error."""
        return self._scalar(wanted).text.strip()

    def text(self) -> str:
        """Refuses a bare number or boolean, which was hardly meant as text."""
        scalar = self._scalar("text")
        if scalar.style is Style.BARE and (
            scalar.text.lower() in _BOOLEANS or _WHOLE.fullmatch(scalar.text)
        ):
            raise self.expected("text")
        return scalar.text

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

    def _pairs(self) -> list[tuple[Scalar, Node]]:
        if not isinstance(self.node, Object):
            raise self.expected("an object")
        return self.node.pairs

    def _scalar(self, wanted: str) -> Scalar:
        if not isinstance(self.node, Scalar):
            raise self.expected(wanted)
        return self.node

    def _warn_of(self, key: Scalar, text: str) -> None:
        self.warnings.add(key.line, self._located(text))

    def _located(self, text: str) -> str:
        return f"{self.path}: {text}" if self.path else text


def nearest(key: str, known: Collection[str], cutoff: float = 0.6) -> str | None:
    """The known key that `key` is probably a misspelling of."""
    spellings = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(key[:_MAX_COMPARED_LENGTH].lower(), spellings, 1, cutoff)
    return spellings[matches[0]] if matches else None


def _hint(key: str, known: Collection[str], homes: Mapping[str, str]) -> str:
    if home := homes.get(key.lower()):
        return f"; it belongs in {home}"
    suggestion = nearest(key, known)
    return f'; did you mean "{suggestion}"?' if suggestion else ""
