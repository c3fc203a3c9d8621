"""Chooses the proxy to the API server by kubectl's rules, which differ from Python's."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


def proxy_for(server_url: str, proxy_url: str | None, environ: Mapping[str, str]) -> str | None:
    """The kubeconfig's `proxy-url` always applies. NO_PROXY only limits the environment's."""
    if proxy_url:
        return proxy_url

    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name) or ""

    server = urlsplit(server_url)
    host, port = server.hostname or "", server.port or _DEFAULT_PORTS.get(server.scheme)
    proxy = variable(f"{server.scheme}_proxy")
    exemptions = ("127.0.0.0/8", "::1", *variable("no_proxy").lower().split(","))
    if not proxy or host == "localhost" or any(_covers(e.strip(), host, port) for e in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry is `*`, a network, or an address or domain with an optional port."""
    if entry == "*":
        return True
    with suppress(ValueError):
        network = ipaddress.ip_network(entry, strict=False)
        return ipaddress.ip_address(host) in network
    name, colon, entry_port = entry.rpartition(":")
    if colon and entry_port != str(port):
        return False
    name = (name if colon else entry).strip("[]")
    if name.startswith((".", "*.")):  # Only subdomains.
        return host.endswith(name.removeprefix("*"))
    return bool(name) and (host == name or host.endswith(f".{name}"))
