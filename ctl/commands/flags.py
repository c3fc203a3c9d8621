"""The flags that several commands share."""

import click

from agent.daemon.flags import DEFAULT_NAMESPACE
from kube.flags import Command, namespace_name, with_flags

json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
context_flag = click.option("--context", metavar="NAME", help="Of the kubeconfig.")
namespace_flag = click.option(
    "--namespace",
    "-n",
    envvar="PUMICE_NAMESPACE",
    default=DEFAULT_NAMESPACE,
    callback=lambda *given: namespace_name(*given) or DEFAULT_NAMESPACE,
    show_default=True,
    help="The one that Pumice is installed in.",
)


def workstation_flags(command: Command) -> Command:
    where = "Else $KUBECONFIG, else ~/.kube/config."
    kubeconfig = click.option("--kubeconfig", metavar="FILE", help=where)
    return with_flags(command, [kubeconfig, context_flag, namespace_flag])
