"""Runs one benchmark inside a lab, and keeps and shows its results."""

import json
import os
import platform
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bench.benchmark import Benchmark, S
from lab import commands
from lab.agents import ProcessAgent
from lab.api import Json
from lab.cluster import Cluster
from lab.errors import LabError
from lab.layout import CHECKOUT
from lab.node import Node
from lab.story import Figure
from lab.vm import worker

RESULTS = CHECKOUT / ".bench"
IMAGES = CHECKOUT / "docs/images"


def run(benchmark: Benchmark[S], settings: S) -> bool:
    """Whether every figure met its target."""
    width = None if sys.stdout.isatty() else 140
    console = Console(markup=False, highlight=False, width=width)
    node = worker.node(Cluster()) if benchmark.needs_vm else Node.local(Cluster())
    agent, started_at = ProcessAgent(node), time.monotonic()
    path = RESULTS / f"{benchmark.name}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    RESULTS.mkdir(exist_ok=True)

    def say(sentence: str) -> None:
        console.print(f"{time.monotonic() - started_at:5.0f} s  {sentence}", soft_wrap=True)

    console.print(f"\n{benchmark.name}: {asdict(settings)}", style="bold cyan")
    record = {"settings": asdict(settings), "machine": _machine(agent.node)}
    try:
        raw = benchmark.measure(agent, settings, say)
    finally:
        path.with_suffix(".log").write_text(agent.log())
        agent.reset()
    path.write_text(json.dumps({**record, "raw": raw}))
    figures = list(benchmark.figures(raw))
    console.print(figure_table(figures))
    say(f"Raw results, beside the agent's log: {path.relative_to(CHECKOUT)}")
    if benchmark.chart:
        IMAGES.mkdir(exist_ok=True)
        is_full = settings == benchmark.full
        image = IMAGES / f"{benchmark.name}.png" if is_full else path.with_suffix(".png")
        benchmark.chart(raw, image)
        say(f"Chart: {image.relative_to(CHECKOUT)}")
    return all(figure.met for figure in figures if figure.target)


def _machine(node: Node) -> Json:
    info = node.get()["status"]["nodeInfo"]
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    try:
        commit = commands.run("git", "-C", CHECKOUT, "describe", "--always", "--dirty").strip()
    except LabError:
        commit = None
    return {
        "cpu": model[1] if model else platform.machine(),
        "cpus": os.cpu_count(),
        "memory": node.get()["status"]["capacity"]["memory"],
        "load_before": os.getloadavg(),
        "cgroup_version": node.pods_cgroup().version,
        **{
            key: info[key] for key in ("kernelVersion", "kubeletVersion", "containerRuntimeVersion")
        },
        "python": platform.python_version(),
        "commit": commit,
    }


def figure_table(figures: Sequence[Figure]) -> Table:
    table = Table("Figure", "Measured", "", "Target", "", box=None)
    table.columns[1].justify = "right"
    for figure in figures:
        verdict = Text("ok", "green") if figure.met else Text("MISSED", "bold red")
        value = f"{figure.value:.4g}"
        table.add_row(figure.what, value, figure.unit, figure.target, figure.target and verdict)
    return table
