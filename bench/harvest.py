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
_JOBS = ("--job-percent=5", "--job-memory-percent=2.5")
# By the jobs' length: the percent of idle CPU that `fill` must complete, and of work it may lose.
_FILL_TARGETS = {"1h": (90, 1), "mix": (85, 2)}
_NODE_WEEKS, _WEEK_H = 100, 168


def run(folder: Path) -> bool:
    """Whether every figure met its target."""
    traces = sorted(folder.resolve().glob("*.csv"))
    if not traces:
        raise LabError(f"{folder} holds no .csv file")
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 140)
    raw: Json = {}
    for length in _FILL_TARGETS:
        flags = ("--compare", f"--job-length={length}", "--json")
        raw[length] = json.loads(_pumice("simulate", *map(str, traces), *_JOBS, *flags))
        title = f"{NAME}, jobs of {length}: percent of idle CPU completed / evictions"
        console.print(f"\n{title}", style="bold cyan")
        console.print(_by_trace(raw[length]))
    raw["seconds"] = {
        "one": _seconds("simulate", str(traces[0])),
        "version": _seconds("--version"),
        **_fleet_seconds(traces, raw["1h"]["trace"]["simulated_hours"] / len(traces)),
    }
    path = CHECKOUT / ".bench" / f"{NAME}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"raw": raw}))
    figures = list(_figures(raw))
    console.print(figure_table(figures))
    console.print(f"Raw results: {path.relative_to(CHECKOUT)}")
    return all(figure.met for figure in figures)


def _fleet_seconds(traces: list[Path], hours_each: float) -> dict[str, float]:
    """For a fleet that repeats the traces."""
    with tempfile.TemporaryDirectory() as folder:
        count = math.ceil(_NODE_WEEKS * _WEEK_H / hours_each)
        for number, trace in enumerate(islice(cycle(traces), count)):
            Path(folder, f"{number}.csv").symlink_to(trace)
        return {
            policy: _seconds("simulate", folder, *_JOBS, f"--oversubscription-policy={policy}")
            for policy in ("extend", "fill")
        }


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


def _by_trace(fleet: Json) -> Table:
    table = Table("Trace", *_POLICIES, box=None)
    for name, part in (*fleet["nodes"].items(), ("All", fleet)):
        outcomes = (part["policies"][policy] for policy in _POLICIES)
        table.add_row(name, *(f"{_percent_of_idle(o):.0f} / {o['evictions']}" for o in outcomes))
    return table


def _figures(raw: Json) -> Iterator[Figure]:
    for length, (least, most) in _FILL_TARGETS.items():
        fill = raw[length]["policies"]["fill"]
        yield Figure(
            f"fill, jobs of {length}: idle CPU completed", _percent_of_idle(fill), "%", least
        )
        done = fill["completed_core_hours"] + fill["lost_core_hours"]
        yield Figure("  work lost", 100 * fill["lost_core_hours"] / (done or 1), "%", high=most)
        works = (
            {policy: each["completed_core_hours"] for policy, each in node["policies"].items()}
            for node in raw[length]["nodes"].values()
        )
        behind = sum(work["fill"] < max(work.values()) for work in works)
        yield Figure("  traces on which another policy completes more", behind, high=0)
    seconds = raw["seconds"]
    for policy in ("extend", "fill"):
        yield Figure(f"{_NODE_WEEKS} node-weeks under {policy}", seconds[policy], "s", high=120)
    yield Figure("The first trace under every policy", seconds["one"], "s", high=10)
    yield Figure("  pumice --version", seconds["version"], "s")
