"""What the programs of this source tree offer to their users, read from the programs themselves."""

from unittest.mock import MagicMock

import click

from ctl.cli import main as pumice
from extender import cli as extender


def options(command=pumice, path="pumice"):
    """By command line, such as "pumice config check", each flag and variable with its option."""
    found = {path: {}}
    for option in command.params:
        if isinstance(option, click.Option):
            variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar or ()
            names = (*option.opts, *option.secondary_opts, *(f"${each}" for each in variables))
            found[path] |= dict.fromkeys(names, option)
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= options(subcommand, f"{path} {name}")
    return found


def all_options():
    return options() | options(extender.main, "pumice-extender")


def series(registry):
    """By name, each label with the values that it has so far."""
    found = {}
    for family in registry.collect():
        # A family shows its labels only in its samples, and some have none until they are used.
        declared = getattr(registry._names_to_collectors.get(family.name), "_labelnames", ())
        labels = {name: set() for name in declared}
        for sample in family.samples:
            for name, value in sample.labels.items():
                labels.setdefault(name, set()).add(value)
        found[family.name + "_total" * (family.type == "counter")] = labels
    return found


def whole_extender(monkeypatch, tmp_path):
    """The extender as its command puts it together, with every port, just before it listens."""
    made = []

    async def keep(app):
        made.append(app)

    monkeypatch.setattr(extender.App, "run", keep)
    monkeypatch.setattr(extender.Api, "connect", MagicMock())
    monkeypatch.setattr(extender.logs, "configure", MagicMock())
    monkeypatch.setattr("extender.app.Tls", MagicMock())
    (pem := tmp_path / "unread.pem").touch()
    flags = [f"--{name}={pem}" for name in ("cert", "key", "cacert")]
    extender.main([*flags, "--telemetry-port=9001", "--gpu-port=9002"], standalone_mode=False)
    return made[0]


def routes(app):
    """By default port."""
    ports = {8080: app.routes} | {each.port: each.routes for each in app.extensions}
    return {port: {f"{r.method} {r.path}" for r in found} for port, found in ports.items()}
