"""The `pumice-extender` command."""

import asyncio
import logging
from importlib.metadata import version
from typing import Any

import click

from extender import plugin_config
from extender.app import App
from extender.gpu.flags import gpu_flags
from extender.gpu.service import GpuService
from extender.load.demand import BATCH_NAMES
from extender.sources.choice import build_source
from extender.sources.flags import FILE_PATH, source_flags
from extender.telemetry.choice import build_metric_source
from extender.telemetry.flags import telemetry_flags
from extender.telemetry.service import TelemetryService
from kube import logs
from kube.client import Api, CredentialsError
from kube.durations import Seconds
from kube.flags import logging_flags, object_name, switch

log = logging.getLogger(__name__)

_PORT = click.IntRange(1, 65535)


def _percent(_: click.Context, __: click.Parameter, value: float) -> float:
    if not 0 <= value <= 1000:  # click.FloatRange lets NaN through.
        raise click.BadParameter(f"{value:g} is not a percentage from 0 to 1000")
    return value


@click.command(context_settings={"show_default": True})
@click.version_option(package_name="pumice", prog_name="pumice-extender")
@click.option("--port", type=_PORT, default=8080)
@click.option("--address", default="", help="Where to listen; empty is everywhere.")
@click.option(
    "--health-port", type=_PORT, help="Also serve the probes and /metrics here, without TLS."
)
@click.option("--watcher-port", type=_PORT, help="Also serve /watcher here, without TLS.")
@click.option(
    "--tolerance-cpu-rate", default=80.0, callback=_percent, help="Drop nodes above this percent."
)
@click.option("--tolerance-memory-rate", default=80.0, callback=_percent, help="Likewise.")
@click.option(
    "--strategy",
    metavar="NAME",
    help=f"{', '.join(plugin_config.STRATEGIES)}. Else the one in --config, else the first.",
)
@click.option(
    "--config", type=FILE_PATH, metavar="FILE", help="Trimaran's arguments, as a pluginConfig."
)
@source_flags
@click.option(
    "--max-metric-age",
    type=Seconds("1s", "24h"),
    help="An older reading counts as missing. Default: 5m, or three intervals if that is longer.",
)
@click.option(
    "--metrics-lag",
    type=Seconds("0s", "24h"),
    default="1m",
    help="How long a pod must run before a reading shows it. Until then its requests count.",
)
@click.option("--extend-resource-cpu-name", default=BATCH_NAMES[0], help="As the agents have it.")
@click.option("--extend-resource-memory-name", default=BATCH_NAMES[1], help="Likewise.")
@click.option("--cert", type=FILE_PATH, metavar="FILE", help="Serve TLS with this certificate.")
@click.option("--key", type=FILE_PATH, metavar="FILE", help="Its private key.")
@click.option(
    "--cacert", type=FILE_PATH, metavar="FILE", help="Require client certificates from this CA."
)
@click.option(
    "--port-tls",
    type=bool,
    default=True,
    help="False leaves --port plain, and TLS to the telemetry and GPU ports.",
)
@telemetry_flags
@gpu_flags
@switch("--leader-elect", help="Answer only while this replica holds the Lease.")
@click.option(
    "--leader-elect-namespace", envvar="POD_NAMESPACE", show_envvar=True, callback=object_name
)
@click.option(
    "--pod-name",
    envvar="POD_NAME",
    show_envvar=True,
    callback=object_name,
    help="The pod to label while it is the leader.",
)
@click.option(
    "--kubeconfig",
    metavar="FILE",
    help="Else $KUBECONFIG or $KUBE_CONFIG, else the pod's account.",
    envvar=("KUBECONFIG", "KUBE_CONFIG"),
)
@logging_flags
def main(**flags: Any) -> None:
    """Keep kube-scheduler from sending pods to hot nodes."""
    logs.configure(flags["verbosity"], as_json=flags["logging_format"] == "json")
    _check_combination(flags)
    try:
        config = plugin_config.load(flags["config"], flags["strategy"])
        api = Api.connect(flags["kubeconfig"], f"pumice-extender/{version('pumice')}")
    except (plugin_config.PluginConfigError, CredentialsError) as error:
        raise click.ClickException(str(error)) from error
    for warning in config.warnings:
        log.warning("%s", warning)
    source = build_source(flags, config, api)
    log.info(
        "Pumice %s scores by %s, with metrics from %s", version("pumice"), config.name, source.name
    )

    async def run() -> None:
        app = App(flags, api, config.strategy, source)
        if flags["telemetry_port"]:
            picture = app.load.picture
            metrics = build_metric_source(flags, config, api, source.name, lambda: picture.readings)
            app.extensions.append(TelemetryService(app.shared, flags, metrics, picture))
        if flags["gpu_port"]:
            app.extensions.append(GpuService(app.shared, flags, app.load.picture.flights.end))
        await app.run()

    asyncio.run(run())


def _check_combination(flags: dict[str, Any]) -> None:
    if bool(flags["cert"]) != bool(flags["key"]) or (flags["cacert"] and not flags["cert"]):
        raise click.UsageError("TLS needs both --cert and --key")
    for name in ("telemetry", "gpu"):
        if flags[f"{name}_port"] and not flags["cacert"]:
            raise click.UsageError(f"--{name}-port needs mutual TLS: --cert, --key and --cacert")
    if flags["leader_elect"] and not flags["leader_elect_namespace"]:
        raise click.UsageError("--leader-elect needs --leader-elect-namespace or POD_NAMESPACE")
