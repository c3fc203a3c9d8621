"""The flags that say where load figures come from. `choice.py` adds --config and the variables."""

from pathlib import Path

import click

from kube.durations import Seconds
from kube.flags import Command, with_flags

METRICS_SERVER, PROMETHEUS, SIGNALFX = "KubernetesMetricsServer", "Prometheus", "SignalFx"
AGENTS = "Pumice"
PROVIDERS = (METRICS_SERVER, PROMETHEUS, SIGNALFX, AGENTS)


def _filled(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if not value.strip():
        raise click.BadParameter("it is empty")
    return value.strip()


FILE_PATH = click.Path(path_type=Path, readable=False)  # Reading it gives the real cause.
_FLAGS = (
    click.option(
        "--watcher-address", metavar="URL", help="A load-watcher service. It beats a provider."
    ),
    click.option(
        "--metric-provider",
        metavar="NAME",
        help=f"{', '.join(PROVIDERS)}. Else $METRICS_PROVIDER_NAME, else the first.",
    ),
    click.option(
        "--metric-provider-address",
        metavar="URL",
        help="Of Prometheus or SignalFx. Else $METRICS_PROVIDER_ADDRESS.",
    ),
    click.option(
        "--metric-provider-token-file",
        type=FILE_PATH,
        metavar="FILE",
        help="Read anew for every request. Else $METRICS_PROVIDER_TOKEN.",
    ),
    click.option(
        "--metric-provider-ca-file",
        type=FILE_PATH,
        metavar="FILE",
        help="The CA certificate to trust.",
    ),
    click.option(
        "--metric-provider-insecure-skip-verify",
        type=bool,
        is_flag=False,
        flag_value=True,
        default=None,
        help="Accept any certificate. Else $INSECURE_SKIP_VERIFY, else false.",
    ),
    click.option(
        "--metrics-interval",
        "metrics_interval_s",
        type=Seconds("100ms", "1h"),
        default="30s",
        help="How often to ask the source.",
    ),
    click.option(
        "--metrics-window",
        "metrics_window_s",
        type=Seconds("1s", "24h"),
        default="15m",
        help="The span of mean and deviation.",
    ),
    *(
        click.option(
            f"--prometheus-{resource}-query",
            metavar="PROMQL",
            default=default,
            callback=_filled,
            help=f"The share of each node's {resource} in use, from 0 to 1.",
        )
        for resource, default in (
            ("cpu", "instance:node_cpu:ratio"),
            ("memory", "instance:node_memory_utilisation:ratio"),
        )
    ),
    click.option(
        "--prometheus-node-label",
        metavar="LABEL",
        default="instance",
        callback=_filled,
        help="Holds the node's name or address, with or without a port.",
    ),
    click.option(
        "--agent-port",
        type=click.IntRange(1, 65535),
        default=3300,
        help="The --healthz-port of Pumice's agents.",
    ),
    click.option(
        "--fallback-metric-provider",
        metavar="NAME",
        help=f"With {AGENTS}: the provider for nodes that have no agent.",
    ),
)


def source_flags(command: Command) -> Command:
    return with_flags(command, _FLAGS)
