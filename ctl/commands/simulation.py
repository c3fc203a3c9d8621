"""The work of `pumice simulate`, apart from its flags so that other commands need not load it."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from agent.config.document import Document
from agent.config.sections import Config
from agent.policy.options import Options
from ctl.commands.config import document_in
from ctl.simulate import figures, prometheus, report
from ctl.simulate.columns import Choices
from ctl.simulate.compare import Comparison, compare
from ctl.simulate.csv_trace import Hints
from ctl.simulate.events import Rates
from ctl.simulate.files import read_nodes
from ctl.simulate.model import Asked, Node, Scenario
from ctl.simulate.readings import TraceError, Units, Warn
from ctl.simulate.wait_budget import Host
from kube.sources.errors import SourceError
from kube.text import printable

Flags = dict[str, Any]

_MOST_WARNINGS = 30


@dataclass
class _Schedule:
    """The configuration at each time, in a form that can be sent to another process."""

    document: Document
    labels: dict[str, str]

    def __post_init__(self) -> None:
        self._by_minute: dict[int, Config] = {}  # Schedules are no finer.
        self._distinct: dict[Config, Config] = {}

    def __call__(self, time_s: float) -> Config:
        if (minute := int(time_s // 60)) not in self._by_minute:
            config = self.document.for_node(self.labels, minute * 60)
            self._by_minute[minute] = self._distinct.setdefault(config, config)
        return self._by_minute[minute]


def run(flags: Flags, is_server: bool) -> None:
    draw = _painter() if flags["chart"] else None
    jobs = flags["job_percent"], flags["job_s"], flags["job_memory_percent"]
    scenario = Scenario(
        flags["cores"],
        *jobs,
        changes=Rates(flags["rollouts_per_day"], flags["spikes_per_day"], flags["node_life_s"]),
        spike_percent=flags["spike_percent"],
        host=Host(flags["kernel"], flags["tune_host_scheduler"]),
    )
    if flags["config"]:
        with document_in(flags["config"]) as (document, _):
            document.for_node(flags["labels"])  # It may be invalid for these labels.
        scenario = replace(scenario, config_at=_Schedule(document, flags["labels"]))
    options = Options(ratio_percent=flags["ratio"], policy=flags["policy"])
    warnings: list[str] = []
    nodes = (_query if is_server else _read)(flags, warnings.append)
    distinct = list(dict.fromkeys(warnings))
    for warning in distinct[:_MOST_WARNINGS]:
        click.echo(f"Warning: {warning}", err=True)
    if hidden := len(distinct[_MOST_WARNINGS:]):
        click.echo(f"Warning: and {hidden:,} more warnings", err=True)
    if (held := flags["services_memory"]) is not None:
        nodes = [node._replace(trace=node.trace.holding(held)) for node in nodes]
    with_others = len(nodes) == 1 or flags["compare"] or flags["bounds"]
    comparison = compare(
        nodes, scenario, options, with_others, flags["bounds"], flags["batch_cores"]
    )
    asked = Asked(flags["batch_cores"], flags["node_price"])
    if draw:  # First, since a reader such as `head` ends the command early.
        with _blaming(str(flags["chart"])):
            draw(nodes, comparison, flags["chart"])
    if flags["as_json"]:
        click.echo(json.dumps(figures.as_json(nodes, scenario, comparison, asked), indent=2))
    else:
        console = Console(markup=False, highlight=False, emoji=False)
        report.show(nodes, scenario, comparison, asked, console)


def _painter() -> Callable[[Sequence[Node], Comparison, Path], None]:
    try:
        from ctl.simulate.chart import draw
    except ImportError:
        raise click.ClickException(
            "--chart needs matplotlib: install Pumice with the extra, as pumice[chart]"
        ) from None
    return draw


def _units(flags: Flags) -> Units:
    return Units(flags["cpu_unit"], flags["memory_unit"], flags["cores"])


def _read(flags: Flags, warn: Warn) -> list[Node]:
    sources = flags["sources"] or [str(files("ctl.simulate") / "sample.csv")]
    columns = Choices(flags["time_column"], flags["cpu_column"], flags["memory_column"])
    hints = Hints(columns, _units(flags), flags["series"], flags["date_order"], flags["time_zone"])
    try:
        return read_nodes(sources, hints, warn)
    except TraceError as error:
        raise click.ClickException(str(error)) from None


def _query(flags: Flags, warn: Warn) -> list[Node]:
    span_s, step_s, name = round(flags["span_s"]), round(flags["step_s"]), flags["node"]
    period = prometheus.Period(int(time.time()) // step_s * step_s, span_s, step_s)
    with _blaming("Prometheus"):
        server = prometheus.Server(flags["sources"][0], flags["token_file"], flags["ca_file"])
    with _blaming(server.name):
        source = prometheus.Source(server, period, warn)
        if not (name or flags["query"]):
            return source.read_fleet(_units(flags), flags["knows_cores"])
        cpu, memory = prometheus.node_queries(name, step_s) if name else (flags["query"], None)
        queries = prometheus.Queries(cpu, flags["memory_query"] or memory)
        return [Node(name or "query", source.read(queries, _units(flags)))]


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    shown = printable(name)
    try:
        yield
    except (TraceError, SourceError) as error:
        raise click.ClickException(f"{shown}: {error}") from None
    except OSError as error:
        raise click.ClickException(f"{shown}: {error.strerror}") from None
