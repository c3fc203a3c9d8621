"""Command-line flags as Kubernetes' own programs take them."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from kube.text import quoted

Command = TypeVar("Command", bound=Callable[..., Any])

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"

# Kubernetes' logging flags that have nothing to set here, since all output goes to stderr.
_IGNORED_SWITCHES = (
    "add-dir-header",
    "alsologtostderr",
    "legacy-stderr-threshold-behavior",
    "log-json-split-stream",
    "log-text-split-stream",
    "logtostderr",
    "one-output",
    "skip-headers",
    "skip-log-headers",
)
_IGNORED_VALUES = (
    "alsologtostderrthreshold",
    "feature-gates",
    "log-backtrace-at",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "stderrthreshold",
    "vmodule",
)


def with_flags(command: Command, flags: Sequence[Callable[[Command], Command]]) -> Command:
    """They are listed in the order given."""
    for flag in reversed(flags):
        command = flag(command)
    return command


def switch(name: str, **attributes: Any) -> Callable[[Command], Command]:
    """Go's boolean flag: both `--name` and `--name=false` work."""
    return click.option(
        name, type=bool, is_flag=False, flag_value=True, default=False, **attributes
    )


def matching(pattern: str, meaning: str) -> Callable[[click.Context, click.Parameter, str], str]:
    def check(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
        if value and not re.fullmatch(pattern, value):
            raise click.BadParameter(f"{quoted(value)} is not {meaning}")
        return value

    return check


def _verbosity(_context: click.Context, _parameter: click.Parameter, value: str) -> int:
    level = value.removeprefix("=")  # Go reads -v=2 as 2.
    if not level.isdecimal():
        raise click.BadParameter(f"{quoted(value)} is not a number")
    return int(level)


object_name = matching(rf"(?=.{{,253}}$){_DNS_LABEL}(\.{_DNS_LABEL})*", "a Kubernetes name")
namespace_name = matching(rf"(?=.{{,63}}$){_DNS_LABEL}", "a Kubernetes name for a namespace")


def logging_flags(command: Command) -> Command:
    flags = [
        click.option(
            "-v", "--v", "verbosity", default="0", callback=_verbosity, help="4 adds debug lines."
        ),
        click.option("--logging-format", type=click.Choice(["text", "json"]), default="text"),
        *(switch(f"--{name}", hidden=True, expose_value=False) for name in _IGNORED_SWITCHES),
        *(click.option(f"--{name}", hidden=True, expose_value=False) for name in _IGNORED_VALUES),
    ]
    return with_flags(command, flags)
