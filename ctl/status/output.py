"""Prints reports, and shortens one to fit the window."""

from collections.abc import Callable
from functools import partial

from rich.console import Console, Group, RenderableType
from rich.segment import SegmentLines
from rich.text import Text

from agent.serve.status.model import Report
from ctl import screen
from ctl.status import view

_PAUSE_S = 1.5
_PODS_STEP = 3


def show(report: Report, as_json: bool, everything: bool) -> None:
    if as_json:
        screen.show_json(report)
    else:
        screen.show(partial(_render, everything, report))


def watch(fetch: Callable[[], Report], as_json: bool, everything: bool) -> None:
    render = None if as_json else partial(_render, everything)
    screen.watch(fetch, render, partial(_fit, everything), lambda _: _PAUSE_S)


def _render(everything: bool, report: Report, width: int) -> RenderableType:
    return view.render(report, width, None if everything else view.PODS_SHOWN)


def _fit(everything: bool, report: Report, console: Console) -> RenderableType:
    if everything:
        return view.render(report, console.width, None)
    for wraps in (True, False):
        for most in range(view.PODS_SHOWN, 0, -_PODS_STEP):
            shown = view.render(report, console.width, most, wraps)
            if len(console.render_lines(shown)) <= console.height:
                return shown
    hint = Text("More than fits: enlarge the window, or leave out --watch", "dim")
    rows = console.render_lines(shown, new_lines=True)[: console.height - 1]
    return Group(SegmentLines(rows), hint)
