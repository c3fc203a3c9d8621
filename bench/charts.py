"""Drawing results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

# Told apart by colour-blind readers too. The first, a wide band, is for the reference.
_STYLES = (
    ("#bbbbbb", "-", 5.0),
    ("#d55e00", "-", 1.8),
    ("#0072b2", "-", 1.8),
    ("#009e73", "--", 1.8),
    ("#cc79a7", ":", 2.2),
)

Points = Sequence[tuple[float, float]]


def scatter(
    panels: Mapping[str, Mapping[str, Points]], x_label: str, y_label: str, path: Path
) -> None:
    """Percentages against each other, in a row of titled panels with the same named series."""
    figure = Figure(figsize=(4 * len(panels), 4), layout="constrained")
    row = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, series) in zip(row, panels.items(), strict=True):
        for (name, points), style, marker in zip(series.items(), _STYLES, "s^oD", strict=False):
            xs, ys = [x for x, _ in points], [y for _, y in points]
            axes.scatter(xs, ys, color=style[0], marker=marker, alpha=0.85, label=name)
        axes.set(title=title, xlabel=x_label, xlim=(25, 102))
        axes.grid(alpha=0.3)
    row[0].set_ylabel(y_label)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=120)


def timelines(rows: Sequence[Mapping[str, Mapping[str, Points]]], label: str, path: Path) -> None:
    """Values over time, in a grid of titled panels. Each panel has the same named series."""
    figure = Figure(figsize=(11, 3 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), sharex=True, sharey=True, squeeze=False)
    for row, panels in zip(grid, rows, strict=True):
        for axes, (title, series) in zip(row, panels.items(), strict=True):
            for (name, points), (colour, dashes, width) in zip(
                series.items(), _STYLES, strict=False
            ):
                times_s, values = [x for x, _ in points], [y for _, y in points]
                axes.plot(times_s, values, dashes, color=colour, linewidth=width * 0.8, label=name)
            axes.set_title(title)
            axes.grid(alpha=0.3)
        row[0].set_ylabel(label)
    for axes in grid[-1]:
        axes.set_xlabel("Seconds")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=120)
