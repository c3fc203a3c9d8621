"""Times as spreadsheets and dashboards write them. A column is read as a whole."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cached_property, lru_cache
from itertools import pairwise
from statistics import median
from zoneinfo import ZoneInfo

from dateutil import parser  # type: ignore[import-untyped,unused-ignore]

from ctl.simulate import cells
from ctl.simulate.readings import DAY_S, TraceError, Warn
from kube.text import quoted

_LONGEST = 90
_CLOCK = re.compile(
    r"(?:^|(?<=\d)[T_]|,? (?:at |- )?)"
    r"(?P<hour>\d\d?)(?::|\.(?=\d\d(?:\.\d\d)?$))(?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[ap])\.? ?m\b\.?)?"
    r"(?: ?(?P<zone>(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?|[a-z][a-z_/]*))?"
    r"(?: [a-z]{3,5}| ?\(.*\)|\[.*\])?(?P<year> \d{4})?$",
    re.IGNORECASE,
)
_NUMERIC_DATE = re.compile(r"(\d{1,4}) ?([-/.\u5e74]) ?(\d\d?) ?[-/.\u6708] ?(\d{1,4})[.\u65e5]?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)[T_ ]?(\d\d)(\d\d)(\d\d)?(Z|[-+]\d{4})?")
_GROUPED = re.compile(r"\d{1,3}([,.' ])\d{3}(?:\1\d{3})+(?:[.,]\d+)?")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([-+])(\d\d?):?(\d\d)?", re.IGNORECASE)
# Only the abbreviations that have one meaning.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ELAPSED_UNITS_S = {"ms|millis(econds)?": 0.001, "s|secs?|seconds?": 1, "mins?|minutes?": 60}
_ELAPSED_UNITS_S |= {"h|hours?": 3600, "days?": DAY_S}
_EARLIEST_S, _LATEST_S = 1e8, 1e10  # Unix time, from 1973 to 2286.
_SPREADSHEET_EPOCH, _SPREADSHEET_DAYS = datetime(1899, 12, 30), (30_000, 80_000)


def is_clock(cell: str) -> bool:
    return ":" in cell and len(cell) <= _LONGEST and bool(_CLOCK.match(cell))


def is_dated(cell: str) -> bool:
    """Whether a cell is a date or a Unix time, which no reading can be mistaken for."""
    if len(cell) > _LONGEST:
        return False
    if (count := _count(cell)) is not None:
        return count >= _EARLIEST_S
    day, _ = _split(cell)
    return bool(_NUMERIC_DATE.fullmatch(day) or _worded_date(day))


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

    def read(self, warn: Warn) -> list[float]:
        """Unix times."""
        for index, text in enumerate(self.texts):
            if len(text) > _LONGEST:
                raise self._error(index, "is not a time")
        counts = [_count(text) for text in self.texts]
        numbers = [count for count in counts if count is not None]
        if len(numbers) == len(counts) and median(numbers) < _EARLIEST_S:
            return self._small_numbers(numbers, warn)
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

    def _small_numbers(self, numbers: list[float], warn: Warn) -> list[float]:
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
            warn(
                f"times such as {quoted(self.texts[-1])} (line {self.lines[-1]}) were read as "
                "seconds since the start; to say so, name the column seconds, minutes or hours"
            )
        if max(numbers) * (unit_s or 1) > _LATEST_S:
            raise self._error(numbers.index(max(numbers)), "is too long after the start")
        return [number * (unit_s or 1) for number in numbers]

    def _written(self, index: int, previous_s: float) -> float:
        text = self.texts[index]
        day, clock = _split(text)
        when = datetime.combine(self._date(index, day), datetime.min.time())
        zone = self.zone or UTC
        if clock:
            hour, half = int(clock["hour"]), (clock["half"] or "").lower()
            minute, second = int(clock["minute"]), float((clock["second"] or "0").replace(",", "."))
            if hour > (12 if half else 24) or minute > 59 or second >= 61:
                raise ValueError(text)
            hour = hour % 12 + 12 * (half == "p") if half else hour
            when += timedelta(0, hour * 3600 + minute * 60 + second)
            if clock["zone"]:
                named = zone_named(clock["zone"]) or self.zone
                if not named:
                    raise self._error(index, "has an unclear time zone; name it with --time-zone")
                zone = named
        time_s = when.replace(tzinfo=zone).timestamp()
        if 0 <= previous_s - time_s <= 3600 and self._is_oldest_first:
            # When the clocks go back, an hour comes twice.
            time_s = max(time_s, when.replace(tzinfo=zone, fold=1).timestamp())
        if not 0 <= time_s < _LATEST_S:
            raise ValueError(text)
        return time_s

    @cached_property
    def _is_oldest_first(self) -> bool:
        with suppress(ValueError):  # The row at fault is blamed in its turn.
            first, last = (self._date(index, _split(self.texts[index])[0]) for index in (0, -1))
            return first <= last
        return True

    def _date(self, index: int, day: str) -> date:
        parts = _NUMERIC_DATE.fullmatch(day)
        if not parts:
            if worded := _worded_date(day):
                return worded
            raise ValueError(day)
        first, second, third = int(parts[1]), int(parts[3]), int(parts[4])
        if len(parts[1]) > 2:
            return date(first, second, third)
        self.order = self.order or self._evident_order(index)
        year, month, day_number = {
            "ymd": (first, second, third),
            "dmy": (third, second, first),
            "mdy": (third, first, second),
        }[self.order]
        return date(year + 2000 if year < 100 else year, month, day_number)

    def _evident_order(self, index: int) -> str:
        days = {_split(text)[0] for text in self.texts}
        dates = [p for day in days if (p := _NUMERIC_DATE.fullmatch(day)) and len(p[1]) <= 2]
        is_year_clear = all(len(p[4]) == 4 for p in dates) or len({p[4] for p in dates}) <= 2
        day_first = any(int(p[1]) > 12 or p[2] == "." for p in dates)
        month_first = any(int(p[3]) > 12 for p in dates)
        if is_year_clear and day_first != month_first:
            return "dmy" if day_first else "mdy"
        if is_year_clear and all(int(p[1]) == int(p[3]) for p in dates):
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


def _split(text: str) -> tuple[str, re.Match[str] | None]:
    """The date's text, and the time of day if there is one."""
    if _COMPACT.fullmatch(text):
        text = _COMPACT.sub(
            lambda m: "{}-{}-{} {}:{}:".format(*m.groups()) + (m[6] or "00") + (m[7] or ""), text
        )
    clock = None if _NUMERIC_DATE.fullmatch(text) else _CLOCK.search(text)
    return (text[: clock.start()] + (clock["year"] or ""), clock) if clock else (text, None)


@lru_cache(maxsize=1024)
def _worded_date(day: str) -> date | None:
    """Such as "Fri, 14 Feb 2014". Two defaults show whether the text left a part out."""
    if ":" in day or not (re.search("[A-Za-z]{3}", day) and re.search(r"\d", day)):
        return None
    try:
        one, other = (parser.parse(day, default=datetime(y, y % 10, y % 10)) for y in (2001, 2003))
    except (ValueError, OverflowError):
        return None
    return one.date() if one == other else None
