"""Reads a trace from a CSV file."""

from dataclasses import dataclass, field
from datetime import tzinfo

from agent.tools.simulate import cells, times
from agent.tools.simulate.columns import Choices, Columns
from agent.tools.simulate.model import Trace
from agent.tools.simulate.readings import TraceError, Units, Value, Warn, to_trace
from agent.tools.simulate.table import Row, read_rows
from kube.text import quoted


@dataclass(frozen=True)
class Hints:
    """What the user says about a file."""

    columns: Choices = field(default_factory=Choices)
    units: Units = field(default_factory=Units)
    series: str | None = None
    date_order: str | None = None
    zone: tzinfo | None = None


def read_csv(content: bytes, hints: Hints, warn: Warn) -> Trace:
    """Raises TraceError, and nothing else, for a file that is not a trace."""
    columns = Columns(read_rows(content), hints.columns, warn)
    rows = _one_series(_timed_rows(columns, warn), columns, hints.series)
    _check_widths(rows, columns.header)
    texts = [row.cell(columns.time) for row in rows]
    if columns.clock is not None:
        texts = [f"{day} {row.cell(columns.clock)}" for day, row in zip(texts, rows, strict=True)]
    lines = [row.line for row in rows]
    column = times.TimeColumn(
        columns.name(columns.time), texts, lines, hints.date_order, hints.zone
    )
    times_s = column.read(warn)
    cpu = [_value(row, columns.cpu) for row in rows]
    memory = None if columns.memory is None else [_value(row, columns.memory) for row in rows]
    return to_trace(times_s, cpu, memory, hints.units, lambda index: f"line {lines[index]}", warn)


def _timed_rows(columns: Columns, warn: Warn) -> list[Row]:
    """Without the totals and notes at the end, and the notes between."""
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


def _one_series(rows: list[Row], columns: Columns, wanted: str | None) -> list[Row]:
    """A long table has a row for each time and host."""
    if wanted is not None:
        rows = [row for row in rows if wanted in row.cells]
        if not rows:
            raise TraceError(f"--series: no row has the cell {quoted(wanted)}")
    moments = [(row.cell(columns.time), row.cell(columns.clock or columns.time)) for row in rows]
    for column in columns.labels:
        labels = [row.cell(column) for row in rows]
        names = list(dict.fromkeys(filter(None, labels)))
        shares_times = len(set(zip(moments, labels, strict=True))) > 1.1 * len(set(moments))
        names_hosts = columns.name(column).lower() in ("host", "node", "instance", "group")
        if len(names) > 1 and (shares_times or names_hosts):
            shown = ", ".join(map(quoted, names[:5])) + (", ..." if names[5:] else "")
            line = rows[labels.index(names[1])].line
            raise TraceError(
                f"line {line}: column {column + 1} has {len(names)} series ({shown}); "
                "choose one with --series"
            )
    return rows


def _check_widths(rows: list[Row], header: Row) -> None:
    """A decimal comma without quotes would otherwise lose its decimals, or pass them for memory."""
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
