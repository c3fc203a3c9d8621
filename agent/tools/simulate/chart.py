"""A comparison as an image. Only this module needs matplotlib."""

from pathlib import Path

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from agent.tools.simulate.compare import Comparison
from agent.tools.simulate.model import Trace
from agent.tools.simulate.plot import Axis
from agent.tools.simulate.readings import DAY_S

_COLUMNS = 1000


def draw(trace: Trace, comparison: Comparison, path: Path) -> None:
    count, axis = len(comparison.outcomes), Axis(trace, _COLUMNS)
    figure = Figure(figsize=(10, 0.8 + 2.1 * count), layout="constrained")
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    for axes, (name, outcome) in zip(panels, comparison.outcomes.items(), strict=True):
        points = axis.columns(outcome.timeline)
        days = [point.time_s / DAY_S for point in points]  # matplotlib counts days from 1970.
        online = [point.online_percent for point in points]
        total = [min(100, point.online_percent + point.batch_percent) for point in points]
        evicted = [day for day, point in zip(days, points, strict=True) if point.evictions]
        axes.fill_between(days, online, step="post", color="#e69f00", linewidth=0, label="Online")
        axes.fill_between(
            days, online, total, step="post", color="#56b4e9", linewidth=0, label="Batch"
        )
        axes.plot(
            evicted, [103] * len(evicted), "v", color="#b00020", markersize=4, label="Evictions"
        )
        work = f"{outcome.completed_core_hours:,.0f} core-hours completed"
        axes.set_title(f"{name}: {work}, {outcome.evictions:,} jobs evicted", loc="left")
        axes.set(ylim=(0, 108), ylabel="CPU, % of the node", xmargin=0)
        axes.grid(alpha=0.3)
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    panels[-1].xaxis.set_major_locator(locator)
    panels[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    panels[-1].set_xlabel("Time (UTC)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.savefig(path, dpi=110)
