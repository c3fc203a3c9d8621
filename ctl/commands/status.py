"""`pumice status`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from agent.cli import agent
from agent.daemon.flags import AGENT_FLAG_STYLE, DEFAULT_STATE_DIR
from ctl.commands.flags import json_flag, workstation_flags
from kube.flags import object_name

if TYPE_CHECKING:
    from agent.serve.status.model import Report

_PAUSE_S = 1.5


@click.command(context_settings=AGENT_FLAG_STYLE)
@click.option("--node", callback=object_name, help="Ask this node's agent, from a workstation.")
@click.option("--watch", "-w", is_flag=True, help="Refresh until Ctrl-C.")
@click.option("--all", "everything", is_flag=True, help="List every pod, warning and decision.")
@json_flag
@click.option("--healthz-address", help="The agent's; else discovered.")
@click.option("--healthz-port", type=click.IntRange(1, 65535), help="The agent's; else discovered.")
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    default=DEFAULT_STATE_DIR,
    help="The agent's, where it notes its address.",
)
@workstation_flags
def status(
    node: str | None,
    watch: bool,
    everything: bool,
    as_json: bool,
    healthz_address: str | None,
    healthz_port: int | None,
    state_dir: Path,
    kubeconfig: str | None,
    context: str | None,
    namespace: str,
) -> None:
    """Show what one node's agent sees and decides, and why.

    Give --node, or run it in the agent's pod. Exits with 1 if no agent answers.
    """
    from ctl.remote.cluster import connect
    from ctl.screen import Screen  # The daemon does not load rich.
    from ctl.status import client, output

    def fetch_here() -> "Report":
        # Each time, since an agent may come back on another port.
        address, port = _discover(state_dir, healthz_port)
        return client.fetch(address if healthz_address is None else healthz_address, port)

    fetch = (
        client.Asker(connect(kubeconfig, context), namespace, node).fetch if node else fetch_here
    )
    screen = Screen(output.render, None if everything else output.PODS_SHOWN, as_json)
    if watch:
        screen.watch(fetch, lambda _: _PAUSE_S)
    else:
        screen.show(fetch())


def _discover(state_dir: Path, port: int | None) -> tuple[str, int]:
    from agent.store import address
    from ctl import running_agent

    if (noted := address.noted(state_dir)) and port in (None, noted[1]):
        return noted
    # A dry run leaves no note, so its flags are all there is.
    running = running_agent.find()
    arguments = running.arguments if running else []
    flags = agent.make_context("agent", arguments, resilient_parsing=True).params
    return flags["healthz_address"] or "", port or flags["healthz_port"]
