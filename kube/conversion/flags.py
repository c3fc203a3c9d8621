"""The flags that the webhook and `pumice convert` have in common."""

import re
from collections.abc import Callable
from typing import Any, BinaryIO

import click
import msgspec

from kube.conversion.model import DEFAULT_REQUESTS
from kube.conversion.selection import Rule
from kube.conversion.shape import without_nulls
from kube.document.errors import DocumentError
from kube.document.plain import MAX_FILE_BYTES, read_plain
from kube.flags import Command, with_flags
from kube.resource_names import resource_name_flags
from kube.text import quoted

_QUANTITY = re.compile(r"[0-9]{1,15}(\.[0-9]{1,9})?([KMGT]i|[mkMGT])?")


def conversion_flags(command: Command) -> Command:
    flags: list[Callable[[Command], Command]] = [
        click.option(
            "--rules",
            type=click.File("rb"),
            callback=_rules,
            help="A list like the chart's admission.rules, which selects pods by other labels.",
        ),
        click.option(
            "--default-requests",
            default="cpu=100m,memory=200Mi",
            show_default=True,
            callback=_default_requests,
            help="For a pod that requests none of a resource. 0 gives it none.",
        ),
        *resource_name_flags(),
    ]
    return with_flags(command, flags)


def _default_requests(_context: object, _parameter: object, text: str) -> dict[str, int]:
    from kube.quantity import amount  # It loads the API client, which other commands do without.

    given = dict(each.strip().partition("=")[::2] for each in text.split(","))
    if not given.keys() <= DEFAULT_REQUESTS.keys() or not all(
        map(_QUANTITY.fullmatch, given.values())
    ):
        raise click.BadParameter(f"{quoted(text)} is not like cpu=100m,memory=200Mi")
    return DEFAULT_REQUESTS | {resource: amount(resource, each) for resource, each in given.items()}


def _rules(_context: object, _parameter: object, file: BinaryIO | None) -> tuple[Rule, ...]:
    try:
        documents: list[tuple[int, Any]] = read_plain(file.read(MAX_FILE_BYTES + 1)) if file else []
        rules = tuple(
            rule
            for _, document in documents
            for rule in msgspec.convert(without_nulls(document), list[Rule], strict=False)
        )
    except (DocumentError, msgspec.ValidationError) as error:
        raise click.BadParameter(str(error)) from None
    for rule in rules:
        if problem := rule.namespace_selector.problem() or rule.pod_selector.problem():
            raise click.BadParameter(f"rule {rule.name}: {problem}")
    return rules
