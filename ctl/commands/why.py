"""`pumice why`."""

from typing import NamedTuple

import click

from ctl.commands.flags import json_flag, workstation_flags
from kube.flags import namespace_name, object_name
from kube.text import quoted

_KINDS = ("pod", "job", "cronjob", "deployment", "statefulset", "daemonset")


class _Subject(NamedTuple):
    kind: str | None
    namespace: str
    name: str


def _subject(context: click.Context, parameter: click.Parameter, text: str) -> _Subject:
    """A pod in a namespace called node is pod/node/NAME."""
    parts = text.split("/")
    kind = parts[0].lower().removesuffix("s")
    has_kind = len(parts) == 3 and kind in _KINDS
    if not all(parts) or len(parts) != 2 + has_kind:
        raise click.BadParameter(f"{quoted(text)} is neither NAMESPACE/NAME nor node/NAME")
    first, name = namespace_name(context, parameter, parts[-2]), parts[-1]
    object_name(context, parameter, name)
    if has_kind:
        return _Subject(kind, first, name)
    return _Subject("node", "", name) if kind == "node" else _Subject(None, first, name)


@click.command()
@click.argument("subject", metavar="[KIND/]NAMESPACE/NAME|node/NAME", callback=_subject)
@click.option("--node", callback=object_name, help="Ask only this node's agent about the pod.")
@click.option("--all", "everything", is_flag=True, help="List every decision that is kept.")
@json_flag
@workstation_flags
def why(
    subject: _Subject,
    node: str | None,
    everything: bool,
    as_json: bool,
    kubeconfig: str | None,
    context: str | None,
    namespace: str,
) -> None:
    """Say why a pod was evicted, not converted, Pending, throttled or clamped, or a node tainted.

    NAME may also be that of a Job, CronJob, Deployment, StatefulSet or DaemonSet. For a service it
    shows the batch pods that were displaced. It answers for what has gone, too.

    Exits with 1 if nothing is known of the subject.
    """
    from ctl.remote.agents import Agents
    from ctl.remote.cluster import connect
    from ctl.screen import Screen  # The daemon does not load rich.
    from ctl.why import ask, view

    api = connect(kubeconfig, context)
    agents = Agents(api, namespace, subject.name if subject.kind == "node" else "")
    if subject.kind == "node":
        answer = ask.about_node(api, agents, subject.name)
    else:
        answer = ask.about_name(api, agents, *subject, node)
    Screen(view.render, None if everything else view.DECISIONS_SHOWN, as_json).show(answer)
    if not (answer.exists or answer.decisions):
        raise SystemExit(1)
