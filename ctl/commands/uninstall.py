"""`pumice uninstall`, the chart's pre-delete hook."""

import click

from agent.daemon.flags import DEFAULT_NAMESPACE, kubeconfig_flag
from agent.daemon.settings import connect
from agent.model.names import AGENT_SELECTOR
from kube.flags import namespace_name


@click.command(context_settings={"show_default": True})
@click.option("--namespace", default=DEFAULT_NAMESPACE, callback=namespace_name)
@click.option("--selector", default=AGENT_SELECTOR, help="Of the agents' pods.")
@click.option("--timeout", type=click.IntRange(min=0), default=240, help="In seconds.")
@kubeconfig_flag
def uninstall(namespace: str, selector: str, timeout: int, kubeconfig: str | None) -> None:
    """Have every agent clean its node, and wait for them. Then the DaemonSet can be deleted.

    Nothing is evicted. Exits with 1 if a node is not clean. Its agent then finishes by itself
    when it can; to resume colocation instead, delete the agents' pods.
    """
    from ctl.uninstall import uninstall as ask_and_wait
    from kube.client import ApiError

    if not namespace:
        raise click.BadParameter("it is empty", param_hint="--namespace")
    if not selector.strip():
        raise click.BadParameter("it would select every pod", param_hint="--selector")
    try:
        unclean = ask_and_wait(connect(kubeconfig), namespace, selector, timeout, click.echo)
    except ApiError as error:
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
