"""Durations as Go and Prometheus write them, such as 1h30m."""

import math
import re
from typing import Any

import click
import durationpy

from kube.text import quoted

DAY_S = 86_400

_NUMBER = r"[0-9]{1,9}(\.[0-9]+)?"
# durationpy takes more, such as a sign, and "mm" for months.
_DURATION = re.compile(f"({_NUMBER}(ms|s|m|h|d|w))+")


class Seconds(click.ParamType[float]):
    """A flag's duration, within limits. A bare number is seconds, unless a unit is needed."""

    name = "duration"

    def __init__(self, shortest: str, longest: str, needs_unit: bool = False) -> None:
        self._limits = shortest, longest
        self._needs_unit = needs_unit

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        given = str(value).strip()
        text = f"{given}s" if re.fullmatch(_NUMBER, given) and not self._needs_unit else given
        if not _DURATION.fullmatch(text):
            self.fail(f"{quoted(given)} is not a duration like 30s, 5m or 1h30m", param, ctx)
        seconds, low, high = map(_seconds, (text, *self._limits))
        if not low <= seconds <= high:
            self.fail(f"{quoted(given)} is not from {' to '.join(self._limits)}", param, ctx)
        return seconds


def in_one_unit(seconds: int) -> str:
    """As load-watcher writes a window: 15m, or 90s."""
    return f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"


def _seconds(text: str) -> float:
    try:
        return durationpy.from_str(text).total_seconds()
    except (ValueError, OverflowError):  # Millions of years.
        return math.inf
