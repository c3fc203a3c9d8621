"""The work of `pumice simulate`, apart from its flags so that other commands need not load it."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from agent.config.document import ConfigError, parse
from agent.config.manifest import MAX_FILE_BYTES, find_source
from agent.config.sections import Config, Policy
from agent.policy.options import Options
from agent.tools.simulate import prometheus, report
from agent.tools.simulate.columns import Choices
from agent.tools.simulate.compare import Comparison, compare
from agent.tools.simulate.csv_trace import Hints, read_csv
from agent.tools.simulate.model import Scenario, Trace
from agent.tools.simulate.readings import TraceError, Units, Warn
from agent.tools.simulate.table import MAX_BYTES
from kube.sources.errors import SourceError
from kube.text import printable

Flags = dict[str, Any]


def run(flags: Flags, is_server: bool) -> None:
    draw = _painter() if flags["chart"] else None
    configured = (
        {"config_at": _configuration(flags["config"], flags["labels"])} if flags["config"] else {}
    )
    scenario = Scenario(
        flags["cores"],
        flags["job_percent"],
        flags["job_s"],
        flags["job_memory_percent"],
        **configured,
    )
    options = Options(ratio_percent=flags["ratio"], policy=Policy(flags["policy"]))
    warnings: list[str] = []
    trace = (_query if is_server else _read)(flags, warnings.append)
    for warning in dict.fromkeys(warnings):
        click.echo(f"Warning: {warning}", err=True)
    with _progress() as advance:
        comparison = compare(
            trace,
            scenario,
            options,
            flags["bounds"],
            lambda name, done: advance(f"Replaying {name}", done),
        )
    if draw:  # First, since a reader such as `head` ends the command early.
        with _blaming(str(flags["chart"])):
            draw(trace, comparison, flags["chart"])
    if flags["as_json"]:
        click.echo(json.dumps(report.as_json(trace, scenario, comparison), indent=2))
    else:
        report.show(
            trace, scenario, comparison, Console(markup=False, highlight=False, emoji=False)
        )


def _painter() -> Callable[[Trace, Comparison, Path], None]:
    try:
        from agent.tools.simulate.chart import draw
    except ImportError:
        raise click.ClickException(
            "--chart needs matplotlib: install Pumice with the extra, as pumice[chart]"
        ) from None
    return draw


def _configuration(file: BinaryIO, labels: dict[str, str]) -> Callable[[float], Config]:
    where = f"{click.format_filename(getattr(file, 'name', '<stdin>'))}: "
    try:
        source = find_source(file.read(MAX_FILE_BYTES + 1))
        where += source.within
        document = parse(source.text, source.first_line)
        document.for_node(labels)
    except ConfigError as error:
        raise click.ClickException(f"{where}{error}") from None
    for warning in (*source.warnings, *document.warnings):
        click.echo(f"Warning: {where}{warning}", err=True)
    distinct: dict[Config, Config] = {}

    @cache
    def in_minute(minute: int) -> Config:  # Schedules are no finer.
        config = document.for_node(labels, minute * 60)
        return distinct.setdefault(config, config)

    return lambda time_s: in_minute(int(time_s // 60))


def _units(flags: Flags) -> Units:
    return Units(flags["cpu_unit"], flags["memory_unit"], flags["cores"])


def _read(flags: Flags, warn: Warn) -> Trace:
    path = str(files("agent.tools.simulate") / "sample.csv") if flags["sample"] else flags["source"]
    columns = Choices(flags["time_column"], flags["cpu_column"], flags["memory_column"])
    hints = Hints(columns, _units(flags), flags["series"], flags["date_order"], flags["time_zone"])
    with _blaming("<stdin>" if path == "-" else path), click.open_file(path, "rb") as file:
        return read_csv(file.read(MAX_BYTES + 1), hints, warn)


def _query(flags: Flags, warn: Warn) -> Trace:
    step_s = flags["step_s"]
    period = prometheus.Period(int(time.time()) // step_s * step_s, flags["span_s"], step_s)
    defaults = prometheus.node_queries(flags["node"], step_s) if flags["node"] else (None, None)
    queries = prometheus.Queries(
        defaults[0] or flags["query"], flags["memory_query"] or defaults[1]
    )
    with _blaming("Prometheus"):
        server = prometheus.Server(flags["source"], flags["token_file"], flags["ca_file"])
    with _blaming(server.name), _progress() as advance:
        source = prometheus.Source(server, period, warn, lambda done: advance("Querying", done))
        return source.read(queries, _units(flags))


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    shown = printable(name)
    try:
        yield
    except (TraceError, SourceError) as error:
        raise click.ClickException(f"{shown}: {error}") from None
    except OSError as error:
        raise click.ClickException(f"{shown}: {error.strerror}") from None


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description:20}"), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda what, done: bar.update(task, description=what, completed=done)
