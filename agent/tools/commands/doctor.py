"""`pumice doctor`."""

import json
from dataclasses import asdict
from typing import Any

import click
from click.core import ParameterSource

from agent.tools.commands.agent import agent
from agent.tools.commands.flags import AGENT_FLAG_STYLE, agent_flags, json_flag, settings_from
from kube import logs
from kube.flags import switch


@click.command(context_settings=AGENT_FLAG_STYLE)
@agent_flags(daemon=False)
@switch("--dry-run", hidden=True)
@json_flag
@click.pass_context
def doctor(context: click.Context, /, as_json: bool, **flags: Any) -> None:
    """Say which features will work on this node, why not, and the fix.

    It takes the agent's flags, and in the agent's container it starts from those that the agent
    runs with. Nothing is changed. Exits with 1 if a feature that is on cannot work.
    """
    from rich.console import Console

    from agent.tools import running_agent
    from agent.tools.doctor.diagnosis import diagnose
    from agent.tools.doctor.gather import gather
    from agent.tools.doctor.render import render

    logs.configure(flags["verbosity"], as_json=flags["logging_format"] == "json")
    flags_from = "doctor's own; no agent runs in this container"
    if running := running_agent.find():
        given = {name: value for name, value in _given(context).items() if name in flags}
        flags |= _given(agent.make_context("agent", running.arguments)) | given
        flags_from = f"the running agent's (process {running.pid})"
        flags_from += ", under those given here" if given else ""
    diagnosis = diagnose(gather(settings_from(flags)))
    if as_json:
        extra = {"agent_pid": running.pid if running else None, "ok": diagnosis.ok}
        click.echo(json.dumps(asdict(diagnosis) | extra, indent=2))
    else:
        render(diagnosis, flags_from, Console())
    if not diagnosis.ok:
        raise SystemExit(1)


def _given(context: click.Context) -> dict[str, Any]:
    """The flags that were written on the command line."""
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
