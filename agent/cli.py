"""`pumice agent`."""

import gc
from typing import Any

import click

from agent.daemon.flags import AGENT_FLAG_STYLE, agent_flags, settings_from
from kube import logs
from kube.flags import switch


@click.command(context_settings=AGENT_FLAG_STYLE)
@agent_flags(daemon=True)
@switch("--dry-run", help="Log every decision and change nothing.")
def agent(**flags: Any) -> None:
    """Run the node daemon."""
    gc.disable()  # Imports make no garbage, and looking for it would delay the first limits.
    from agent.daemon.process import Daemon  # Other commands need not load the API client.

    gc.freeze()  # Nor need later collections walk what they made.
    gc.enable()
    logs.configure(flags["verbosity"], as_json=flags["logging_format"] == "json")
    Daemon(settings_from(flags)).run()
