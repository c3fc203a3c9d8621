"""Prints reports: once, one after another, or in place."""

import json
import sys
import time
from collections.abc import Callable, Iterator

import click
import msgspec
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import SegmentLines
from rich.text import Text

from agent.serve.status.model import Report
from agent.tools.status import view
from agent.tools.status.client import NoReportError

_PAUSE_S = 1.5
_PIPED_WIDTH = 120
_PODS_STEP = 3


def show(report: Report, as_json: bool, everything: bool, indent: int | None = 2) -> None:
    if as_json:
        # `json` escapes all but ASCII, so that no control character reaches a terminal.
        click.echo(json.dumps(msgspec.to_builtins(report), indent=indent))
        return
    console = _console()
    with console.capture() as captured:
        console.print(view.render(report, console.width, None if everything else view.PODS_SHOWN))
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def watch(fetch: Callable[[], Report], as_json: bool, everything: bool) -> None:
    console = _console()
    if console.is_terminal and not console.is_dumb_terminal and not as_json:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            for answer in _answers(fetch):
                live.update(_screen(console, answer, everything), refresh=True)
        return
    previous: Report | str = ""
    for answer in _answers(fetch):
        if isinstance(answer, Report):
            show(answer, as_json, everything, indent=None)
            if not as_json:
                click.echo()
        elif answer != previous:
            click.echo(answer, err=True)
        previous = answer


def _console() -> Console:
    is_terminal = sys.stdout.isatty()
    return Console(force_terminal=is_terminal, width=None if is_terminal else _PIPED_WIDTH)


def _answers(fetch: Callable[[], Report]) -> Iterator[Report | str]:
    while True:
        try:
            yield fetch()
        except NoReportError as error:
            yield f"Waiting: {error.message}"
        time.sleep(_PAUSE_S)


def _screen(console: Console, answer: Report | str, everything: bool) -> RenderableType:
    if isinstance(answer, str):
        return Text(answer, "yellow")
    if everything:
        return view.render(answer, console.width, None)
    for wraps in (True, False):
        for most in range(view.PODS_SHOWN, 0, -_PODS_STEP):
            screen = view.render(answer, console.width, most, wraps)
            if len(console.render_lines(screen)) <= console.height:
                return screen
    hint = Text("More than fits: enlarge the window, or leave out --watch", "dim")
    rows = console.render_lines(screen, new_lines=True)[: console.height - 1]
    return Group(SegmentLines(rows), hint)
