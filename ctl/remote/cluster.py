"""The API server as kubectl would find it, with errors that end a command clearly."""

import os
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from click import ClickException

from kube.client import Api, ApiError, CredentialsError
from kube.decoding import decode
from kube.text import printable

Item = TypeVar("Item")

CONNECTIONS = 64


class RemoteError(ClickException):
    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class _List(msgspec.Struct, Generic[Item]):
    items: list[Item] | None = None


def connect(kubeconfig: str | None, context: str | None) -> Api:
    default = Path("~/.kube/config").expanduser()
    if not (kubeconfig or os.environ.get("KUBECONFIG")) and default.exists():
        kubeconfig = str(default)
    try:
        return Api.connect(kubeconfig, f"pumice/{version('pumice')}", context, CONNECTIONS)
    except CredentialsError as error:
        raise RemoteError(str(error)) from error


def listed(api: Api, path: str, kind: type[Item], query: Mapping[str, str]) -> list[Item]:
    """In one answer from the server's cache, which costs it least. It may be a moment old."""
    try:
        body = api.get_compressed(path, {**query, "resourceVersion": "0"})
        return decode(body, _List[kind]).items or []  # type: ignore[valid-type]
    except (ApiError, msgspec.DecodeError) as error:
        raise RemoteError(f"cannot list {path.rpartition('/')[2]}: {error}") from error


def found(api: Api, path: str, kind: type[Item]) -> Item | None:
    try:
        return decode(api.get(path), kind)
    except (ApiError, msgspec.DecodeError) as error:
        if isinstance(error, ApiError) and error.status == 404:
            return None
        raise RemoteError(f"cannot read {'/'.join(path.split('/')[-2:])}: {error}") from error
