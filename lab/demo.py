"""The story, told on a terminal as it happens."""

import time

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from lab.agents import Agent
from lab.errors import LabError
from lab.node import Node
from lab.story import STEPS, Figure, Step

_LOG_LINES = 30


def tell(agent: Agent, console: Console, opening: Step) -> bool:
    """Play every step, and return whether all met their figures. The opening has its own agent."""
    started_at, node = time.monotonic(), agent.node
    info = node.get()["status"]["nodeInfo"]
    console.print(
        f"{node.name} is Ready: Kubernetes {info['kubeletVersion']}, "
        f"{info['containerRuntimeVersion']}, Linux {info['kernelVersion']}, "
        f"cgroup v{node.pods_cgroup().version}"
    )
    missed = [] if _play(1, opening, node, console) else ["1"]
    agent.start()
    console.print("\nNow with the default policy, sampling every second instead of every ten.")
    missed += [
        str(number)
        for number, step in enumerate(STEPS, 2)
        if not _play(number, step, node, console)
    ]
    if missed:
        console.print("\nThe end of the agent's log:", style="bold")
        console.print("\n".join(agent.log().splitlines()[-_LOG_LINES:]), style="dim")
        console.print(f"\nSteps that missed: {', '.join(missed)}", style="bold red")
    else:
        elapsed_s = time.monotonic() - started_at
        console.print(f"\nEvery step met its figures, in {elapsed_s:.0f} s.", style="bold green")
    return not missed


def _play(number: int, step: Step, node: Node, console: Console) -> bool:
    console.print(f"\n{number}. {step.title}", style="bold cyan")
    columns = (SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        progress.add_task(f" step {number} of {len(STEPS) + 1}", total=None)
        try:
            figures = step.play(node, lambda sentence: console.print(f"   {sentence}"))
            console.print(_table(figures))
            met = all(figure.met for figure in figures)
        except LabError as error:
            console.print(f"   {error}", style="red")
            met = False
        node.cluster.remove_workloads()
    return met


def _table(figures: list[Figure]) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(min_width=9, justify="right")
    table.add_column(min_width=30)
    table.add_column(min_width=6, justify="right", style="bold")
    table.add_column(min_width=10)
    table.add_column(style="dim")
    for figure in figures:
        verdict = Text("ok", "green") if figure.met else Text("MISSED", "bold red")
        table.add_row(
            verdict if figure.target else "",
            figure.what,
            f"{round(figure.value, 1):g}",
            figure.unit,
            figure.target and f"({figure.target})",
        )
    return table
