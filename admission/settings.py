"""What the flags come to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kube.conversion.model import DEFAULT_REQUESTS
from kube.conversion.selection import Rule
from kube.names import DEFAULT_BATCH_NAMES


@dataclass(frozen=True)
class Settings:
    certificate: Path
    key: Path
    address: str = ""
    port: int = 8443
    health_port: int | None = None
    namespace: str = ""  # Its own.
    pod_name: str = ""
    batch_names: Mapping[str, str] = field(default_factory=DEFAULT_BATCH_NAMES.copy)
    rules: tuple[Rule, ...] = ()
    default_requests: Mapping[str, int] = field(default_factory=DEFAULT_REQUESTS.copy)
    fallback_after_s: float = 120
    has_secret_path: bool = False
    priority_class: str = ""
    tls_secret: str = ""  # If given, it makes its own certificate and keeps it there.
    certificate_life_s: float = 90 * 86400
