"""Turns readings from any source into a trace: their units, order, duplicates and limits."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from ctl.simulate.model import Trace
from kube.durations import DAY_S
from kube.text import quoted

MAX_READINGS = 500_000
MAX_SPAN_DAYS = 366

# Rates overshoot a little, since a counter and the clock are not read at the same instant.
_LEAST_PERCENT, _MOST_PERCENT = -0.5, 105

Warn = Callable[[str], None]


class TraceError(ValueError):
    """A trace that cannot be used. The message is one line, with the cause and the fix."""


class TooFewReadingsError(TraceError):
    """A trace has CPU use at fewer than two times. In a fleet, its node is only left out."""


class Value(NamedTuple):
    """A reading as it was written, before its unit is known."""

    number: float
    has_percent_sign: bool = False
    is_idle: bool = False  # It is the share that was not in use.


@dataclass(frozen=True)
class Units:
    """What the user says that numbers mean. None is percent, unless all are under 1."""

    cpu: str | None = None
    memory: str | None = None
    cores: int = 8


def moment(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M}"


def about(node: str, warn: Warn) -> Warn:
    return lambda warning: warn(f"{quoted(node)}: {warning}")


def to_trace(
    times_s: Sequence[float],
    cpu: Sequence[Value | None],
    memory: Sequence[Value | None] | None,
    units: Units,
    where: Callable[[int], str],
    warn: Warn,
) -> Trace:
    """Takes sequences of one length, in any order. `where` names a place in them for errors."""
    cpu_percent = _percentages("cpu", cpu, units.cpu, units.cores, where)
    cpu_at = _highest(zip(times_s, cpu_percent, strict=True))
    if len(cpu_at) < 2:
        raise TooFewReadingsError(
            f"a trace needs CPU use at two times or more, and this has {len(cpu_at)}"
        )
    if blank := cpu.count(None):
        warn(
            f"left out {blank} of {len(cpu)} readings with no CPU value ({where(cpu.index(None))})"
        )
    pairs = enumerate(zip(times_s, cpu_percent, strict=True))
    if lower := [i for i, (time_s, use) in pairs if use is not None and use < cpu_at[time_s]]:
        warn(
            f"left out {len(lower)} of {len(cpu)} readings, since a higher one has the same time "
            f"({where(lower[0])})"
        )
    ordered_s = list(cpu_at)
    first_s, last_s = ordered_s[0], ordered_s[-1]
    if last_s - first_s > MAX_SPAN_DAYS * DAY_S:
        raise TraceError(
            f"from {moment(first_s)} ({where(times_s.index(first_s))}) to {moment(last_s)} "
            f"({where(times_s.index(last_s))}) is longer than the limit of {MAX_SPAN_DAYS} days"
        )
    memory_at = {}
    if memory:
        memory_percent = _percentages("memory", memory, units.memory, units.cores, where)
        memory_at = _highest(zip(times_s, memory_percent, strict=True))
    return Trace(ordered_s, list(cpu_at.values()), _held(memory_at, ordered_s))


def _percentages(
    resource: str,
    values: Sequence[Value | None],
    unit: str | None,
    cores: int,
    where: Callable[[int], str],
) -> list[float | None]:
    scale = {"fraction": 100, "cores": 100 / cores}.get(unit or "", 1)
    percentages: list[float | None] = []
    for index, value in enumerate(values):
        if value is None:
            percentages.append(None)
            continue
        percent = value.number * (1 if value.has_percent_sign else scale)
        if not _LEAST_PERCENT <= percent <= _MOST_PERCENT:
            found = f"{value.number:g}" + (f" ({percent:g}%)" if percent != value.number else "")
            fix = (
                "see --cpu-unit and --cores"
                if resource == "cpu"
                else "convert it, or leave it out (in a file: --memory-column none)"
            )
            raise TraceError(
                f"{where(index)}: {resource} use of {found} is not 0 to 100% of the node; {fix}"
            )
        percentages.append(min(100.0, max(0.0, 100 - percent if value.is_idle else percent)))
    known = [value for value in values if value]
    is_stated = unit or any(value.has_percent_sign for value in known)
    if not is_stated and 0 < max((value.number for value in known), default=0) <= 1:
        raise TraceError(
            f"{resource} use is never above 1; if 1 means the whole node, add "
            f"--{resource}-unit fraction, and else --{resource}-unit percent"
        )
    return percentages


def _highest(readings: Iterable[tuple[float, float | None]]) -> dict[float, float]:
    """Returns the highest percentage at each time, in order of time."""
    return dict(sorted((time_s, percent) for time_s, percent in readings if percent is not None))


def _held(percent_at: dict[float, float], times_s: list[float]) -> list[float] | None:
    """Returns the latest value at each time. Times before the first value get that one."""
    if not percent_at:
        return None
    known_s = list(percent_at)
    return [percent_at[known_s[max(0, bisect_right(known_s, each) - 1)]] for each in times_s]
