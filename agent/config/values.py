"""Takes typed values out of a tree. A wrong type raises; a doubtful key warns."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from agent.config.errors import ConfigError
from agent.config.tree import Array, Node, Object, Scalar, Style, describe, is_null
from kube.text import quoted

MAX_WARNINGS = 20

# Helm renders large integers as 1e+07. "10.000" is left out: it is ten thousand to some.
_NUMBER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*(\.00?|(\.[0-9]+)?[eE][-+]?[0-9]{1,2})?")
_INT64 = range(-(2**63), 2**63)
_MAX_NUMBER_LENGTH = 40
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Warnings:
    """Keeps the first few warnings and counts the rest."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, str]] = []
        self._dropped = 0

    @property
    def full(self) -> bool:
        return len(self._kept) >= MAX_WARNINGS

    def add(self, line: int, text: str) -> None:
        if self.full:
            self._dropped += 1
        else:
            self._kept.append((line, text))

    def lines(self) -> tuple[str, ...]:
        lines = tuple(f"line {line}: {text}" for line, text in sorted(self._kept))
        return (*lines, f"and {self._dropped} more warnings") if self._dropped else lines


class Value(NamedTuple):
    """A node, with the path of keys that leads to it."""

    node: Node
    path: str
    warnings: Warnings

    @property
    def is_null(self) -> bool:
        return is_null(self.node)

    def warn(self, text: str) -> None:
        self.warnings.add(self.node.line, f"{self.path}: {text}")

    def fields(self, known: Collection[str], homes: Mapping[str, str]) -> dict[str, "Value"]:
        """The known keys that are set, spelled as in `known`.

        `homes` says where keys of other objects belong, for the warning about a misplaced one.
        """
        spellings = {name.lower(): name for name in known}
        found: dict[str, Value] = {}
        for key, node in self._pairs():
            name = spellings.get(key.text.lower())
            if name is None:
                hint = "" if self.warnings.full else _hint(key.text, spellings, homes)
                self._warn_of(key, f"unknown key {quoted(key.text)} is ignored{hint}")
                continue
            if name in found:
                self._warn_of(key, f"duplicate key {quoted(key.text)}; the last one wins")
            found[name] = Value(node, f"{self.path}.{name}".lstrip("."), self.warnings)
        return {name: value for name, value in found.items() if not value.is_null}

    def unknown_keys(self, known: Collection[str]) -> list[str]:
        names = {name.lower() for name in known}
        return [key.text for key, _ in self._pairs() if key.text.lower() not in names]

    def labels(self) -> dict[str, str]:
        """An object whose keys are the user's own, so that their case counts."""
        labels: dict[str, str] = {}
        for key, node in self._pairs():
            if key.text in labels:
                self._warn_of(key, f"duplicate key {quoted(key.text)}; the last one wins")
            path = f"{self.path}[{quoted(key.text)}]"
            labels[key.text] = Value(node, path, self.warnings).as_written()
        return labels

    def items(self) -> Iterator["Value"]:
        if not isinstance(self.node, Array):
            raise self._expected("a list")
        for index, node in enumerate(self.node.items):
            yield Value(node, f"{self.path}[{index}]", self.warnings)

    def as_written(self) -> str:
        """Any scalar's text, so that a label value of 1.10 does not become 1.1."""
        text = self._scalar("text").text
        return "" if self.is_null else text

    def text(self) -> str:
        scalar = self._scalar("text")
        if scalar.style is Style.BARE and (
            scalar.text.lower() in _BOOLEANS or _NUMBER.fullmatch(scalar.text)
        ):
            raise self._expected("text")
        return scalar.text

    def boolean(self) -> bool:
        value = _BOOLEANS.get(self._scalar("true or false").text.strip().lower())
        if value is None:
            raise self._expected("true or false")
        return value

    def integer(self) -> int:
        text = self._scalar("a whole number").text.strip()
        if not _NUMBER.fullmatch(text) or (number := Decimal(text)) != number.to_integral_value():
            raise self._expected("a whole number")
        if len(text) > _MAX_NUMBER_LENGTH or int(number) not in _INT64:
            raise self._expected("a whole number that fits in 64 bits")
        return int(number)

    def _pairs(self) -> list[tuple[Scalar, Node]]:
        if not isinstance(self.node, Object):
            raise self._expected("an object")
        return self.node.pairs

    def _scalar(self, wanted: str) -> Scalar:
        if not isinstance(self.node, Scalar):
            raise self._expected(wanted)
        return self.node

    def _warn_of(self, key: Scalar, text: str) -> None:
        self.warnings.add(key.line, self._located(text))

    def _expected(self, wanted: str) -> ConfigError:
        cause = f"expected {wanted}, found {describe(self.node)}"
        return ConfigError(self.node.line, self._located(cause))

    def _located(self, text: str) -> str:
        return f"{self.path}: {text}" if self.path else text


def nearest(key: str, known: Collection[str]) -> str | None:
    """The known key that `key` is probably a misspelling of."""
    spellings = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(key.lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def _hint(key: str, spellings: Mapping[str, str], homes: Mapping[str, str]) -> str:
    if home := homes.get(key.lower()):
        return f"; it belongs in {home}"
    suggestion = nearest(key, spellings.values())
    return f'; did you mean "{suggestion}"?' if suggestion else ""
