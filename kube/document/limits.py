"""Bounds a document while it is read, so that a small text cannot cost much time or memory."""

import math
from typing import NamedTuple

from kube.document.errors import DocumentError


class Limits(NamedTuple):
    depth: int
    values: float = math.inf  # Keys count too, and aliases count as what they expand to.
    alias_characters: float = math.inf


class Meter:
    """Counts what one text holds, and raises at the line where it crosses a limit."""

    def __init__(self, limits: Limits) -> None:
        self.values = 0
        self._alias_characters = 0
        self._limits = limits

    def count(self, line: int, values: int = 1, alias_characters: int = 0) -> None:
        self.values += values
        self._alias_characters += alias_characters
        if self.values > (most := self._limits.values):
            cause = f"more than the limit of {most:,} values, with aliases expanded"
            raise DocumentError(line, cause)
        if self._alias_characters > (most := self._limits.alias_characters):
            raise DocumentError(line, f"aliases expand past the limit of {most:,} characters")

    def check_depth(self, line: int, depth: float) -> None:
        if depth > (most := self._limits.depth):
            raise DocumentError(line, f"nested deeper than the limit of {most} levels")
