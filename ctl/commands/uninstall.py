"""`pumice uninstall`, the chart's pre-delete hook."""

from functools import partial
from typing import Any

import click

from agent.daemon.flags import DEFAULT_NAMESPACE, kubeconfig_flag
from agent.daemon.settings import connect
from agent.model.names import AGENT_SELECTOR
from kube.flags import namespace_name, with_flags
from kube.resource_names import batch_names_from, resource_name_flags


@click.command(context_settings={"show_default": True})
@click.option("--namespace", default=DEFAULT_NAMESPACE, callback=namespace_name)
@click.option("--selector", default=AGENT_SELECTOR, help="Of the agents' pods.")
@click.option("--timeout", type=click.IntRange(min=0), default=240, help="In seconds.")
@kubeconfig_flag
@partial(with_flags, flags=resource_name_flags())
def uninstall(
    namespace: str, selector: str, timeout: int, kubeconfig: str | None, **flags: Any
) -> None:
    """Have every agent clean its node, and wait for them. Then the DaemonSet can be deleted.

    Exits with 1 if a node is not clean. Its agent then finishes by itself when it can; to resume
    colocation instead, delete the agents' pods. Once all are clean, the webhook is switched off,
    and converted pods that still wait for a node are replaced by ordinary ones.
    """
    from ctl.stranded import replace_stranded
    from ctl.uninstall import uninstall as ask_and_wait
    from kube.client import ApiError
    from kube.conversion.model import Surroundings

    if not namespace:
        raise click.BadParameter("it is empty", param_hint="--namespace")
    if not selector.strip():
        raise click.BadParameter("it would select every pod", param_hint="--selector")
    try:
        around, api = Surroundings(batch_names_from(flags)), connect(kubeconfig)
        if not (unclean := ask_and_wait(api, namespace, selector, timeout, click.echo)):
            replace_stranded(api, around, click.echo)
    except (ApiError, ValueError) as error:
        raise click.ClickException(str(error)) from error
    for node in unclean:
        if node.blocking_pods:
            why = f"these pods use its batch resources: {', '.join(node.blocking_pods)}"
        elif node.has_agent:
            why = "its agent has not finished; see its log"
        else:
            why = "no agent runs there; run `pumice cleanup` on it"
        click.echo(f"Node {node.name} is not clean: {why}")
    if unclean:
        raise SystemExit(1)
    click.echo("Every node is clean.")
