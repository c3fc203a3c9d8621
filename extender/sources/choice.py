"""Picks the source. A flag beats --config, which beats load-watcher's environment variables."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from extender.nodes import RESOURCES
from extender.plugin_config import PluginConfig
from extender.sources.agents import Agents, AgentsWithFallback
from extender.sources.beside_agents import BesideAgents
from extender.sources.flags import AGENTS, METRICS_SERVER, PROMETHEUS, PROVIDERS, SIGNALFX
from extender.sources.load_watcher import LoadWatcher
from extender.sources.metrics_server import MetricsServer
from extender.sources.model import Source, SourceError
from extender.sources.prometheus import Prometheus
from extender.sources.signalfx import SignalFx
from kube.client import Api
from kube.sources.credentials import Token, Trust
from kube.sources.endpoint import Endpoint
from kube.sources.prometheus import PromQl
from kube.text import quoted

log = logging.getLogger(__name__)

DEFAULT_ADDRESSES = {PROMETHEUS: "http://prometheus-k8s:9090", SIGNALFX: "https://api.signalfx.com"}
ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_NAMES = {"metrics-server": METRICS_SERVER, **{name.lower(): name for name in PROVIDERS}}


@dataclass(frozen=True)
class _Layer:
    """What one place says of the provider. What it leaves open is None or empty."""

    name: str | None
    address: str | None
    token: Token | None
    is_insecure: bool | None


def build_source(flags: dict[str, Any], config: PluginConfig, api: Api) -> Source:
    """Reaches no provider, so one that is down does not stop the start."""
    try:
        return _build(flags, config, api)
    except SourceError as error:
        raise click.ClickException(f"cannot use the metric source: {error}") from error


def _build(flags: dict[str, Any], config: PluginConfig, api: Api) -> Source:
    layers = _layers(flags, config)
    name = next((layer.name for layer in layers if layer.name), METRICS_SERVER)
    if address := flags["watcher_address"] or config.watcher_address:
        if name != METRICS_SERVER:
            log.warning("the provider %s is not used, since a watcher address is given", name)
        # The provider's token is not for the watcher.
        return LoadWatcher(Endpoint(address.strip(), _trust(flags, layers)))
    fallback = _provider_named(flags["fallback_metric_provider"], "--fallback-metric-provider")
    if fallback and (name != AGENTS or fallback == AGENTS):
        raise SourceError(
            f"--fallback-metric-provider names a second provider, for when {AGENTS} is the first"
        )
    agents = Agents(flags["agent_port"], flags["metrics_window_s"])
    if name == METRICS_SERVER:
        tolerance = min(flags.get(f"tolerance_{r}_rate", 0) for r in RESOURCES)
        return BesideAgents(_provider(name, flags, layers, api), agents, tolerance)
    if name != AGENTS:
        return _provider(name, flags, layers, api)
    if fallback:
        return AgentsWithFallback(agents, _provider(fallback, flags, layers, api))
    return agents


def _provider(name: str, flags: dict[str, Any], layers: list[_Layer], api: Api) -> Source:
    window_s = flags["metrics_window_s"]
    # A token that stands beside another provider's name must not go to this one.
    layers = [layer for layer in layers if layer.name in (None, name, AGENTS)]
    address = next((layer.address.strip() for layer in layers if layer.address), None)
    if name == METRICS_SERVER:
        if address:
            log.warning("the provider's address is not used, since the provider is %s", name)
        return MetricsServer(api, window_s)
    address = address or DEFAULT_ADDRESSES[name]
    token = next((layer.token for layer in layers if layer.token), None)
    trust = _trust(flags, layers)
    if name == SIGNALFX:
        if not token:
            raise SourceError(
                "SignalFx needs --metric-provider-token-file or METRICS_PROVIDER_TOKEN"
            )
        return SignalFx(
            Endpoint(address, trust, token, token_header="X-SF-Token", token_prefix=""),
            os.environ.get("SIGNALFX_HOST_NAME_SUFFIX", "").strip(),
            os.environ.get("SIGNALFX_CLUSTER_NAME", "").strip(),
            window_s,
        )
    return Prometheus(
        _promql(address, trust, token),
        {resource: flags[f"prometheus_{resource}_query"] for resource in RESOURCES},
        flags["prometheus_node_label"],
        window_s,
    )


def prometheus_for_telemetry(flags: dict[str, Any], config: PluginConfig) -> PromQl:
    """With the load source's connection, unless that is SignalFx's. Raises SourceError."""
    layers = _layers(flags, config)
    fallback = _provider_named(flags["fallback_metric_provider"], "--fallback-metric-provider")
    if SIGNALFX in (fallback, next((layer.name for layer in layers if layer.name), None)):
        layers = []
    layers = [layer for layer in layers if layer.name != SIGNALFX]
    addresses = (flags["telemetry_prometheus_address"], *(layer.address for layer in layers))
    address = next(filter(None, addresses), DEFAULT_ADDRESSES[PROMETHEUS]).strip()
    token = next((layer.token for layer in layers if layer.token), None)
    return _promql(address, _trust(flags, layers), token)


def _promql(address: str, trust: Trust, token: Token | None) -> PromQl:
    if "ENABLE_OPENSHIFT_AUTH" in os.environ:
        trust = Trust(trust.ca_file or ACCOUNT_DIR / "ca.crt", trust.is_insecure)
    return PromQl(Endpoint(address, trust, token or Token()))


def _trust(flags: dict[str, Any], layers: list[_Layer]) -> Trust:
    is_insecure = next((each.is_insecure for each in layers if each.is_insecure is not None), False)
    if is_insecure:
        log.warning("the metric source's certificate is not checked")
    return Trust(flags["metric_provider_ca_file"], is_insecure)


def _layers(flags: dict[str, Any], config: PluginConfig) -> list[_Layer]:
    file, provider, variable = (
        flags["metric_provider_token_file"],
        config.metric_provider,
        os.environ.get,
    )
    return [
        _Layer(
            _provider_named(flags["metric_provider"], "--metric-provider"),
            flags["metric_provider_address"],
            Token(file=file) if file else None,
            flags["metric_provider_insecure_skip_verify"],
        ),
        _Layer(
            _provider_named(provider.type, "metricProvider.type"),
            provider.address,
            _token(provider.token),
            # False may only be the default, but beside an address it holds.
            provider.insecure_skip_verify or (False if provider.address else None),
        ),
        _Layer(
            _provider_named(variable("METRICS_PROVIDER_NAME"), "METRICS_PROVIDER_NAME"),
            variable("METRICS_PROVIDER_ADDRESS"),
            _token(variable("METRICS_PROVIDER_TOKEN")),
            variable("INSECURE_SKIP_VERIFY", "").strip().lower() == "true",
        ),
    ]


def _token(text: str | None) -> Token | None:
    return Token(text) if text and text.strip() else None


def _provider_named(text: str | None, origin: str) -> str | None:
    if not text or not text.strip():
        return None
    if name := _NAMES.get(text.strip().lower()):
        return name
    raise SourceError(f"{origin}: {quoted(text)} is none of {', '.join(PROVIDERS)}")
