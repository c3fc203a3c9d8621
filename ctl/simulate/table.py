"""Splits a file into rows of cells, whatever its separator."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ctl.simulate import cells, times
from ctl.simulate.readings import MAX_READINGS, TraceError
from kube.text import quoted

MAX_BYTES = 32 * 2**20
MAX_COLUMNS = 500

_MAX_LINES = MAX_READINGS + 100  # Leaves room for a header.
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 200_000, 200
_SEPARATORS = ",;\t| "
# Spreadsheets put these in numbers and times.
_PLAIN = str.maketrans("\xa0\u2009\u202f\u2212", "   -", "\ufeff\u200b\u200e\u200f")


class Row(NamedTuple):
    line: int
    cells: list[str]  # Trimmed, and without the blank ones at the end.

    def __str__(self) -> str:
        return quoted(",".join(self.cells))

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_rows(content: bytes) -> list[Row]:
    """Returns the rows that are neither blank nor comments."""
    if len(content) > MAX_BYTES:
        raise TraceError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
    if b"\0" in content:
        raise TraceError("this file is not UTF-8 text; unpack it, or save it as CSV in UTF-8")
    # Digits are the same in any code page, so a stray byte at worst garbles a column's name.
    text = re.sub(r"\r+\n?", "\n", content.decode(errors="replace").translate(_PLAIN))
    if text.count("\n") > _MAX_LINES:
        raise TraceError(f"more than the limit of {MAX_READINGS:,} rows; export a longer step")
    if stated := re.match(r'"?sep=(.)"?[,;\t]*$', text[:100], re.IGNORECASE | re.MULTILINE):
        text = text[stated.end() :]
    separators = (stated[1] if stated and stated[1] != '"' else "") + _SEPARATORS
    sample = text[:_SAMPLE_CHARACTERS]
    return list(_rows(text, max(separators, key=lambda each: _readings_in(sample, each))))


def _readings_in(sample: str, separator: str) -> tuple[int, int]:
    """Counts the first rows that have a date and a number, and those that have two numbers."""
    dated = numeric = 0
    with suppress(TraceError):
        for row in islice(_rows(sample, separator), _SAMPLE_ROWS):
            numbers = sum(cells.number(cell) is not None for cell in row.cells[:20])
            numeric += numbers >= 2
            dated += numbers >= 1 and any(map(times.is_dated, row.cells[:20]))
    return dated, numeric


def _uncommented(line: str, separator: str) -> str:
    """Blanks a comment. One with a separator may be the header, and loses only its quotes."""
    if not line.startswith("#"):
        return line
    return line.lstrip("# ").replace('"', "") if separator in line else ""


def _rows(text: str, separator: str) -> Iterator[Row]:
    if separator == " ":  # Aligned columns. A date keeps its time of day.
        text, separator = re.sub(r"(?<=\S)[ \t]++(?!\d\d?:\d\d|[AP]M\b)", "\t", text), "\t"
    lines = (_uncommented(line, separator) for line in io.StringIO(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for found in reader:
            if len(found) > MAX_COLUMNS:
                raise TraceError(f"line {line}: more than the limit of {MAX_COLUMNS} columns")
            if reader.line_num - line > 3:
                raise TraceError(f"line {line}: a quote opens here and is not closed")
            trimmed = [cell.removeprefix("=").strip(" \t\n'\"") for cell in found]
            while trimmed and not trimmed[-1]:
                trimmed.pop()
            if trimmed:
                yield Row(line, trimmed)
            line = reader.line_num + 1
    except csv.Error:
        raise TraceError(f"line {line}: a cell is too long, or a quote is not closed") from None
