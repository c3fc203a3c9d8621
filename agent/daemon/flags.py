"""The agent's flags, which are Volcano's. Commands that stand in for it on a node take them too."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from agent.config.sections import POLICIES
from agent.daemon.settings import Settings, SettingsError
from agent.observe.host import Host
from agent.policy.options import Feature, Options, supported_features
from kube.flags import Command, logging_flags, namespace_name, object_name, switch, with_flags
from kube.resource_names import batch_names_from, resource_name_flags

log = logging.getLogger(__name__)

DEFAULT_NAMESPACE = "volcano-system"
DEFAULT_STATE_DIR = "/var/lib/pumice"
_LONGEST_USUAL_JITTER_S = 60


def _state_dir(_context: object, _parameter: object, text: str) -> Path:
    if not text:  # As from an unset variable. The next agent would not find the ledger.
        raise click.BadParameter("it is empty")
    return Path(text)


def _accept_underscores(token: str) -> str:
    return token.replace("_", "-")


AGENT_FLAG_STYLE = {"token_normalize_func": _accept_underscores, "show_default": True}

kubeconfig_flag = click.option(
    "--kubeconfig", metavar="FILE", help="Else $KUBECONFIG, else the pod's account."
)


def agent_flags(daemon: bool) -> Callable[[Command], Command]:
    """Other commands accept the daemon's own flags too, unlisted, so the same arguments serve."""
    option, daemon_option = click.option, partial(click.option, hidden=not daemon)
    flags = [
        daemon_option(
            "--supported-features",
            multiple=True,
            default=["*"],
            metavar="LIST",
            help=f"Comma list of Name, -Name or *. The names: {', '.join(Feature)}.",
        ),
        daemon_option(
            "--healthz-address", default="", help="Where to listen; empty is everywhere."
        ),
        daemon_option("--healthz-port", type=click.IntRange(1, 65535), default=3300),
        option("--kube-cgroup-root", default="", help="The level above kubepods; else discovered."),
        option("--kube-node-name", envvar="KUBE_NODE_NAME", show_envvar=True, callback=object_name),
        daemon_option(
            "--kube-pod-name", envvar="KUBE_POD_NAME", show_envvar=True, callback=object_name
        ),
        daemon_option(
            "--kube-pod-namespace",
            envvar="KUBE_POD_NAMESPACE",
            show_envvar=True,
            default=DEFAULT_NAMESPACE,
            callback=namespace_name,
            help="Also the ConfigMap's namespace.",
        ),
        daemon_option(
            "--oversubscription-policy",
            type=click.Choice(POLICIES),
            default=POLICIES[0],
            help="How to work out the offer, unless the ConfigMap says.",
        ),
        daemon_option(
            "--oversubscription-ratio",
            type=click.IntRange(min=1),
            default=60,
            help="Percent of what is idle that `extend` offers.",
        ),
        daemon_option(
            "--max-evictions-per-minute",
            type=click.IntRange(1, 100_000),
            default=6,
            help="A third of them may come at once. Memory emergencies are exempt.",
        ),
        daemon_option(
            "--write-jitter",
            type=click.IntRange(0, 3600),
            default=5,
            metavar="SECONDS",
            help="The longest random wait before the first API write, and after a ConfigMap edit.",
        ),
        switch(
            "--include-system-usage",
            hidden=not daemon,
            help="Count the whole host's use, not only the pods'.",
        ),
        switch(
            "--tune-host-scheduler",
            hidden=not daemon,
            help="Change the whole host's scheduler features while BE pods run. It needs debugfs.",
        ),
        *resource_name_flags(),
        kubeconfig_flag,
        option(
            "--state-dir",
            type=click.Path(file_okay=False),
            callback=_state_dir,
            default=DEFAULT_STATE_DIR,
            help="Holds the ledger of changes to undo.",
        ),
        logging_flags,
    ]

    def decorate(command: Command) -> Command:
        return with_flags(command, flags)

    return decorate


def settings_from(flags: dict[str, Any]) -> Settings:
    if not flags["kube_node_name"]:
        raise SettingsError("name this node with --kube-node-name or KUBE_NODE_NAME")
    entries = [entry.strip() for text in flags["supported_features"] for entry in text.split(",")]
    for entry in entries:
        if entry.removeprefix("-") not in ("", "*", *Feature):
            log.warning("--supported-features: %r is none of %s", entry, ", ".join(Feature))
    try:
        batch_names = batch_names_from(flags)
        host = Host.from_environment(os.environ, flags["kube_cgroup_root"])
    except ValueError as error:
        raise SettingsError(str(error)) from error
    settings = Settings(
        node_name=flags["kube_node_name"],
        pod_name=flags["kube_pod_name"] or "",
        namespace=flags["kube_pod_namespace"] or DEFAULT_NAMESPACE,
        kubeconfig=flags["kubeconfig"],
        state_dir=flags["state_dir"],
        http_address=flags["healthz_address"],
        http_port=flags["healthz_port"],
        include_system_usage=flags["include_system_usage"],
        write_jitter_s=flags["write_jitter"],
        host=host,
        options=Options(
            supported_features(entries),
            flags["oversubscription_ratio"],
            batch_names,
            flags["oversubscription_policy"],
            flags["max_evictions_per_minute"],
            flags.get("dry_run", False),
            flags["tune_host_scheduler"],
        ),
    )
    for warning in _risks(settings):
        log.warning("%s", warning)
    return settings


def _risks(settings: Settings) -> Iterator[str]:
    """Values that are allowed, but more often a slip than a choice."""
    options = settings.options
    if options.ratio_percent > 100:
        yield (
            f"--oversubscription-ratio={options.ratio_percent} is over 100: "
            "the policy extend offers more CPU and memory than is idle"
        )
    for feature, consequence in (
        (Feature.EVICTION, "what is offered is never taken back"),
        (Feature.RESOURCES, "batch pods get no limits"),
    ):
        if Feature.OVERSUBSCRIPTION in options.supported and feature not in options.supported:
            yield f"--supported-features has OverSubscription without {feature}: {consequence}"
    if not options.supported:
        yield "--supported-features allows no feature: add * to allow those that are not named"
    if settings.write_jitter_s > _LONGEST_USUAL_JITTER_S:
        yield (
            f"--write-jitter is {settings.write_jitter_s} seconds: "
            "a ConfigMap edit, even a pause, can take that long to apply"
        )
