"""`pumice cleanup`."""

import json
from dataclasses import asdict
from typing import Any

import click

from agent.daemon.flags import AGENT_FLAG_STYLE, agent_flags, settings_from
from ctl.commands.flags import json_flag
from kube import logs


@click.command(context_settings=AGENT_FLAG_STYLE)
@agent_flags(daemon=False)
@json_flag
def cleanup(as_json: bool, **flags: Any) -> None:
    """Undo everything on this node. Stop its agent first.

    Nothing is evicted. Exits with 1 if something is left, such as batch resources that running
    pods use.
    """
    from ctl.cleanup import clean_up

    logs.configure(flags["verbosity"], as_json=flags["logging_format"] == "json")
    outcome = clean_up(settings_from(flags))
    if as_json:
        click.echo(json.dumps({**asdict(outcome), "clean": outcome.clean}, indent=2))
    else:
        click.echo(f"Node {outcome.node} is {'clean' if outcome.clean else 'not clean yet'}.")
        for problem in outcome.problems:
            click.echo(f"  {problem}")
        if outcome.blocking_pods:
            resources = " and ".join(outcome.remaining_resources)
            click.echo(f"  These pods use {resources}. Run this again when they have gone:")
            for pod in outcome.blocking_pods:
                click.echo(f"    {pod}")
    if not outcome.clean:
        raise SystemExit(1)
