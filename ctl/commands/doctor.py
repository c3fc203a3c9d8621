"""`pumice doctor`."""

import json
import os
import signal
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

import click
from click.core import ParameterSource

from agent.cli import agent
from agent.daemon.flags import AGENT_FLAG_STYLE, agent_flags, settings_from
from agent.model.names import FLAGS_FROM_VARIABLE
from ctl.commands.flags import context_flag, json_flag, namespace_flag
from kube import logs
from kube.flags import object_name, switch
from kube.text import printable, quoted

_OF_THE_VISIT = ("node", "image", "pull_secrets", "api_server", "timeout", "context", "namespace")


def _address(_context: object, _parameter: object, text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    try:
        parts = urlsplit(text if "//" in text else f"//{text}")
        if parts.hostname:
            return parts.hostname, parts.port or 443
    except ValueError:
        pass
    raise click.BadParameter(f"{quoted(text)} is not HOST:PORT")


@click.command(context_settings=AGENT_FLAG_STYLE)
@click.option("--node", callback=object_name, help="Check this node, from a workstation.")
@click.option("--image", help="For the pod on that node. Needed before Pumice is installed.")
@click.option("--image-pull-secret", "pull_secrets", multiple=True, metavar="NAME")
@click.option(
    "--api-server",
    callback=_address,
    metavar="HOST:PORT",
    help="For that pod, where nodes cannot reach the kubernetes Service.",
)
@click.option(
    "--timeout", type=click.IntRange(min=1), default=180, help="For that pod, in seconds."
)
@context_flag
@namespace_flag
@agent_flags(daemon=False)
@switch("--dry-run", hidden=True)
@json_flag
@click.pass_context
def doctor(command: click.Context, /, **flags: Any) -> None:
    """Say which features will work on a node, why not, and the fix.

    With --node it runs in a pod there, which it removes again. Otherwise it checks the machine that
    it runs on. It takes the agent's flags, and starts from those that the agent has. Exits with 1
    if a feature that is on cannot work.
    """
    logs.configure(flags["verbosity"], as_json=flags["logging_format"] == "json")
    if flags["node"]:
        raise SystemExit(_visit(command, flags))
    if stray := [p.opts[0] for p in command.command.params if _is_of_the_visit(command, p)]:
        raise click.UsageError(f"{stray[0]} needs --node")
    raise SystemExit(_check_here(command, flags))


def _check_here(command: click.Context, flags: dict[str, Any]) -> int:
    from ctl import running_agent, screen
    from ctl.doctor.diagnosis import diagnose
    from ctl.doctor.gather import gather
    from ctl.doctor.render import render

    flags_from = os.environ.get(
        FLAGS_FROM_VARIABLE, "doctor's own; no agent runs in this container"
    )
    if running := running_agent.find():
        given = {name: value for name, value in _given(command).items() if name != "as_json"}
        flags |= _given(agent.make_context("agent", running.arguments)) | given
        flags_from = f"the running agent's (process {running.pid})"
        flags_from += ", under those given here" if given else ""
    if not flags["kube_node_name"]:
        raise click.ClickException(
            "name a node with --node, or on the node itself with --kube-node-name or KUBE_NODE_NAME"
        )
    diagnosis = diagnose(gather(settings_from(flags)))
    if flags["as_json"]:
        extra = {"agent_pid": running.pid if running else None, "ok": diagnosis.ok}
        click.echo(json.dumps(asdict(diagnosis) | extra, indent=2))
    else:
        render(diagnosis, flags_from, screen.console())
    return 0 if diagnosis.ok else 1


def _visit(command: click.Context, flags: dict[str, Any]) -> int:
    from ctl import screen
    from ctl.doctor import one_off
    from ctl.remote.cluster import connect

    def say(line: str) -> None:
        click.echo(printable(line), err=True)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the pod is removed.
    visit = one_off.Visit(
        flags["node"],
        flags["namespace"],
        tuple(_passed_on(command)),
        flags["image"],
        flags["pull_secrets"],
        flags["api_server"],
        flags["timeout"],
        screen.console().width,
    )
    exit_code, output = one_off.run(connect(flags["kubeconfig"], flags["context"]), visit, say)
    for line in output.splitlines():  # A pod's log has both streams in one.
        is_aside = flags["as_json"] and not (line in ("{", "}") or line.startswith("  "))
        click.echo(printable(line.rstrip()), err=is_aside)
    return exit_code


def _passed_on(command: click.Context) -> Iterator[str]:
    given = _given(command)
    for flag in command.command.params:
        if flag.name == "as_json" and given.get(flag.name):
            yield "--json"
        elif flag.name in given and flag.name not in (*_OF_THE_VISIT, "kubeconfig"):
            values = given[flag.name] if flag.multiple else [given[flag.name]]
            yield from (f"{max(flag.opts, key=len)}={value}" for value in values)


def _is_of_the_visit(command: click.Context, flag: click.Parameter) -> bool:
    return flag.name in _OF_THE_VISIT and flag.name in _given(command)


def _given(context: click.Context) -> dict[str, Any]:
    """The flags that were written on the command line."""
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
