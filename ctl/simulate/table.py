"""Splits a file into rows of cells, whatever its encoding and separator."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ctl.simulate import cells, times
from ctl.simulate.readings import MAX_READINGS, TraceError
from kube.encoding import UNICODE, decoded
from kube.text import quoted

MAX_BYTES = 32 * 2**20
MAX_COLUMNS = 500

_MAX_LINES = MAX_READINGS + 100  # Leaves room for a header.
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 200_000, 200
_SEPARATORS = ",;\t| "
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x1f\x8b": "compressed; unpack it, or pipe it in: zcat FILE | pumice simulate -",
}
# In any code page digits are ASCII, so a wrong guess at worst garbles a column's name. Without
# the Asian ones, a file in one of them can pass for UTF-16. Shift JIS and GBK are left out, as
# they would take the "ém" of "mém" for one character. Latin-1 takes any byte.
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp874", "gb2312", "euc_kr", "latin_1")
_ENCODINGS = (*UNICODE, "utf_16_le", "utf_16_be", "utf_32", *_CODE_PAGES)
_PLAIN = {
    **dict.fromkeys("\xa0\u2009\u202f", " "),
    **dict.fromkeys("\ufeff\u200b\u200e\u200f\x1a", ""),
    "\u2212": "-",
    "\u2019": "'",
    "\u066b": ".",
    "\u3000": " ",
    **{chr(code + 0xFEE0): chr(code) for code in b"0123456789.%:/-"},  # Full-width forms.
}


class Row(NamedTuple):
    line: int
    cells: list[str]  # Trimmed, and without the blank ones at the end.

    def __str__(self) -> str:
        return quoted(",".join(self.cells))

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_rows(content: bytes) -> list[Row]:
    """Without blank rows and comments."""
    if len(content) > MAX_BYTES:
        raise TraceError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
    text = re.sub(r"\r+\n?", "\n", _text_of(content))
    if text.count("\n") > _MAX_LINES:
        raise TraceError(f"more than the limit of {MAX_READINGS:,} rows; export a longer step")
    for odd, plain in _PLAIN.items():
        text = text.replace(odd, plain)
    if stated := re.match(r'"?sep=(.)"?[,;\t]*$', text[:100], re.IGNORECASE | re.MULTILINE):
        text = text[stated.end() :]
    separators = (stated[1] if stated and stated[1] != '"' else "") + _SEPARATORS
    sample = text[:_SAMPLE_CHARACTERS]
    return list(_rows(text, max(separators, key=lambda each: _readings_in(sample, each))))


def _text_of(content: bytes) -> str:
    for start, what in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise TraceError(f"this file is {what}")
    text = decoded(content, _ENCODINGS)
    if text is None or "\0" in text.rstrip("\0"):
        raise TraceError("this file is not text; save it as CSV")
    return text.rstrip("\0")


def _readings_in(sample: str, separator: str) -> tuple[int, int]:
    """How many of the first rows have a date and a number, and how many two numbers."""
    dated = numeric = 0
    with suppress(TraceError):
        for row in islice(_rows(sample, separator), _SAMPLE_ROWS):
            numbers = sum(cells.number(cell) is not None for cell in row.cells[:20])
            numeric += numbers >= 2
            dated += numbers >= 1 and any(map(times.is_dated, row.cells[:20]))
    return dated, numeric


def _rows(text: str, separator: str) -> Iterator[Row]:
    if separator == " ":  # Aligned columns. A date keeps its time of day.
        text, separator = re.sub(r"(?<=\S)[ \t]++(?!\d\d?:\d\d|[AP]M\b)", "\t", text), "\t"
    # A comment may hold a lone quote. One that is a header has a separator, and is kept.
    lines = (
        line.lstrip("# ").replace('"', "")
        if line.startswith("#") and separator in line
        else ""
        if line.startswith("#")
        else line
        for line in io.StringIO(text)
    )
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
