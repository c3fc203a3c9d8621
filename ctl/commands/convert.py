"""`pumice convert`: shows what the webhook would make of a manifest, without a cluster."""

from typing import Any, BinaryIO

import click

from agent.model.names import BATCH_LABEL
from kube.conversion.flags import conversion_flags
from kube.conversion.model import Surroundings
from kube.conversion.selection import BatchMode
from kube.document.errors import DocumentError
from kube.document.plain import MAX_FILE_BYTES, as_yaml, read_plain
from kube.resource_names import batch_names_from
from kube.text import printable


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--mode",
    type=click.Choice([*(each.value for each in BatchMode), "none"]),
    help=f"The namespace's label {BATCH_LABEL}. Default: always, or none with --rules.",
)
@conversion_flags
@click.option("--tenant-policy", is_flag=True, help="Assume that the tenant policy is in force.")
def convert(file: BinaryIO, mode: str | None, tenant_policy: bool, **flags: Any) -> None:
    """Print FILE with its pods and pod templates as they would run on batch resources.

    FILE holds manifests as YAML or JSON; - reads standard input. Any Namespace and LimitRange in it
    is taken into account. What becomes of each pod, and why, goes to standard error.
    """
    from ctl.convert import Assumptions, preview  # Other commands start without it.

    mode = mode or ("none" if flags["rules"] else BatchMode.ALWAYS)
    labels = {} if mode == "none" else {BATCH_LABEL: mode}
    try:
        names, defaults = batch_names_from(flags), flags["default_requests"]
        around = Surroundings(names, has_tenant_policy=tenant_policy, default_requests=defaults)
        assumed = Assumptions(labels, flags["rules"], around)
        manifests, remarks = preview(read_plain(file.read(MAX_FILE_BYTES + 1)), assumed)
    except DocumentError as error:
        name = click.format_filename(getattr(file, "name", "<stdin>"))
        raise click.ClickException(printable(f"{name}: {error}")) from None
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    for remark in remarks:
        click.echo(printable(remark), err=True)
    click.echo(as_yaml(manifests).encode(), nl=False)
