"""One node's use over time, drawn with the characters of a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from ctl.simulate.compare import Comparison
from ctl.simulate.model import Trace
from ctl.simulate.plot import Axis
from ctl.simulate.readings import moment

_BLOCKS, _ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ...:::##"
_BAND_ROWS, _LABEL_WIDTH, _WIDEST = 3, 17, 160


def lines(trace: Trace, comparison: Comparison, console: Console) -> Iterator[Text]:
    width = max(10, min(console.width, _WIDEST) - _LABEL_WIDTH - 1)
    blocks = _ASCII_BLOCKS if console.options.ascii_only else _BLOCKS
    axis = Axis(trace, width)
    yield Text("CPU use, each band from 0 to 100% of the node", "bold")
    peaks = [axis.highest.get(column, 0) for column in range(width)]
    yield from _band("online, highest", peaks, blocks, "yellow")
    for name, outcome in comparison.outcomes.items():
        columns = axis.columns(outcome.timeline)
        yield from _band(f"{name} batch", [each.batch_percent for each in columns], blocks, "cyan")
        if outcome.evictions:
            marks = "".join("x" if column.evictions else " " for column in columns)
            yield _line("evictions", marks, "red")
    if trace.memory_percent is not None:
        yield Text("Memory use, likewise", "bold")
        columns = axis.columns(comparison.outcomes[comparison.chosen].timeline)
        yield from _band("online", [c.online_memory_percent for c in columns], blocks, "yellow")
        batch = [column.batch_memory_percent for column in columns]
        yield from _band(f"{comparison.chosen} batch", batch, blocks, "cyan")
    start, end = moment(axis.start_s), f"{moment(axis.end_s)} UTC"
    yield Text(" " * (_LABEL_WIDTH + 1) + f"{start} " + end.rjust(width - len(start) - 1), "dim")


def _band(label: str, percentages: list[float], blocks: str, colour: str) -> Iterator[Text]:
    heights = [round(percent / 100 * _BAND_ROWS * 8) for percent in percentages]
    for row in reversed(range(_BAND_ROWS)):
        bars = "".join(blocks[max(0, min(8, height - row * 8))] for height in heights)
        yield _line("" if row else label, bars, colour)


def _line(label: str, marks: str, colour: str) -> Text:
    return Text.assemble(f"{label:>{_LABEL_WIDTH - 1}} ", ("|", "dim"), (marks.rstrip(), colour))
