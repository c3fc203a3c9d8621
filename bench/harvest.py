"""The batch work that each policy completes on recorded traces. It needs no lab."""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from rich.console import Console
from rich.table import Table

from bench.runner import figure_table
from lab.api import Json
from lab.errors import LabError
from lab.layout import CHECKOUT
from lab.story import Figure

NAME = "harvest"

_POLICIES = ("extend", "peak", "fill")
_HEADLINE = "the defaults"
# The guide's command, and then each case with one flag more.
_COMMAND = ("simulate", "--oversubscription-policy=fill")
_CASES = {
    _HEADLINE: "--compare",
    "services hold 60% of memory": "--services-memory=60",
    "a real mix of job lengths": "--job-length=mix",
    "nodes that are never replaced": "--node-life=forever",
    "Linux 6.18": "--kernel=6.18",
}
_NODE_WEEKS, _WEEK_H = 100, 168


def run(folder: Path) -> bool:
    """Whether every figure met its target."""
    traces = sorted(folder.resolve().glob("*.csv"))
    if not traces:
        raise LabError(f"{folder} holds no .csv file")
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 140)
    raw: Json = {
        case: json.loads(_pumice(*_COMMAND, *map(str, traces), flag, "--json"))
        for case, flag in _CASES.items()
    }
    console.print(f"\n{NAME}: the batch work that is completed", style="bold cyan")
    console.print(_by_case(raw))
    hours_each = raw[_HEADLINE]["trace"]["simulated_hours"] / len(traces)
    raw["seconds"] = {
        "one": _seconds("simulate", str(traces[0])),
        "version": _seconds("--version"),
        "fleet": _fleet_seconds(traces, hours_each),
    }
    path = CHECKOUT / ".bench" / f"{NAME}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"raw": raw}))
    figures = list(_figures(raw))
    console.print(figure_table(figures))
    console.print(f"Raw results: {path.relative_to(CHECKOUT)}")
    return all(figure.met for figure in figures)


def _fleet_seconds(traces: list[Path], hours_each: float) -> float:
    """For a fleet that repeats the traces."""
    with tempfile.TemporaryDirectory() as folder:
        count = math.ceil(_NODE_WEEKS * _WEEK_H / hours_each)
        for number, trace in enumerate(islice(cycle(traces), count)):
            Path(folder, f"{number}.csv").symlink_to(trace)
        return _seconds(*_COMMAND, folder)


def _pumice(*arguments: str) -> str:
    command = [sys.executable, "-m", "ctl", *arguments]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    if done.returncode:
        raise LabError(done.stderr.strip())
    return done.stdout


def _seconds(*arguments: str) -> float:
    started_at = time.monotonic()
    _pumice(*arguments)
    return time.monotonic() - started_at


def _percent_of_idle(outcome: Json) -> float:
    return float(100 * outcome["completed_core_hours"] / (outcome["idle_core_hours"] or math.inf))


def _by_case(raw: Json) -> Table:
    titles = ("Of idle CPU", "Nodes given back", "Evictions", "Work lost", "Bound")
    table = Table("Case", *titles, box=None)
    rows = {f"fill, {case}": raw[case]["policies"]["fill"] for case in _CASES}
    for name, each in (rows | {p: raw[_HEADLINE]["policies"][p] for p in _POLICIES[:2]}).items():
        done = each["completed_core_hours"] + each["lost_core_hours"]
        lost_percent = 100 * each["lost_core_hours"] / (done or 1)
        figures = f"{_percent_of_idle(each):.0f}%", f"{each['freed_nodes']:.1f}"
        table.add_row(name, *figures, str(each["evictions"]), f"{lost_percent:.1f}%", each["bound"])
    return table


def _figures(raw: Json) -> Iterator[Figure]:
    works = (
        {policy: each["completed_core_hours"] for policy, each in node["policies"].items()}
        for node in raw[_HEADLINE]["nodes"].values()
    )
    behind = sum(work["fill"] < max(work.values()) for work in works)
    yield Figure("Traces on which another policy completes more than fill", behind, high=0)
    seconds = raw["seconds"]
    yield Figure(f"{_NODE_WEEKS} node-weeks under fill", seconds["fleet"], "s", high=120)
    yield Figure("The first trace under every policy", seconds["one"], "s", high=10)
    yield Figure("  pumice --version", seconds["version"], "s")
