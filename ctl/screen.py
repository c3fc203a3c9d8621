"""Prints a command's answers: once, one after another, or in place."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import click
import msgspec
from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

Answer = TypeVar("Answer", bound=msgspec.Struct)

# `kubectl exec` gives no terminal unless asked, and then the narrowest usual one may show this.
_PIPED_WIDTH = 80


def console() -> Console:
    is_terminal = sys.stdout.isatty()
    is_known = is_terminal or "COLUMNS" in os.environ
    return Console(force_terminal=is_terminal, width=None if is_known else _PIPED_WIDTH)


def show_json(answer: msgspec.Struct, indent: int = 2) -> None:
    # `json` escapes all but ASCII, so that no control character reaches a terminal. But it
    # takes a second to indent a large fleet.
    click.echo(msgspec.json.format(json.dumps(msgspec.to_builtins(answer)), indent=indent))


def show(render: Callable[[int], RenderableType]) -> None:
    """`render` is given the width."""
    screen = console()
    with screen.capture() as captured:
        screen.print(render(screen.width), crop=False)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def watch(
    fetch: Callable[[], Answer],
    render: Callable[[Answer, int], RenderableType] | None,
    fit: Callable[[Answer, Console], RenderableType],
    pause_s: Callable[[float], float],
) -> None:
    """Without `render` it prints JSON. `pause_s` is told how long the last answer took."""
    screen, answers = console(), _answers(fetch, pause_s)
    if screen.is_terminal and not screen.is_dumb_terminal and render:
        with Live(console=screen, screen=True, auto_refresh=False) as live:
            for answer in answers:
                shown = Text(answer, "yellow") if isinstance(answer, str) else fit(answer, screen)
                live.update(shown, refresh=True)
        return
    previous: Answer | str = ""
    for answer in answers:
        if isinstance(answer, str):
            if answer != previous:
                click.echo(answer, err=True)
        elif render:
            show(partial(render, answer))
            click.echo()
        else:
            show_json(answer, indent=0)
        previous = answer


def _answers(
    fetch: Callable[[], Answer], pause_s: Callable[[float], float]
) -> Iterator[Answer | str]:
    while True:
        started_at = time.monotonic()
        try:
            yield fetch()
        except click.ClickException as error:
            yield f"Waiting: {error.message}"
        time.sleep(pause_s(time.monotonic() - started_at))
