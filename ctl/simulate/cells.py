"""Numbers as spreadsheets and dashboards write them."""

import re

from ctl.simulate.readings import Value

_NUMBER = re.compile(r"(%?) ?([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d{1,3})?) ?(%?)")
_LONGEST = 60
_MISSING = frozenset(
    ("", "-", "--", "\u2013", "\u2014", "?", "\\n", "na", "n/a", "#n/a", "#nv", "#div/0!", "nan")
) | {"null", "nil", "none", "undefined", "no data", "<unknown>", "inf", "+inf", "-inf"}


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def number(cell: str) -> Value | None:
    """A comma is a decimal mark, as no percentage has thousands."""
    match = _NUMBER.fullmatch(cell) if len(cell) <= _LONGEST else None
    if not match:
        return None
    return Value(float(match[2].replace(",", ".")), bool(match[1] or match[3]))
