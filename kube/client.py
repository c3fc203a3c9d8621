"""Raw JSON requests to the API server, with the official client's credentials and transport."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from kubernetes import config
from kubernetes.client import Configuration

from kube.decoding import Decoded, decode
from kube.objects import Object
from kube.proxy import proxy_for
from kube.transport import open_pool

Kind = TypeVar("Kind", bound=Object)

_CONNECTIONS = 8
_CONNECT_TIMEOUT_S = 5
_REQUEST_TIMEOUT_S = 10
_MAX_RETRY_AFTER_S = 300
_MAX_ERROR_BYTES = _PIECE_BYTES = 64 * 1024
# An ordinary node's pods fit in one page, so its agent needs one request.
_PAGE_OBJECTS, _PAGE_BYTES = 500, 8 * 2**20
_SHRINK_FACTOR = 8


class CredentialsError(Exception):
    """There is no usable way to reach a cluster."""


class ApiError(Exception):
    """A request failed. `status` is the HTTP status, or None if no answer came."""

    def __init__(
        self,
        message: str,
        status: int | None = None,
        retry_after_s: float = 0,
        causes: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_s = retry_after_s
        self.causes = causes

    @property
    def may_pass(self) -> bool:
        """Tells whether the same request could work later."""
        return self.status is None or self.status == 429 or self.status >= 500

    @classmethod
    def from_status(cls, status: int, body: bytes, retry_after: str = "") -> Self:
        try:
            answer = msgspec.json.decode(body, type=_Status)
        except msgspec.DecodeError:
            answer = _Status(message=body[:200].decode(errors="replace"))
        status = status or answer.code
        wait_s = min(int(retry_after), _MAX_RETRY_AFTER_S) if retry_after.isdecimal() else 0
        causes = frozenset(cause.reason for cause in answer.details.causes)
        return cls(f"HTTP {status}: {answer.message.strip()}", status, wait_s, causes)


class _Cause(msgspec.Struct, frozen=True):
    reason: str = ""


class _Details(msgspec.Struct, frozen=True):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details = _Details()


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class Api:
    """A client that threads can share. It never retries: callers know what is worth doing."""

    def __init__(
        self,
        configuration: Configuration,
        user_agent: str,
        reload: Callable[[], Configuration] | None = None,
        connections: int = _CONNECTIONS,
    ) -> None:
        """`reload` gives fresh credentials, after the server has turned these down."""
        self._host = configuration.host
        self._credentials = configuration
        self._reload = reload
        try:
            self._pool = open_pool(configuration, connections)
        except ValueError as error:
            raise CredentialsError(f"cannot use the proxy: {error}") from error
        self._user_agent = user_agent

    @classmethod
    def connect(
        cls,
        kubeconfig: str | None,
        user_agent: str,
        context: str | None = None,
        connections: int = _CONNECTIONS,
    ) -> Self:
        """Uses the given kubeconfig, else $KUBECONFIG, else the pod's service account."""
        load = partial(_load_configuration, kubeconfig or os.environ.get("KUBECONFIG"), context)
        return cls(load(), user_agent, load, connections)

    def get(self, path: str, query: Mapping[str, str] | None = None) -> bytes:
        return self._request("GET", path, query).data

    def get_compressed(self, path: str, query: Mapping[str, str]) -> bytes:
        """Asks for gzip, which helps with a long answer over a slow link."""
        return self._request("GET", path, query, more_headers={"Accept-Encoding": "gzip"}).data

    def delete(self, path: str, options: Mapping[str, Any] | None = None) -> None:
        self._request("DELETE", path, body=options)

    def undecoded_pages(
        self, path: str, query: Mapping[str, str]
    ) -> Iterator[tuple[str, Sequence[msgspec.Raw]]]:
        """Yields each page's resource version and objects.

        The server only counts objects, so a page of too many bytes is asked for again with fewer.
        """
        length = _PAGE_OBJECTS
        while True:
            max_bytes = _PAGE_BYTES if length > 1 else None  # The server bounds a single object.
            body = self.get_at_most(path, {**query, "limit": str(length)}, max_bytes)
            if body is None:
                length = max(1, length // _SHRINK_FACTOR)
                continue
            page = decode(body, _Page)
            yield page.metadata.resource_version, page.items or ()
            if not page.metadata.next_page:
                return
            query = {**query, "continue": page.metadata.next_page}
            if len(body) < _PAGE_BYTES // 4:
                length = min(2 * length, _PAGE_OBJECTS)

    def create(self, path: str, body: Mapping[str, Any]) -> bytes:
        return self._request("POST", path, body=body).data

    def replace(self, path: str, body: Mapping[str, Any]) -> bytes:
        return self._request("PUT", path, body=body).data

    def merge_patch(self, path: str, body: Mapping[str, Any]) -> bytes:
        return self._request(
            "PATCH", path, body=body, content_type="application/merge-patch+json"
        ).data

    def strategic_patch(self, path: str, body: Mapping[str, Any]) -> bytes:
        return self._request(
            "PATCH", path, body=body, content_type="application/strategic-merge-patch+json"
        ).data

    def stream(self, path: str, query: Mapping[str, str], silence_s: float) -> Iterator[bytes]:
        """Connects, and gives the answer line by line. It ends after `silence_s` without one."""
        return _lines(self._request("GET", path, query, read_timeout_s=silence_s, preload=False))

    def get_at_most(
        self,
        path: str,
        query: Mapping[str, str],
        max_bytes: int | None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float = _REQUEST_TIMEOUT_S,
    ) -> bytes | None:
        """Returns the answer, or None if it is longer. The rest of it is then never read."""
        body = io.BytesIO()  # Unlike a bytearray, it gives up its bytes without a copy.
        for piece in self.get_in_pieces(path, query, headers, timeout_s):
            body.write(piece)
            if max_bytes is not None and body.tell() > max_bytes:
                return None
        return body.getvalue()

    def get_in_pieces(
        self,
        path: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float = _REQUEST_TIMEOUT_S,
    ) -> Iterator[bytes]:
        """Yields the answer as it arrives. A caller that stops early ends the connection."""
        response = self._request(
            "GET", path, query, read_timeout_s=timeout_s, preload=False, more_headers=headers
        )
        try:
            while piece := response.read1(_PIECE_BYTES):
                yield piece
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ApiError(f"the connection broke: {error}") from error
        finally:
            response.close()
            response.release_conn()

    def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, Any] | None = None,
        content_type: str = "application/json",
        read_timeout_s: float = _REQUEST_TIMEOUT_S,
        preload: bool = True,
        more_headers: Mapping[str, str] | None = None,
    ) -> urllib3.HTTPResponse:
        url = self._host + path + (f"?{urlencode(query)}" if query else "")
        headers = {
            "Accept": "application/json",
            "Content-Type": content_type,
            "User-Agent": self._user_agent,
            **(more_headers or {}),
        }
        try:
            # Asking for the settings is what refreshes a rotated token.
            for setting in self._credentials.auth_settings().values():
                headers[setting["key"]] = setting["value"].strip()
            response: urllib3.HTTPResponse = self._pool.request(
                method,
                url,
                body=None if body is None else msgspec.json.encode(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=_CONNECT_TIMEOUT_S, read=read_timeout_s),
                retries=False,
                preload_content=preload,
            )
            if response.status == 401 and self._reload:
                # The library never reads a kubeconfig's token again, and a pod's by the wall clock.
                with contextlib.suppress(CredentialsError):
                    self._credentials = self._reload()
            if response.status >= 300:
                retry_after = response.headers.get("Retry-After", "")
                answer = response.data if preload else response.read(_MAX_ERROR_BYTES)
                response.close()
                response.release_conn()
                raise ApiError.from_status(response.status, answer, retry_after)
        except (urllib3.exceptions.HTTPError, OSError, config.ConfigException) as error:
            raise ApiError(f"no answer from the API server: {error}") from error
        return response


def read_object(api: Api, path: str, kind: type[Decoded]) -> Decoded | None:
    """Returns the object at this path, or None if there is none."""
    try:
        return decode(api.get(path), kind)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def _load_configuration(kubeconfig: str | None, context: str | None) -> Configuration:
    configuration = Configuration()
    configuration.proxy = configuration.no_proxy = None  # The library's choice is not kubectl's.
    try:
        if kubeconfig:
            config.load_kube_config(
                kubeconfig, context, client_configuration=configuration, persist_config=False
            )
        else:
            config.load_incluster_config(configuration)
        configuration.proxy = proxy_for(configuration.host, configuration.proxy, os.environ)
    except Exception as error:  # The loader lets YAML, OS and type errors through.
        cause = " ".join(str(error).split())
        if kubeconfig:
            raise CredentialsError(f"cannot use the kubeconfig {kubeconfig}: {cause}") from error
        raise CredentialsError(
            f"no --kubeconfig or KUBECONFIG is given, and this is not a pod: {cause}"
        ) from error
    return configuration


def _lines(response: urllib3.HTTPResponse) -> Iterator[bytes]:
    try:
        yield from response
    except (urllib3.exceptions.HTTPError, OSError) as error:
        if not _is_silence(error):
            raise ApiError(f"the connection broke: {error}") from error
    finally:
        response.close()
        response.release_conn()


def _is_silence(error: Exception) -> bool:
    """urllib3 gives unanswered keepalive probes as a timeout too, but those have an errno."""
    cause = error.__cause__ or error.__context__
    return isinstance(cause, TimeoutError) and cause.errno is None
