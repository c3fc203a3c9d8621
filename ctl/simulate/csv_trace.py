"""Reads the traces in a CSV file."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from itertools import chain

from ctl.simulate import cells, times
from ctl.simulate.columns import Choices, Columns, is_no_host
from ctl.simulate.model import Trace
from ctl.simulate.readings import TraceError, Units, Value, Warn, about, to_trace
from ctl.simulate.table import Row, read_rows
from kube.text import quoted, some_of

_SURELY_HOSTS = re.compile(r"(host|node|instance|server|machine)([_ ]?(name|id))?", re.I)
_HOSTS = re.compile(f"{_SURELY_HOSTS.pattern}|group|name", re.I)


@dataclass(frozen=True)
class Hints:
    """What the user says about a file."""

    columns: Choices = field(default_factory=Choices)
    units: Units = field(default_factory=Units)
    series: str | None = None
    date_order: str | None = None
    zone: tzinfo | None = None


def read_hosts(content: bytes, hints: Hints, warn: Warn) -> dict[str, Trace]:
    """Returns the traces by host, or a single one under "". A bad file raises TraceError."""
    columns = Columns(read_rows(content), hints.columns, warn)
    by_host = _by_host(_timed_rows(columns, warn), columns, hints.series)
    if columns.hosts and len(by_host) > 1:
        raise TraceError("both rows and columns seem to name hosts; choose with --cpu-column")
    series = {host: (rows, columns.cpu) for host, rows in by_host.items()}
    if columns.hosts:
        series = {columns.name(column): (by_host[""], column) for column in columns.hosts}
        if len(series) < len(columns.hosts):
            raise TraceError(f"line {columns.header.line}: two columns have the same name")
    is_idle = columns.is_idle(_common_labels(columns, [*chain(*by_host.values())]))
    hints = replace(hints, units=_units(columns, hints.units))
    if len(series) == 1:
        ((rows, column),) = series.values()
        return {"": _trace(rows, column, is_idle, columns, hints, warn)}
    traces = {}
    for host, (rows, column) in series.items():
        if sum(_value(row, column) is not None for row in rows) < 2:
            warn(f"left out {quoted(host)}, which has CPU use at fewer than two times")
        else:
            traces[host] = _trace(rows, column, is_idle, columns, hints, about(host, warn))
    if not traces:
        raise TraceError("no host has CPU use at two times or more")
    return traces


def _units(columns: Columns, given: Units) -> Units:
    """Finds the units in the whole file, since one host's values may all be under 1."""

    def shown(resource: str, which: Sequence[int]) -> str | None:
        values = (cells.number(row.cell(column)) for row in columns.rows for column in which)
        stated = columns.unit(which[0], resource)
        return stated or ("percent" if any(each and each.number > 1 for each in values) else None)

    cpu, memory = given.cpu or shown("cpu", columns.hosts or [columns.cpu]), given.memory
    if columns.memory is not None:
        memory = memory or shown("memory", [columns.memory])
    return Units(cpu, memory, given.cores)


def _common_labels(columns: Columns, rows: list[Row]) -> Iterator[str]:
    """Yields the labels that every row has, such as a mode of CPU time."""
    for column in columns.labels:
        found = {row.cell(column) for row in rows}
        if len(found) == 1 and not _SURELY_HOSTS.fullmatch(columns.name(column)):
            yield from found


def _trace(
    rows: list[Row], cpu_column: int, is_idle: bool, columns: Columns, hints: Hints, warn: Warn
) -> Trace:
    _check_widths(rows, columns.header)
    texts = [row.cell(columns.time) for row in rows]
    if columns.clock is not None:
        texts = [f"{day} {row.cell(columns.clock)}" for day, row in zip(texts, rows, strict=True)]
    lines = [row.line for row in rows]
    column = times.TimeColumn(
        columns.name(columns.time), texts, lines, hints.date_order, hints.zone
    )
    times_s = column.read()
    cpu = [_value(row, cpu_column) for row in rows]
    if is_idle:
        cpu = [value and value._replace(is_idle=True) for value in cpu]
    memory = None if columns.memory is None else [_value(row, columns.memory) for row in rows]
    return to_trace(times_s, cpu, memory, hints.units, lambda index: f"line {lines[index]}", warn)


def _timed_rows(columns: Columns, warn: Warn) -> list[Row]:
    """Returns the rows without totals and notes, and warns of those."""
    end = len(columns.rows)
    while end and not times.could_be_time(columns.rows[end - 1].cell(columns.time)):
        end -= 1
    kept: list[Row] = []
    dropped = columns.rows[end:]
    for row in columns.rows[:end]:
        time = row.cell(columns.time)
        is_note = not time[:1].isdigit() and not cells.number(row.cell(columns.cpu))
        is_timeless = cells.is_missing(time) or (is_note and not times.could_be_time(time))
        (dropped if is_timeless else kept).append(row)
    if not kept:
        raise TraceError(f"column {columns.time + 1} has no times; choose with --time-column")
    if dropped:
        first = min(dropped)
        warn(f"left out {len(dropped)} row(s) with no time (line {first.line}: {first})")
    return kept


def _by_host(rows: list[Row], columns: Columns, wanted: str | None) -> dict[str, list[Row]]:
    """Splits a table that has a row for each time and host."""
    if wanted is not None:
        rows = [row for row in rows if wanted in row.cells]
        if not rows:
            raise TraceError(f"--series: no row has the cell {quoted(wanted)}")
    names = {c: [*dict.fromkeys(filter(None, (r.cell(c) for r in rows)))] for c in columns.labels}
    several = [column for column in columns.labels if len(names[column]) > 1]
    hosts = [column for column in several if _HOSTS.fullmatch(columns.name(column))]
    host = max(hosts, key=lambda column: len(names[column]), default=None)
    keys = [columns.time, *(column for column in (columns.clock, host) if column is not None)]

    def distinct(which: list[int]) -> int:
        return len({tuple(map(row.cell, which)) for row in rows})

    # Rows of several metrics, modes or statistics are not several nodes.
    for column in several:
        its = names[column]
        is_doubtful = column == host and not _SURELY_HOSTS.fullmatch(columns.name(column))
        tells_rows_apart = distinct([*keys, column]) > 1.1 * distinct(keys)
        if tells_rows_apart or (is_doubtful and any(map(is_no_host, its))):
            line = next(row.line for row in rows if row.cell(column) == its[1])
            raise TraceError(
                f"line {line}: column {column + 1} has {len(its)} series "
                f"({some_of([*map(quoted, its)])}); choose one with --series, or name the column "
                "host if each is a node"
            )
    found = defaultdict(list)
    for row in rows:
        found["" if host is None else row.cell(host)].append(row)
    return found


def _check_widths(rows: list[Row], header: Row) -> None:
    """Refuses a decimal comma without quotes, whose decimals would be lost."""
    for row in rows if header.cells else ():
        if any(cell.isdecimal() for cell in row.cells[len(header.cells) :]):
            raise TraceError(
                f"line {row.line}: {row} has more cells than the header on "
                f"line {header.line}; name every column, and put decimal commas in quotes"
            )


def _value(row: Row, column: int) -> Value | None:
    cell = row.cell(column)
    value = cells.number(cell)
    if value is None and not cells.is_missing(cell):
        raise TraceError(
            f"line {row.line}: {quoted(cell)} in column {column + 1} is not a number like 12.5; "
            "correct it or leave it blank"
        )
    return value
