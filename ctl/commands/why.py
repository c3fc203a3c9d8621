"""`pumice why`."""

import click

from ctl.commands.flags import json_flag, workstation_flags
from kube.flags import namespace_name, object_name
from kube.text import quoted

_NODE = ("node", "nodes")


def _subject(context: click.Context, parameter: click.Parameter, text: str) -> list[str]:
    """Returns [namespace, pod] or [node]. A pod in a namespace called node is pod/node/NAME."""
    parts = text.split("/")
    is_pod = len(parts) == 3 and parts[0] in ("pod", "pods")
    if not all(parts) or len(parts) != 2 + is_pod:
        raise click.BadParameter(f"{quoted(text)} is neither NAMESPACE/POD nor node/NAME")
    first, name = namespace_name(context, parameter, parts[-2]), parts[-1]
    object_name(context, parameter, name)
    return [name] if first in _NODE and not is_pod else [first, name]


@click.command()
@click.argument("subject", metavar="NAMESPACE/POD|node/NAME", callback=_subject)
@click.option("--node", callback=object_name, help="Ask only this node's agent about the pod.")
@click.option("--all", "everything", is_flag=True, help="List every decision that is kept.")
@json_flag
@workstation_flags
def why(
    subject: list[str],
    node: str | None,
    everything: bool,
    as_json: bool,
    kubeconfig: str | None,
    context: str | None,
    namespace: str,
) -> None:
    """Say why a pod was evicted, not converted, Pending, throttled or clamped, or a node tainted.

    It also answers for a pod that has gone. Exits with 1 if nothing is known of the subject.
    """
    from ctl.remote.agents import Agents
    from ctl.remote.cluster import connect
    from ctl.screen import Screen  # The daemon does not load rich.
    from ctl.why import ask, view

    api = connect(kubeconfig, context)
    agents = Agents(api, namespace, subject[0] if len(subject) == 1 else "")
    if len(subject) == 1:
        answer = ask.about_node(api, agents, subject[0])
    else:
        answer = ask.about_pod(api, agents, subject[0], subject[1], node)
    Screen(view.render, None if everything else view.DECISIONS_SHOWN, as_json).show(answer)
    if not (answer.exists or answer.decisions):
        raise SystemExit(1)
