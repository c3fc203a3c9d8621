"""Prints a command's answers: once, one after another, or in place."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import click
import msgspec
from rich.console import Console
from rich.live import Live
from rich.text import Text

from ctl.lines import Lines

Answer = TypeVar("Answer", bound=msgspec.Struct)

# `kubectl exec` gives no terminal unless asked, and then the narrowest usual one may show this.
_PIPED_WIDTH = 80


def console() -> Console:
    is_terminal = sys.stdout.isatty()
    is_known = is_terminal or "COLUMNS" in os.environ
    return Console(force_terminal=is_terminal, width=None if is_known else _PIPED_WIDTH)


@dataclass(frozen=True)
class Screen(Generic[Answer]):
    render: Callable[[Answer, int, int | None], Lines]  # Takes the width and `most`.
    most: int | None  # How long a list may be. None lists everything.
    as_json: bool

    def show(self, answer: Answer, json_indent: int = 2) -> None:
        if self.as_json:
            # `json` escapes all but ASCII, so that no control character reaches a terminal. But
            # it takes a second to indent a large fleet.
            text = json.dumps(msgspec.to_builtins(answer))
            click.echo(msgspec.json.format(text, indent=json_indent))
        else:
            window = console()
            window.print(self.render(answer, window.width, self.most), crop=False)

    def watch(self, fetch: Callable[[], Answer], pause_s: Callable[[float], float]) -> None:
        """Shows answers until Ctrl-C. `pause_s` is told how long the last one took."""
        window, answers = console(), _answers(fetch, pause_s)
        with contextlib.suppress(KeyboardInterrupt):
            if self.as_json or not window.is_terminal or window.is_dumb_terminal:
                self._one_after_another(answers)
                return
            with Live(console=window, screen=True, auto_refresh=False) as live:
                for each in answers:
                    shown = (
                        Text(each, "yellow") if isinstance(each, str) else self._fit(each, window)
                    )
                    live.update(shown, refresh=True)

    def _one_after_another(self, answers: Iterator[Answer | str]) -> None:
        previous: Answer | str = ""
        for answer in answers:
            if not isinstance(answer, str):
                self.show(answer, json_indent=0)
                if not self.as_json:
                    click.echo()
            elif answer != previous:
                click.echo(answer, err=True)
            previous = answer

    def _fit(self, answer: Answer, window: Console) -> Lines:
        """Renders the longest lists that fit the window."""
        for most in range(window.height, 0, -1) if self.most else [None]:
            lines = self.render(answer, window.width, most)
            if len(lines.rows) <= window.height:
                return lines
        del lines.rows[window.height - 1 :]
        lines.add_row("More than fits: enlarge the window, or leave out --watch", "dim")
        return lines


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
