"""A comparison as an image. Only this module needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ctl.simulate.compare import Comparison
from ctl.simulate.model import Node, Point, Trace
from ctl.simulate.plot import Axis
from kube.durations import DAY_S

_COLUMNS = 1000
_ONLINE, _BATCH = "#e69f00", "#56b4e9"


def draw(nodes: Sequence[Node], comparison: Comparison, path: Path) -> None:
    figure = _over_time(nodes[0].trace, comparison) if len(nodes) == 1 else _by_node(comparison)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)


def _over_time(trace: Trace, comparison: Comparison) -> Figure:
    count, axis = len(comparison.outcomes), Axis(trace, _COLUMNS)
    has_memory = trace.memory_percent is not None
    figure = Figure(figsize=(12 if has_memory else 10, 0.8 + 2.1 * count), layout="constrained")
    grid = figure.subplots(count, 1 + has_memory, sharex=True, squeeze=False)
    for row, (name, outcome) in zip(grid, comparison.outcomes.items(), strict=True):
        points = axis.columns(outcome.timeline)
        _stack(row[0], "CPU", points, [(p.online_percent, p.batch_percent) for p in points])
        if has_memory:
            memory = [(p.online_memory_percent, p.batch_memory_percent) for p in points]
            _stack(row[1], "Memory", points, memory)
        work = f"{outcome.completed_core_hours:,.0f} core-hours completed"
        row[0].set_title(f"{name}: {work}, {outcome.evictions:,} jobs evicted", loc="left")
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    for axes in grid[-1]:
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        axes.set_xlabel("Time (UTC)")
    return figure


def _stack(axes: Axes, what: str, points: list[Point], use: list[tuple[float, float]]) -> None:
    days = [point.time_s / DAY_S for point in points]  # matplotlib counts days from 1970.
    online, total = [each[0] for each in use], [min(100, sum(each)) for each in use]
    evicted = [day for day, point in zip(days, points, strict=True) if point.evictions]
    axes.fill_between(days, online, step="post", color=_ONLINE, linewidth=0, label="Online")
    axes.fill_between(days, online, total, step="post", color=_BATCH, linewidth=0, label="Batch")
    axes.plot(evicted, [103] * len(evicted), "v", color="#b00020", markersize=4, label="Evictions")
    axes.set(ylim=(0, 108), ylabel=f"{what}, % of the node", xmargin=0)
    axes.grid(alpha=0.3)


def _by_node(comparison: Comparison) -> Figure:
    figure = Figure(figsize=(10, 0.8 + 2.6 * len(comparison.outcomes)), layout="constrained")
    panels = figure.subplots(len(comparison.outcomes), sharex=True, squeeze=False)[:, 0]
    for axes, (name, whole) in zip(panels, comparison.outcomes.items(), strict=True):
        use = sorted((o[name].online_percent, o[name].batch_percent) for o in comparison.by_node)
        places, online = range(1, len(use) + 1), [each[0] for each in use]
        axes.bar(places, online, color=_ONLINE, label="Online")
        axes.bar(places, [each[1] for each in use], bottom=online, color=_BATCH, label="Batch")
        axes.set_title(f"{name}: {whole.nodes_worth:,.1f} nodes' worth of work", loc="left")
        axes.set(ylim=(0, 100), ylabel="Mean CPU, % of the node")
    panels[-1].set_xlabel("Nodes, by their online use")
    return figure
