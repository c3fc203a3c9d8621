"""The `pumice-admission` command."""

import asyncio
import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from admission.app import App
from admission.settings import Settings
from kube import logs
from kube.client import Api, CredentialsError
from kube.conversion.flags import conversion_flags
from kube.durations import Seconds
from kube.flags import logging_flags, namespace_name, object_name
from kube.resource_names import batch_names_from

log = logging.getLogger(__name__)

_PORT, _FILE = click.IntRange(1, 65535), click.Path(dir_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.version_option(package_name="pumice", prog_name="pumice-admission")
@click.option("--port", type=_PORT, default=8443)
@click.option("--address", default="", help="Where to listen; empty is everywhere.")
@click.option(
    "--health-port", type=_PORT, help="Also serve the probes and /metrics here, without TLS."
)
@click.option(
    "--tls-cert-file", type=_FILE, required=True, help="It is read again whenever it changes."
)
@click.option("--tls-private-key-file", type=_FILE, required=True, help="Likewise.")
@click.option(
    "--tls-secret",
    default="",
    callback=object_name,
    help="Make and renew a certificate, share it in this Secret, and write it to those two files.",
)
@click.option(
    "--certificate-lifetime",
    type=Seconds("10s", "87600h"),
    default="2160h",
    help="Of one that it makes. It is renewed when a third is left.",
)
@click.option(
    "--secret-path",
    is_flag=True,
    help="Answer only at a random path, and write that to the webhook's configuration.",
)
@conversion_flags
@click.option(
    "--fallback-after",
    type=Seconds("10s", "720h"),
    default="2m",
    help="Under prefer, replace a converted pod that has waited this long by an ordinary one.",
)
@click.option(
    "--priority-class",
    default="",
    callback=object_name,
    help="Give this PriorityClass to converted pods that name none.",
)
@click.option(
    "--namespace",
    default="volcano-system",
    envvar="POD_NAMESPACE",
    show_envvar=True,
    callback=namespace_name,
    help="Its own, whose pods it leaves alone.",
)
@click.option(
    "--pod-name",
    default="",
    envvar="POD_NAME",
    show_envvar=True,
    callback=object_name,
    help="Its own, by which it finds its place among the replicas.",
)
@click.option("--kubeconfig", metavar="FILE", help="Else $KUBECONFIG, else the pod's account.")
@logging_flags
def main(**flags: Any) -> None:
    """Put new pods on batch resources, where the label pumice.io/batch or a rule says so."""
    logs.configure(flags["verbosity"], as_json=flags["logging_format"] == "json")
    try:
        settings = Settings(
            flags["tls_cert_file"],
            flags["tls_private_key_file"],
            **{
                key: flags[key]
                for key in ("address", "port", "health_port", "namespace", "pod_name")
            },
            batch_names=batch_names_from(flags),
            rules=flags["rules"],
            default_requests=flags["default_requests"],
            fallback_after_s=flags["fallback_after"],
            has_secret_path=flags["secret_path"],
            priority_class=flags["priority_class"],
            tls_secret=flags["tls_secret"],
            certificate_life_s=flags["certificate_lifetime"],
        )
        api = Api.connect(flags["kubeconfig"], f"pumice-admission/{version('pumice')}")
    except (ValueError, CredentialsError) as error:
        raise click.ClickException(str(error)) from error
    log.info("Pumice %s is starting, with %d rules", version("pumice"), len(settings.rules))

    async def run() -> None:
        await App(settings, api).run()

    asyncio.run(run())
