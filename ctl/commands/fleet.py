"""`pumice fleet`."""

from functools import partial

import click

from ctl.commands.flags import json_flag, workstation_flags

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
    from ctl.fleet import view
    from ctl.fleet.survey import survey
    from ctl.remote.cluster import connect
    from ctl.screen import Screen  # The daemon does not load rich.

    fetch = partial(survey, connect(kubeconfig, context), namespace, selector, timeout)
    screen = Screen(view.render, None if everything else view.NODES_SHOWN, as_json)
    if watch:
        screen.watch(fetch, lambda took_s: max(_LEAST_PAUSE_S, _PAUSE_FACTOR * took_s))
    else:
        screen.show(fetch())
