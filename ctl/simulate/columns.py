"""Finds the header, the data, and the columns of time, CPU and memory in a table."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from ctl.simulate import cells, times
from ctl.simulate.readings import TraceError, Warn
from ctl.simulate.table import Row
from kube.text import quoted

_SAMPLE_ROWS = 100
_ALL_CPUS = ("-1", "all")
_TIME = re.compile(r"time|date|epoch|elapsed|^(ts?|seconds?|minutes?|hours?|days?)$", re.I)
_CPU = re.compile(r"cpu|processor", re.I)
_MEMORY = re.compile(r"mem(?!ber|cache)|working.?set|(?<![a-z])(ram|rss)(?![a-z])", re.I)
_UNUSED = re.compile(r"idle|free|avail", re.I)
# Not in a query such as `100 - idle` or `mode!="idle"`, which gives use.
_IDLE = re.compile(
    r"^(?!.*((?<![\w.-])1(00)?\s*-|!=\W*idle)).*(?<![a-z])(?<!non[-_ ])(?<!not[-_ ])idle", re.I
)
# Parts of CPU time, as sar, top, collectd, Telegraf and Grafana's node dashboard name them.
_MODE = re.compile(
    r"(?<![a-z])(us(e?r)?|sy(s|stem)?|nice|(io)?wait|(soft)?irqs?|soft|steal|guest|busy other)"
    r"(?![a-z-])",
    re.I,
)
_HOST = re.compile(r"(?=.*[\d.-])[a-z0-9][a-z0-9.-]*(:\d+)?", re.I)
_STATISTIC = re.compile(r"(?<![a-z])(min|max|avg|mean|average|sum|count|load|p\d\d)", re.I)
_BYTES = re.compile(r"bytes|(?<![a-z])[kmgt]i?b(?![a-z])", re.I)
_PERCENT = re.compile(r"%|percent|pct", re.I)
_SAMPLING = re.compile(r"interval|period|samples|(?<![a-z])count", re.I)
_NO_PERCENT = re.compile(r"(?<![a-z])((milli)?cores?|vcpus?|ratio|fraction|seconds)(?![a-z])", re.I)
_AMOUNT = re.compile(r"[\d.,]+ ?[a-z/]+", re.I)  # Such as 6.9 GiB.
_UNIT = re.compile(r"[(\[].*[)\]]|%|percent|utc|s|ms|[-:=+ ]*|[ymdhs:/. -]{8,}", re.I)


@dataclass(frozen=True)
class Choices:
    """Columns that the user named, by header or by number."""

    time: str | None = None
    cpu: str | None = None
    memory: str | None = None


class Columns:
    """What each column of a table holds, judged by its name and a sample of its cells."""

    def __init__(self, rows: list[Row], choices: Choices, warn: Warn) -> None:
        self._choices, self._warn = choices, warn
        self._sample = _spread(rows)
        self._width = max((len(row.cells) for row in self._sample), default=0)
        dated = self._where_most(times.is_dated)
        anchor = (dated or self._where_most(times.could_be_time) or [0])[0]
        start = next((i for i, row in enumerate(rows) if _is_data(row, anchor)), None)
        if start is None:
            found = f"; line {rows[-1].line} is {rows[-1]}" if rows else ""
            raise TraceError(
                f"found no rows like 2024-01-31 14:30:00,12.5 (time, CPU percent){found}"
            )
        while start and times.could_be_time(rows[start - 1].cell(anchor)):
            start -= 1  # The first readings may be blank or mistyped.
        self.header = _header(rows[:start], anchor)
        self.rows = [row for row in rows[start:] if row.cells != self.header.cells]
        self._sample = _spread(self.rows)
        self._width = max(self._width, len(self.header.cells))
        self.time = self._time(dated)
        # The time of day may have a column of its own.
        clocks = self._where_most(times.is_clock)
        has_clock = any(":" in row.cell(self.time) for row in self._sample)
        self.clock = clocks[0] if clocks and not has_clock else None
        # A count of bytes can look like a Unix time, so only its name makes a column another time.
        timed = self.time, self.clock, *self._matching(_TIME, dated)
        others = [c for c in range(self._width) if c not in timed]
        numeric = [c for c in others if self._is_mostly(c, cells.number)]
        self._amounts = [
            c for c in others if c not in numeric and self._is_mostly(c, _AMOUNT.fullmatch)
        ]
        self.labels = [c for c in others if c not in numeric]
        # sar has a row for each CPU, and one for all of them.
        indexes = [c for c in others if self.name(c) == "CPU" and self._matching(_IDLE, numeric)]
        if indexes and (totals := [row for row in self.rows if row.cell(indexes[0]) in _ALL_CPUS]):
            self.rows, numeric = totals, [c for c in numeric if c != indexes[0]]
        self.hosts = self._hosts(numeric)  # Each has one's CPU use.
        self.cpu, self.memory = (self.hosts[0], None) if self.hosts else self._readings(numeric)

    def is_idle(self, labels: Iterable[str]) -> bool:
        """Says whether the CPU column has idle time, by its name or by the labels of its rows."""
        names = [] if self.hosts else [self.name(self.cpu)]
        names += [each for each in labels if is_no_host(each)]
        if idle := next(filter(_IDLE.search, names), None):
            self._warn(f"{quoted(idle)} was read as idle time, and the rest as use")
        elif mode := next(filter(_MODE.search, names), None):
            self._warn(
                f"{quoted(mode)} sounds like only one mode of CPU time, so use is too low; give "
                "the total, or the idle time"
            )
        return bool(idle)

    def unit(self, column: int, resource: str) -> str | None:
        """Returns "percent" if the header says so, and refuses one that names another unit."""
        if self._matching(_PERCENT, [column]):
            return "percent"
        if self._matching(_NO_PERCENT, [column]) and not self.hosts:
            raise TraceError(
                f"line {self.header.line}: {quoted(self.name(column))} does not sound like a "
                f"percentage; give its unit with --{resource}-unit"
            )
        return None

    def name(self, column: int) -> str:
        return self.header.cell(column)

    def _where_most(self, test: Callable[[str], bool]) -> list[int]:
        """Finds the columns where a cell often passes. Most rows of a short file may be titles."""
        counts = [sum(test(row.cell(c)) for row in self._sample) for c in range(self._width)]
        return [c for c, count in enumerate(counts) if count > max(counts) / 2]

    def _is_mostly(self, column: int, test: Callable[[str], object]) -> bool:
        filled = (cell for row in self.rows if not cells.is_missing(cell := row.cell(column)))
        first = list(islice(filled, _SAMPLE_ROWS))
        return 2 * sum(test(cell) is not None for cell in first) >= max(1, len(first))

    def _time(self, dated: list[int]) -> int:
        if self._choices.time:
            return self._chosen(self._choices.time, "--time-column")
        candidates = dated or list(range(self._width if self.header.cells else 1))
        found = self._matching(_TIME, candidates) or candidates
        if len(found) > 1:
            raise self._ambiguous("the time", found, "--time-column")
        return found[0]

    def _hosts(self, numeric: list[int]) -> list[int]:
        """Finds the columns of a table that has one for each host, as Grafana exports it."""
        named = [column for column in numeric if self.name(column)]
        if len(named) < 2 or self._choices.cpu or self._choices.memory:
            return []
        kinds = (_CPU, _MEMORY, _IDLE, _MODE, _STATISTIC, _BYTES)
        if not all(_HOST.fullmatch(self.name(c)) for c in named) or any(
            self._matching(kind, named) == named for kind in kinds
        ):
            return []
        if self._matching(_CPU, named) and self._matching(_MEMORY, named):
            if all(any(map(str.isdigit, self.name(c))) for c in named):  # As hosts' names have.
                raise self._ambiguous(
                    "CPU use", named, "--cpu-column, or rename them if each is a node"
                )
            return []
        self._warn(f"each of {len(named)} columns was read as the CPU use of one node")
        return named

    def _readings(self, numeric: list[int]) -> tuple[int, int | None]:
        choices, memory = self._choices, None
        if choices.memory and choices.memory.lower() != "none":
            memory = self._chosen(choices.memory, "--memory-column")
        free = [column for column in numeric if column != memory]
        cpu = self._chosen(choices.cpu, "--cpu-column") if choices.cpu else self._cpu(free)
        return cpu, memory if choices.memory else self._memory([c for c in free if c != cpu])

    def _cpu(self, numeric: list[int]) -> int:
        rest = [c for c in numeric if not self._matching(_MEMORY, [c])]
        named = [c for c in rest if self.name(c)]  # A data frame's index has no name.
        idle = self._matching(_IDLE, rest)
        parts = {*idle, *self._matching(_MODE, numeric)}
        totals = [c for c in self._matching(_CPU, numeric) if c not in parts]
        candidates = totals or idle or self._matching(_CPU, numeric) or named or rest
        if not candidates:
            row = self.rows[0]
            raise TraceError(
                f"line {row.line}: found no CPU percentage in {row}; "
                "name its column with --cpu-column"
            )
        if len(candidates) > 1:
            raise self._ambiguous("CPU use", candidates, "--cpu-column")
        if self._matching(_UNUSED, candidates) and "idle" not in self.name(candidates[0]).lower():
            raise self._not_use(candidates[0], "--cpu-column")
        return candidates[0]

    def _memory(self, numeric: list[int]) -> int | None:
        """Finds the memory column. Any unknown figures may be it, so none are left out unsaid."""
        figures = [*numeric, *self._amounts]
        candidates = self._matching(_MEMORY, numeric) or self._matching(_MEMORY, figures)
        known = (_CPU, _MEMORY, _MODE, _IDLE, _SAMPLING)
        # With a header, a column that has no name is a data frame's index.
        named = (c for c in figures if self.name(c) or not self.header.cells)
        if rest := [c for c in named if not any(self._matching(kind, [c]) for kind in known)]:
            if not (candidates or self._choices.cpu):
                raise self._ambiguous("memory use", rest, "--memory-column (or none)")
            self._warn(f"column {self._list(rest)} was not read; --memory-column can name it")
        if len(candidates) > 1:
            raise self._ambiguous("memory use", candidates, "--memory-column (or none)")
        in_bytes = self._matching(_BYTES, candidates) and not self._matching(_PERCENT, candidates)
        if in_bytes or self._matching(_UNUSED, candidates) or set(candidates) & set(self._amounts):
            raise self._not_use(candidates[0], "--memory-column (or none)")
        return candidates[0] if candidates else None

    def _matching(self, pattern: re.Pattern[str], columns: Iterable[int]) -> list[int]:
        return [column for column in columns if pattern.search(self.name(column))]

    def _chosen(self, choice: str, option: str) -> int:
        everything = range(self._width)
        found = [c for c in everything if self.name(c).lower() == choice.strip().lower()]
        found = found or [c for c in everything if str(c + 1) == choice]
        if len(found) != 1:
            raise TraceError(f"{option}: {quoted(choice)} is not one of {self._list(everything)}")
        return found[0]

    def _ambiguous(self, what: str, columns: list[int], option: str) -> TraceError:
        line = self.header.line or self.rows[0].line
        return TraceError(
            f"line {line}: {what} could be in column {self._list(columns)}; choose with {option}"
        )

    def _not_use(self, column: int, option: str) -> TraceError:
        return TraceError(
            f"line {self.header.line}: {quoted(self.name(column))} does not sound like the percent "
            f"in use; name the right column with {option}"
        )

    def _list(self, columns: Iterable[int]) -> str:
        names = [f"{c + 1} {quoted(self.name(c) or self.rows[0].cell(c))}" for c in columns]
        return ", ".join(names[:8]) + (", ..." if names[8:] else "")


def is_no_host(name: str) -> bool:
    """Says whether it names a resource, a mode of CPU time or a statistic, and nothing more."""
    kinds = (_CPU, _MEMORY, _IDLE, _MODE, _STATISTIC)
    return not any(map(str.isdigit, name)) and any(kind.search(name) for kind in kinds)


def _spread(rows: list[Row]) -> list[Row]:
    return rows[:: max(1, len(rows) // _SAMPLE_ROWS)]


def _is_data(row: Row, time: int) -> bool:
    if not times.could_be_time(row.cell(time)):
        return False
    others = row.cells[:time] + row.cells[time + 1 :]
    return any(cells.number(cell) is not None for cell in others)


def _header(above: list[Row], time: int) -> Row:
    """Returns the last row of names. CloudWatch has several, and a row of units may follow."""
    for row in reversed(above):
        if len(row.cells) < 2 or times.could_be_time(row.cell(time)):
            continue
        if re.match(r"\d", row.cell(time)) and any(map(cells.number, row.cells)):
            raise TraceError(f"line {row.line}: {quoted(row.cell(time))} is not a time")
        if not all(map(_UNIT.fullmatch, row.cells)):
            return row
    return Row(0, [])
