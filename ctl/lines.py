"""Lines of text for a terminal. They break between words only, and nothing is read as markup."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from rich.console import Console, ConsoleOptions
from rich.segment import Segment

from kube.text import printable

Item = TypeVar("Item")

_LABEL_WIDTH = 9
_LEAST_WIDTH = 20


class Row(NamedTuple):
    cells: Sequence[str]
    style: str = ""
    notes: Sequence[tuple[str, str]] = ()  # The lines beneath it, each with its style.


class Lines:
    def __init__(self, width: int) -> None:
        self.width = max(_LEAST_WIDTH, width)
        self.rows: list[tuple[str, str]] = []  # Each with its style.

    def add(self, words: str = "", style: str = "", indent: int = 0) -> None:
        self._wrap(words, style, " " * indent, indent)

    def add_labelled(self, label: str, words: str, style: str = "") -> None:
        self._wrap(words, style, label.ljust(_LABEL_WIDTH), _LABEL_WIDTH + 2)

    def add_row(self, row: str, style: str = "") -> None:
        """Adds a line that is never broken."""
        self.rows.append((printable(row), style))

    def add_table(self, header: Sequence[str], rows: Sequence[Row], alignments: str) -> None:
        """Adds a table. `alignments` has a < or > for each column after the first.

        People copy names, so one that is too long for the first column gets a line of its own.
        """
        columns = zip(header, *(row.cells for row in rows), strict=True)
        longest, *widths = (max(len(printable(cell)) for cell in column) for column in columns)
        name_width = max(len(header[0]), min(longest, self.width - sum(w + 2 for w in widths)))
        self.add()
        for (name, *rest), style, notes in (Row(header, "bold"), *rows):
            if len(name) > name_width:
                self.add_row(name, style)
                name = ""
            cells = zip(map(printable, rest), alignments, widths, strict=True)
            padded = (f"{cell:{alignment}{width}}" for cell, alignment, width in cells)
            self._wrap("  ".join((name.ljust(name_width), *padded)), style, "", name_width + 2)
            for note, note_style in notes:
                self.add(note, note_style, indent=2)

    def _wrap(self, words: str, style: str, first: str, indent: int) -> None:
        lines = textwrap.wrap(
            printable(words),
            self.width,
            initial_indent=first,
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        self.rows += ((line, style) for line in lines or [""])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        for line, style in self.rows:
            yield Segment(line, console.get_style(style) if style else None)
            yield Segment.line()


def latest(items: Sequence[Item], most: int, is_notable: Callable[[Item], bool]) -> list[Item]:
    """Returns the last items. Notable ones keep half of the places, however many others follow."""
    newest_first = range(len(items) - 1, -1, -1)
    notable = [i for i in newest_first if is_notable(items[i])][: (most + 1) // 2]
    others = [i for i in newest_first if i not in notable][: most - len(notable)]
    return [items[i] for i in sorted(notable + others)]


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"
