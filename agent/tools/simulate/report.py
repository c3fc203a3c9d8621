"""A comparison, for a terminal or as JSON."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent.config.sections import Policy
from agent.tools.simulate.compare import Comparison
from agent.tools.simulate.model import Outcome, Scenario, Trace
from agent.tools.simulate.plot import Axis
from agent.tools.simulate.readings import DAY_S, moment

_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ...:::##"
_BAND_ROWS, _LABEL_WIDTH, _WIDEST = 3, 17, 160


def as_json(trace: Trace, scenario: Scenario, comparison: Comparison) -> dict[str, Any]:
    chosen = comparison.outcomes[comparison.chosen]
    return {
        "policy": comparison.chosen,
        **_figures(chosen),
        "policies": {name: _figures(outcome) for name, outcome in comparison.outcomes.items()},
        "trace": {
            "start": datetime.fromtimestamp(trace.times_s[0], UTC).isoformat(),
            "end": datetime.fromtimestamp(trace.times_s[-1], UTC).isoformat(),
            "readings": len(trace.times_s),
            "simulated_hours": round(chosen.simulated_s / 3600, 3),
            "has_memory": trace.memory_percent is not None,
        },
        "cores": scenario.cores,
    }


def _figures(outcome: Outcome) -> dict[str, float]:
    return {
        "completed_core_hours": round(outcome.completed_core_hours, 3),
        "completed_jobs": outcome.completed_jobs,
        "evictions": outcome.evictions,
        "lost_core_hours": round(outcome.lost_core_hours, 3),
        "online_percent": round(outcome.online_percent, 2),
        "batch_percent": round(outcome.batch_percent, 2),
        "utilisation_percent": round(outcome.online_percent + outcome.batch_percent, 2),
    }


def show(trace: Trace, scenario: Scenario, comparison: Comparison, console: Console) -> None:
    chosen = comparison.outcomes[comparison.chosen]
    resources = "CPU" if trace.memory_percent is None else "CPU and memory"
    console.print(
        f"{_duration(chosen.simulated_s)} of {resources}, in {len(trace.times_s):,} readings.\n"
        f"Online CPU use: mean {chosen.online_percent:.1f}%, "
        f"highest {max(trace.cpu_percent):.1f}%.\n"
        f"The node has {scenario.cores} cores. Each batch job takes {scenario.job_percent:g}% of "
        f"it for {_duration(scenario.job_s)}.\n"
    )
    console.print(_table(comparison))
    console.print(f"* The policy that the agent would run.\n{_verdict(comparison)}\n")
    for line in _chart(trace, comparison, console):
        console.print(line, no_wrap=True, overflow="crop")


def _duration(seconds: float) -> str:
    units = (("days", DAY_S, 2), ("h", 3600, 1), ("min", 60, 1))
    unit, size_s = next(((u, s) for u, s, least in units if seconds >= s * least), ("s", 1))
    return f"{round(seconds / size_s, 1):g} {unit}"


def _table(comparison: Comparison) -> Table:
    table = Table("Policy", box=None, pad_edge=False)
    for title in (
        "Completed\ncore-hours",
        "Completed\njobs",
        "Evictions",
        "Lost\ncore-hours",
        "CPU\nutilisation",
    ):
        table.add_column(title, justify="right")
    for name, outcome in comparison.outcomes.items():
        is_chosen = name == comparison.chosen
        table.add_row(
            name + " *" * is_chosen,
            f"{outcome.completed_core_hours:,.1f}",
            f"{outcome.completed_jobs:,}",
            f"{outcome.evictions:,}",
            f"{outcome.lost_core_hours:,.1f}",
            f"{outcome.online_percent + outcome.batch_percent:.1f}%",
            style="bold" if is_chosen else "",
        )
    return table


def _verdict(comparison: Comparison) -> str:
    extend, peak = comparison.outcomes[Policy.EXTEND], comparison.outcomes[Policy.PEAK]
    if not extend.completed_jobs:
        return "No job completes under extend: the node is too busy, or the trace too short."
    return (
        f"peak completes {peak.completed_core_hours / extend.completed_core_hours:.2f}x the work "
        f"of extend, with {peak.evictions:,} evictions against {extend.evictions:,}."
    )


def _chart(trace: Trace, comparison: Comparison, console: Console) -> Iterator[Text]:
    width = max(10, min(console.width, _WIDEST) - _LABEL_WIDTH - 1)
    blocks = _ASCII_BLOCKS if console.options.ascii_only else _BLOCKS
    axis = Axis(trace, width)
    yield Text("CPU use, each band from 0 to 100% of the node", "bold")
    peaks = [column.highest_online_percent for column in axis.columns([])]
    yield from _band("online, highest", peaks, blocks, "yellow")
    for name, outcome in comparison.outcomes.items():
        columns = axis.columns(outcome.timeline)
        yield from _band(f"{name} batch", [each.batch_percent for each in columns], blocks, "cyan")
        if outcome.evictions:
            marks = "".join("x" if column.evictions else " " for column in columns)
            yield _line("evictions", marks, "red")
    start, end = moment(axis.start_s), f"{moment(axis.end_s)} UTC"
    yield Text(" " * (_LABEL_WIDTH + 1) + f"{start} " + end.rjust(width - len(start) - 1), "dim")


def _band(label: str, percentages: list[float], blocks: str, colour: str) -> Iterator[Text]:
    heights = [round(percent / 100 * _BAND_ROWS * 8) for percent in percentages]
    for row in reversed(range(_BAND_ROWS)):
        bars = "".join(blocks[max(0, min(8, height - row * 8))] for height in heights)
        yield _line("" if row else label, bars, colour)


def _line(label: str, marks: str, colour: str) -> Text:
    return Text.assemble(f"{label:>{_LABEL_WIDTH - 1}} ", ("|", "dim"), (marks.rstrip(), colour))
