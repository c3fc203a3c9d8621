"""What the agent learns from its command line and environment."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from click import ClickException

from agent.observe.host import Host
from agent.policy.options import Options
from agent.store.lock import StateLock

if TYPE_CHECKING:
    from kube.client import Api


class SettingsError(ClickException):
    """A command cannot start as it was told to. click prints the message and exits with 1."""


@dataclass(frozen=True)
class Settings:
    node_name: str
    pod_name: str
    namespace: str
    kubeconfig: str | None
    state_dir: Path
    http_address: str
    http_port: int
    include_system_usage: bool
    write_jitter_s: float
    host: Host
    options: Options


def state_lock(state_dir: Path) -> StateLock:
    try:
        return StateLock(state_dir)
    except OSError as error:
        raise SettingsError(f"cannot use --state-dir {state_dir}: {error.strerror}") from error


def connect(kubeconfig: str | None) -> "Api":
    from kube.client import Api, CredentialsError  # Slow to import, and not every command needs it.

    try:
        return Api.connect(kubeconfig, f"pumice/{version('pumice')}")
    except CredentialsError as error:
        raise SettingsError(str(error)) from error
