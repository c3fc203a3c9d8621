"""The telemetry extender's flags. The one in camel case is Intel's."""

import click

from extender.sources.flags import AGENTS, PROMETHEUS
from extender.telemetry.policy import METRIC_NAME
from kube.durations import Seconds
from kube.flags import Command, with_flags
from kube.text import quoted

CUSTOM_METRICS = "CustomMetrics"


def _queries(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    queries = {}
    for value in values:
        name, _equals, expression = (part.strip() for part in value.partition("="))
        if not (METRIC_NAME.fullmatch(name) and expression):
            raise click.BadParameter(f"{quoted(value)} is not like metric_name=expression")
        if name in queries:
            raise click.BadParameter(f"{name} is given twice")
        queries[name] = expression
    return queries


def telemetry_flags(command: Command) -> Command:
    flags = (
        click.option(
            "--telemetry-port",
            type=click.IntRange(1, 65535),
            help="Serve telemetry-aware scheduling here.",
        ),
        click.option(
            "--syncPeriod",
            "sync_period_s",
            type=Seconds("100ms", "1h"),
            default="5s",
            help="How often to read the policies' metrics.",
        ),
        click.option(
            "--telemetry-source",
            type=click.Choice([CUSTOM_METRICS, PROMETHEUS, AGENTS], case_sensitive=False),
            metavar="NAME",
            default=CUSTOM_METRICS,
            help=f"Of the policies' metrics: {CUSTOM_METRICS}, {PROMETHEUS} or {AGENTS}.",
        ),
        click.option(
            "--telemetry-prometheus-address", metavar="URL", help="Else --metric-provider-address."
        ),
        click.option(
            "--telemetry-prometheus-query",
            metavar="NAME=PROMQL",
            multiple=True,
            callback=_queries,
            help="What a metricname stands for, if not for the series of that name. Repeatable.",
        ),
    )
    return with_flags(command, flags)
