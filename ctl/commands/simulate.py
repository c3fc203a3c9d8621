"""`pumice simulate`: what colocation would gain on nodes, from a record of their use."""

import math
import re
from datetime import tzinfo
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from agent.config.sections import POLICIES
from ctl.commands.config import node_label_flag
from ctl.commands.flags import json_flag
from kube.durations import Seconds
from kube.flags import object_name
from kube.text import quoted

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DURATION = Seconds("1s", "366d", needs_unit=True)


def _job_length(context: click.Context, parameter: click.Parameter, text: str) -> int | None:
    return None if text.lower() == "mix" else round(_DURATION.convert(text, parameter, context))


def _node_life(context: click.Context, parameter: click.Parameter, text: str) -> float | None:
    life = Seconds("1h", "366d", needs_unit=True)
    return None if text.lower() == "forever" else life.convert(text, parameter, context)


def _release(_context: click.Context, _parameter: click.Parameter, text: str) -> tuple[int, int]:
    if not (found := re.match(r"v?([0-9]{1,3})\.([0-9]{1,3})(?![0-9])", text)):
        raise click.BadParameter(f"{quoted(text)} is not a Linux version like 6.12")
    return int(found[1]), int(found[2])


def _zone(_context: click.Context, _parameter: click.Parameter, name: str | None) -> tzinfo | None:
    from ctl.simulate.times import zone_named

    zone = zone_named(name) if name else None
    if name and not zone:
        raise click.BadParameter(f"{quoted(name)} is not a zone like Europe/Berlin or +02:00")
    return zone


def _a_number(
    _context: click.Context, _parameter: click.Parameter, value: float | None
) -> float | None:
    if value is not None and math.isnan(value):  # No range excludes it.
        raise click.BadParameter("nan is not a number")
    return value


def _image(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg"):
        raise click.BadParameter("the name must end in .png or .svg")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {quoted(str(path.parent))}")
    return path


@click.command(context_settings={"show_default": True})
@click.argument("sources", metavar="[TRACE]...", nargs=-1)
@click.option("--sample", is_flag=True, help="Use the trace that comes with Pumice.")
@click.option(
    "--oversubscription-policy",
    "policy",
    type=click.Choice(POLICIES),
    default=POLICIES[0],
    help="The policy to report. For one node, all are replayed.",
)
@click.option(
    "--oversubscription-ratio",
    "ratio",
    type=click.IntRange(min=1),
    default=60,
    help="Percent of what is idle that extend offers.",
)
@click.option("--config", type=click.File("rb"), help="The agent's configuration or ConfigMap.")
@node_label_flag(
    help="Apply --config as on a node with this label. Repeat for more labels.",
)
@click.option("--cores", type=click.IntRange(1, 4096), default=8, help="The node's CPUs.")
@click.option(
    "--job-percent",
    type=click.FloatRange(0.5, 100),
    default=5,
    metavar="PERCENT",
    callback=_a_number,
    help="A job's share of the node's CPU.",
)
@click.option(
    "--job-memory-percent",
    type=click.FloatRange(0.1, 100),
    metavar="PERCENT",
    callback=_a_number,
    help="Its share of memory; else the same.",
)
@click.option(
    "--job-length",
    "job_s",
    default="1h",
    metavar="DURATION",
    callback=_job_length,
    help="How long a job runs; or mix, for the lengths of real jobs.",
)
@click.option(
    "--batch-cores",
    type=click.FloatRange(0, 1e7, min_open=True),
    metavar="CORES",
    callback=_a_number,
    help="The cores that your batch work requests on average; else there is no end of it.",
)
@click.option(
    "--services-memory",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    callback=_a_number,
    help="Shift the traces' memory use to this mean, of the node.",
)
@click.option(
    "--node-price",
    type=click.FloatRange(0, 1e9),
    metavar="PRICE",
    callback=_a_number,
    help="Of one node for an hour, in any currency.",
)
@click.option(
    "--kernel", default="6.12", metavar="VERSION", callback=_release, help="The nodes' Linux."
)
@click.option("--tune-host-scheduler", is_flag=True, help="As for the agent.")
@click.option(
    "--rollouts-per-day",
    type=click.FloatRange(0, 500),
    default=8,
    metavar="RATE",
    callback=_a_number,
    help="On each node. One doubles an eighth of the services' memory for a minute.",
)
@click.option(
    "--spikes-per-day",
    type=click.FloatRange(0, 500),
    default=1,
    metavar="RATE",
    callback=_a_number,
    help="On each node. In one, services take more memory for 45 s.",
)
@click.option(
    "--spike-percent",
    type=click.FloatRange(0, 100),
    default=20,
    metavar="PERCENT",
    callback=_a_number,
    help="How much more, of the node.",
)
@click.option(
    "--node-life",
    "node_life_s",
    default="1d",
    metavar="DURATION",
    callback=_node_life,
    help="After that a node is replaced, and its jobs are lost; or forever.",
)
@click.option("--compare", is_flag=True, help="Replay every policy for a fleet too.")
@click.option("--bounds", is_flag=True, help="Also extend at ratio 100, and an oracle.")
@click.option(
    "--chart",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_image,
    help="Also draw into a .png or .svg file.",
)
@json_flag
@click.option(
    "--cpu-unit", type=click.Choice(["percent", "fraction", "cores"]), help="Else percent."
)
@click.option("--memory-unit", type=click.Choice(["percent", "fraction"]), help="Else percent.")
@click.option("--time-column", metavar="COLUMN", help="CSV: a header, or a number from 1.")
@click.option("--cpu-column", metavar="COLUMN", help="CSV: likewise.")
@click.option("--memory-column", metavar="COLUMN", help="CSV: likewise, or none.")
@click.option("--series", metavar="TEXT", help="CSV: only the rows that have this cell.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="CSV: for 01/02/24.")
@click.option(
    "--time-zone", metavar="ZONE", callback=_zone, help="CSV: for times with none; else UTC."
)
@click.option("--node", callback=object_name, help="Prometheus: only this node.")
@click.option("--query", metavar="PROMQL", help="Prometheus: your own query for CPU use.")
@click.option("--memory-query", metavar="PROMQL", help="Prometheus: your own query for memory use.")
@click.option(
    "--span", "span_s", type=_DURATION, default="14d", help="Prometheus: how far back from now."
)
@click.option(
    "--step", "step_s", type=_DURATION, default="1m", help="Prometheus: the time between readings."
)
@click.option("--token-file", type=_FILE, help="Prometheus: holds a bearer token.")
@click.option("--ca-file", type=_FILE, help="Prometheus: the CA certificate to trust.")
@click.pass_context
def simulate(context: click.Context, /, **flags: Any) -> None:
    """Show what each policy would gain on a node or a fleet. Needs no root or cluster.

    Replays each node's online use through the agent's policies, with rollouts, spikes and new
    nodes. TRACE is a CSV file of time and CPU percent, with optional memory percent and host; a
    folder of such files; - for standard input; or the http(s):// address of a Prometheus.
    """
    sources = flags["sources"]
    if bool(sources) == flags["sample"]:
        raise click.UsageError("give either a TRACE or --sample")
    is_server = any(re.match("https?://", each, re.IGNORECASE) for each in sources)
    if is_server and len(sources) > 1:
        raise click.UsageError("give the address of a Prometheus alone")
    kind, other = ("Prometheus", "CSV") if is_server else ("CSV", "Prometheus")
    given = {n for n in flags if context.get_parameter_source(n) is ParameterSource.COMMANDLINE}
    for option in context.command.params:
        if option.name in given and (getattr(option, "help", None) or "").startswith(f"{other}:"):
            raise click.UsageError(f"{option.opts[0]} is for {other}, and this trace is {kind}")
    if flags["node"] and flags["query"]:
        raise click.UsageError("give either --node or --query")
    if flags["memory_query"] and not (flags["node"] or flags["query"]):
        raise click.UsageError("--memory-query needs --node or --query")
    if flags["span_s"] < flags["step_s"]:
        raise click.UsageError("--span must be at least one --step")
    if flags["labels"] and not flags["config"]:
        raise click.UsageError("--node-label needs --config")

    from ctl.commands.simulation import run

    run(flags | {"knows_cores": "cores" in given}, is_server)
