"""`pumice fleet`."""

import contextlib
from functools import partial
from typing import TYPE_CHECKING

import click

from ctl.commands.flags import json_flag, workstation_flags

if TYPE_CHECKING:
    from rich.console import Console

    from ctl.fleet.model import Fleet
    from ctl.lines import Lines

_LEAST_PAUSE_S = 3
_PAUSE_FACTOR = 5  # A large fleet keeps the API server busy for at most a sixth of the time.


@click.command()
@click.option("--selector", "-l", default="", help="Of nodes, as in kubectl.")
@click.option("--watch", "-w", is_flag=True, help="Refresh until Ctrl-C.")
@click.option("--all", "everything", is_flag=True, help="List every node and Pending batch pod.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, max=3600),
    default=8,
    show_default=True,
    help="The seconds for which to wait for the agents.",
)
@json_flag
@workstation_flags
def fleet(
    selector: str,
    watch: bool,
    everything: bool,
    timeout: float,
    as_json: bool,
    kubeconfig: str | None,
    context: str | None,
    namespace: str,
) -> None:
    """Show every node's use, offer and trouble, with those that need attention first.

    It asks each agent through the API server, and changes nothing.
    """
    from ctl import screen  # The daemon does not load rich.
    from ctl.fleet import view
    from ctl.fleet.survey import survey
    from ctl.remote.cluster import connect

    fetch = partial(survey, connect(kubeconfig, context), namespace, selector, timeout)

    def render(answer: "Fleet", width: int) -> "Lines":
        return view.render(answer, width, None if everything else view.NODES_SHOWN)

    def fit(answer: "Fleet", console: "Console") -> "Lines":
        if everything:
            return render(answer, console.width)
        for most in range(console.height, 0, -1):
            if len(lines := view.render(answer, console.width, most)) < console.height:
                break
        return lines

    def pause_s(took_s: float) -> float:
        return max(_LEAST_PAUSE_S, _PAUSE_FACTOR * took_s)

    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            screen.watch(fetch, None if as_json else render, fit, pause_s)
    elif as_json:
        screen.show_json(fetch())
    else:
        screen.show(partial(render, fetch()))
