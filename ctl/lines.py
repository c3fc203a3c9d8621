"""Lines of text for a terminal. They break between words only, and nothing is read as markup."""

import textwrap
from collections.abc import Iterator

from rich.console import Console, ConsoleOptions
from rich.segment import Segment

from kube.text import printable

_LEAST_WIDTH = 20


class Lines:
    def __init__(self, width: int) -> None:
        self.width = max(_LEAST_WIDTH, width)
        self._lines: list[tuple[str, str]] = []

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, words: str = "", style: str = "", label: str = "", indent: int = 0) -> None:
        """The label stands in the indent of the first line."""
        first, words = label.ljust(indent), printable(words)
        lines = [first + words]
        if len(lines[0]) > self.width:
            lines = textwrap.wrap(
                words,
                self.width,
                initial_indent=first,
                subsequent_indent=" " * indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
        self._lines += ((line, style) for line in lines)

    def add_row(self, row: str, style: str = "") -> None:
        self._lines.append((printable(row), style))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        for line, style in self._lines:
            yield Segment(line, console.get_style(style) if style else None)
            yield Segment.line()


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"
