"""`pumice config`: reads a configuration as the agent would, without a cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import BinaryIO

import click
import msgspec

from agent.config.document import ConfigError, Document, parse
from agent.config.manifest import MAX_FILE_BYTES, find_source
from agent.config.sections import NodeLabel
from agent.model.names import colocation_on, oversubscription_on
from kube.document.values import MAX_WARNINGS
from kube.selectors import is_label_key, is_label_value
from kube.text import quoted


def _labels(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (equals and is_label_key(key) and is_label_value(value)):
            raise click.BadParameter(f"{quoted(pair)} is not one Kubernetes label, as KEY=VALUE")
        labels[key] = value
    return labels


node_label_flag = partial(
    click.option, "--node-label", "labels", metavar="KEY=VALUE", multiple=True, callback=_labels
)


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> float:
    try:
        return (datetime.fromisoformat(text) if text else datetime.now()).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(f"{quoted(text or '')} is no ISO 8601 time") from None


@click.group()
def config() -> None:
    """Work with the agent's configuration."""


@config.command()
@click.argument("file", type=click.File("rb"))
@node_label_flag(
    help="Judge FILE for a node with this label. Repeat for more labels.",
)
@click.option(
    "--at",
    metavar="TIME",
    callback=_moment,
    help="Apply the schedules at this time, such as 2030-01-31T23:00+01:00. Default: now.",
)
def check(file: BinaryIO, labels: dict[str, str], at: float) -> None:
    """Validate FILE and print the effective settings as JSON.

    FILE holds the colocation-config document or a ConfigMap manifest, as JSON or YAML; - reads
    standard input. Without --node-label, FILE must be valid for every node.
    """
    with document_in(file) as (document, warn):
        refusals = document.refusals()
        if refusals and not labels:
            raise refusals[0]
        effective = document.for_node(labels, at)
        for refusal in refusals[:MAX_WARNINGS]:
            warn(f"{refusal}; other nodes would refuse this")
    switches = NodeLabel(colocation_on(labels), oversubscription_on(labels))
    effective = msgspec.structs.replace(effective, node_label=switches)
    click.echo(msgspec.json.format(msgspec.json.encode(effective)))


@contextmanager
def document_in(file: BinaryIO) -> Iterator[tuple[Document, Callable[[str], None]]]:
    """Gives the file's configuration and a way to warn of it. A ConfigError ends the command."""
    where = f"{click.format_filename(getattr(file, 'name', '<stdin>'))}: "

    def warn(*warnings: str) -> None:
        for warning in warnings:
            click.echo(f"Warning: {where}{warning}", err=True)

    try:
        source = find_source(file.read(MAX_FILE_BYTES + 1))
        warn(*source.warnings)
        where += source.within
        document = parse(source.text, source.first_line)
        warn(*document.warnings)
        yield document, warn
    except ConfigError as error:
        raise click.ClickException(f"{where}{error}") from None
