"""Times as spreadsheets and dashboards write them. A column is read as a whole."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cached_property, lru_cache
from itertools import pairwise
from statistics import median
from zoneinfo import ZoneInfo

from dateutil import parser  # type: ignore[import-untyped,unused-ignore]

from ctl.simulate import cells
from ctl.simulate.readings import TraceError
from kube.durations import DAY_S
from kube.text import quoted

_LONGEST = 90
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]\.?m\.?)?( ?[-+\w:/]+)?", re.IGNORECASE)
# Of a date that does not begin with its year, the first two numbers and what lies between.
_UNORDERED = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{2,4})\b")
# dateutil reads GMT+1 as POSIX does, west of Greenwich, and knows no names like Asia/Tokyo.
_ZONE_SUFFIX = re.compile(r" ([A-Z][a-z]+/[\w/]+|(?:UTC|GMT)? ?[-+]\d[\d:]*)(?: [A-Z]+| \(.*\))?$")
_DOTTED_CLOCK = re.compile(r"(?<= )(\d\d?)\.(\d\d)(?:\.(\d\d))?$")
_GROUPED = re.compile(r"\d{1,3}([,.' ])\d{3}(?:\1\d{3})+(?:[.,]\d+)?")
_COMPACT = re.compile(r"(19|20)\d{10}(\d\d)?")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])(\d\d?):?(\d\d)?", re.IGNORECASE)
# Only the abbreviations that have one meaning.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ELAPSED_UNITS_S = {"ms|millis(econds)?": 0.001, "s|secs?|seconds?": 1, "mins?|minutes?": 60}
_ELAPSED_UNITS_S |= {"h|hours?": 3600, "days?": DAY_S}
_NO_DATE = datetime(1900, 1, 1)  # A time that lacks its year is then out of range.
_EARLIEST_S, _LATEST_S = 1e8, 1e10  # Unix time, from 1973 to 2286.
_SPREADSHEET_EPOCH, _SPREADSHEET_DAYS = datetime(1899, 12, 30), (30_000, 80_000)


def is_clock(cell: str) -> bool:
    return len(cell) <= _LONGEST and bool(_CLOCK.fullmatch(cell))


@lru_cache(maxsize=1024)
def is_dated(cell: str) -> bool:
    """Whether a cell is a date or a Unix time, which no reading can be mistaken for."""
    if len(cell) > _LONGEST:
        return False
    if (count := _count(cell)) is not None:
        return count >= _EARLIEST_S
    if re.match(r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b", cell):  # Even if there is no such day.
        return True
    try:
        # Two defaults show whether the text left a part of the date out.
        one, other = (_parsed(cell, None, UTC, datetime(y, y % 10, y % 10)) for y in (2001, 2003))
    except (ValueError, OverflowError):
        return False
    return one == other


def could_be_time(cell: str) -> bool:
    return cells.number(cell) is not None or is_dated(cell)


@lru_cache(maxsize=64)
def zone_named(name: str) -> tzinfo | None:
    if name.upper() in _ZONE_HOURS:
        return timezone(timedelta(hours=_ZONE_HOURS[name.upper()]))
    with suppress(KeyError, ValueError, OSError):
        if offset := _OFFSET.fullmatch(name):
            shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return timezone(-shift if offset[1] == "-" else shift)
        return ZoneInfo(name)
    return None


@dataclass
class TimeColumn:
    """Reads all times together, since one alone may not show its unit or which is the day."""

    name: str
    texts: Sequence[str]
    lines: Sequence[int]
    order: str | None  # dmy, mdy or ymd
    zone: tzinfo | None  # For times that name none.

    def read(self) -> list[float]:
        """Unix times."""
        for index, text in enumerate(self.texts):
            if len(text) > _LONGEST:
                raise self._error(index, "is not a time")
        counts = [_count(text) for text in self.texts]
        numbers = [count for count in counts if count is not None]
        if len(numbers) == len(counts) and median(numbers) < _EARLIEST_S:
            return self._small_numbers(numbers)
        times_s: list[float] = []
        for index, count in enumerate(counts):
            previous_s = times_s[-1] if times_s else 0
            try:
                times_s.append(self._written(index, previous_s) if count is None else _unix(count))
            except TraceError:
                raise
            except (ValueError, OverflowError):
                raise self._error(index, "is not a time like 2024-01-31 14:30:00") from None
        return times_s

    def _small_numbers(self, numbers: list[float]) -> list[float]:
        """A spreadsheet's count of days, or the time since the start."""
        for index, number in enumerate(numbers):
            if not 0 <= number < _EARLIEST_S * 20:
                raise self._error(index, "is not a time like the others")
        words = re.findall("[a-z]+", self.name.lower())
        stated = (s for unit, s in _ELAPSED_UNITS_S.items() for w in words if re.fullmatch(unit, w))
        unit_s = next(stated, None)
        steps = [later - earlier for earlier, later in pairwise(sorted(set(numbers)))]
        low, high = _SPREADSHEET_DAYS
        if not unit_s and low < min(numbers) and max(numbers) < high and median(steps or [1]) < 1:
            days = (_SPREADSHEET_EPOCH + timedelta(seconds=round(n * DAY_S)) for n in numbers)
            return [day.replace(tzinfo=self.zone or UTC).timestamp() for day in days]
        if not unit_s:
            raise self._error(-1, "has no unit; name its column seconds, minutes or hours")
        if max(numbers) * unit_s > _LATEST_S:
            raise self._error(numbers.index(max(numbers)), "is too long after the start")
        return [number * unit_s for number in numbers]

    def _written(self, index: int, previous_s: float) -> float:
        when = self._moment(index)
        time_s = when.timestamp()
        if 0 <= previous_s - time_s <= 3600 and self._is_oldest_first:
            # When the clocks go back, an hour comes twice.
            time_s = max(time_s, when.replace(fold=1).timestamp())
        if not 0 <= time_s < _LATEST_S:
            raise ValueError(time_s)
        return time_s

    def _moment(self, index: int) -> datetime:
        text = self.texts[index]
        if _UNORDERED.match(text):
            self.order = self.order or self._evident_order(index)
        try:
            return _parsed(text, self.order, self.zone, _NO_DATE)
        except ValueError as error:
            if not isinstance(error.__cause__ or error, _UnclearZoneError):
                raise
            raise self._error(index, "has an unclear time zone; name it with --time-zone") from None

    @cached_property
    def _is_oldest_first(self) -> bool:
        with suppress(ValueError, OverflowError):  # The row at fault is blamed in its turn.
            return self._moment(0).date() <= self._moment(-1).date()
        return True

    def _evident_order(self, index: int) -> str:
        dates = {found.groups() for text in self.texts if (found := _UNORDERED.match(text))}
        years = {year for *_, year in dates}
        is_year_clear = len(years) <= 2 or all(len(year) == 4 for year in years)
        day_first = any(int(first) > 12 or mark == "." for first, mark, _, _ in dates)
        month_first = any(int(second) > 12 for _, _, second, _ in dates)
        if is_year_clear and day_first != month_first:
            return "dmy" if day_first else "mdy"
        if is_year_clear and all(int(first) == int(second) for first, _, second, _ in dates):
            return "dmy"
        raise self._error(index, "does not show which is the day; add --date-order dmy, mdy or ymd")

    def _error(self, index: int, cause: str) -> TraceError:
        return TraceError(f"line {self.lines[index]}: {quoted(self.texts[index])} {cause}")


def _count(text: str) -> float | None:
    if ":" in text or _COMPACT.fullmatch(text):
        return None
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    value = cells.number(text)
    return value.number if value and not value.has_percent_sign else None


def _unix(count: float) -> float:
    """Seconds, milliseconds, microseconds or nanoseconds: only one gives a likely year."""
    for per_second in (1, 1e3, 1e6, 1e9):
        if _EARLIEST_S <= count / per_second < _LATEST_S:
            return count / per_second
    raise ValueError(count)


class _UnclearZoneError(ValueError):
    pass


def _parsed(text: str, order: str | None, zone: tzinfo | None, default: datetime) -> datetime:
    """`zone` is for a time that names none, or an unclear one."""

    def named(name: str | None, offset_s: int | None) -> tzinfo | int:
        if offset_s is not None:
            return offset_s
        if found := (zone_named(name) if name else zone or UTC) or zone:
            return found
        raise _UnclearZoneError

    with suppress(ValueError):  # It is a hundred times as fast, and most files are like this.
        when = datetime.fromisoformat(text)
        return when if when.tzinfo else when.replace(tzinfo=zone or UTC)
    if suffix := _ZONE_SUFFIX.search(text):
        text, zone = text[: suffix.start()], named(suffix[1], None)  # type: ignore[assignment]
    order = order if _UNORDERED.match(text) else None
    text = _DOTTED_CLOCK.sub(lambda found: ":".join(found.groups("00")), text)
    hints = {"dayfirst": order == "dmy", "yearfirst": order == "ymd"}
    parsed: datetime = parser.parse(text, default=default, tzinfos=named, **hints)
    return parsed
