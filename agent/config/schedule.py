"""The time window of a nodesConfig entry."""

import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from kube.document.values import Value
from kube.text import quoted

KEYS = ("days", "start", "end", "timeZone")
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_TIME = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::00)?|24:00")


@dataclass(frozen=True)
class Schedule:
    days: frozenset[int]  # On which the window opens; Monday is 0.
    start_minute: int
    end_minute: int  # Before the start, it is on the next day.
    zone: ZoneInfo

    def is_open(self, unix_time: float) -> bool:
        local = datetime.fromtimestamp(unix_time, self.zone)
        minute, day = local.hour * 60 + local.minute, local.weekday()
        if self.start_minute < self.end_minute:
            return day in self.days and self.start_minute <= minute < self.end_minute
        if minute >= self.start_minute:
            return day in self.days
        return minute < self.end_minute and (day - 1) % 7 in self.days


def read_schedule(written: Value) -> Schedule:
    # Ignoring a misspelt key would widen the window.
    if unknown := written.unknown_keys(KEYS):
        raise written.error(f"may hold only {', '.join(KEYS)}; found {quoted(unknown[0])}")
    fields = written.fields(KEYS)
    start = _minute(fields["start"]) % _DAY_MINUTES if "start" in fields else 0
    end = (_minute(fields["end"]) if "end" in fields else 0) or _DAY_MINUTES
    if start == end:
        raise written.error("start and end are the same; leave both out for whole days")
    if "timeZone" not in fields:
        raise written.error("timeZone is missing; name one such as Europe/Berlin or UTC")
    days = _days(fields["days"]) if "days" in fields else frozenset(range(7))
    return Schedule(days, start, end, _zone(fields["timeZone"]))


def _minute(written: Value) -> int:
    if not (found := _TIME.fullmatch(written.trimmed())):
        raise written.expected('a time such as "22:00"')
    return int(found[1]) * 60 + int(found[2]) if found[1] else _DAY_MINUTES


def _days(written: Value) -> frozenset[int]:
    days: set[int] = set()
    for item in written.items() if written.is_list else [written]:
        for part in item.as_written().split(","):
            first, is_range, last = part.partition("-")
            start = _day(item, first)
            length = (_day(item, last) - start) % 7 if is_range else 0
            days.update((start + offset) % 7 for offset in range(length + 1))
    if not days:
        raise written.error("lists no day; leave it out for every day")
    return frozenset(days)


def _day(written: Value, text: str) -> int:
    name = text.strip().lower()
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise written.error(f'expected days such as "Mon-Fri" or "Sat,Sun", found {quoted(text)}')


def _zone(written: Value) -> ZoneInfo:
    name = written.trimmed()
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError, TypeError, RecursionError):
        raise written.error(f"{quoted(name)} is no time zone, as Europe/Berlin is") from None
