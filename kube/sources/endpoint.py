"""GET requests to a source, bounded in time and size. No redirect is followed."""

import asyncio
import os
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import aiohttp
import msgspec

from kube.sources.credentials import MAX_TOKEN_LENGTH, Token, Trust
from kube.sources.errors import DeniedError, SourceError, UntrustedError
from kube.sources.size_limit import MAX_ANSWER_BYTES, SizeLimit
from kube.text import excerpt, quoted

T = TypeVar("T")
Request = tuple[str, Mapping[str, str]]  # Path and query.

_TIMEOUT_S = 10


@dataclass(frozen=True)
class Endpoint:
    """Raises SourceError when it is made, if the address, token or CA is of no use."""

    address: str
    trust: Trust = field(default_factory=Trust)
    token: Token = field(default_factory=Token)
    token_header: str = "Authorization"
    token_prefix: str = "Bearer "
    timeout_s: float = _TIMEOUT_S
    max_bytes: int = MAX_ANSWER_BYTES
    proxy: str | None = field(default=None, repr=False)  # The environment's is never used.

    def __post_init__(self) -> None:
        _check_address(self.address)
        self.token.read()
        self.trust.context()

    def get(self, path: str, query: Mapping[str, str] | None = None) -> bytes:
        (answer,) = self.get_all([(path, query or {})])
        if isinstance(answer, SourceError):
            raise answer
        return answer

    def get_all(self, requests: Sequence[Request]) -> list[bytes | SourceError]:
        """Asks at once, and blocks for one time-out at most. Not for a thread with a loop."""
        return asyncio.run(self._get_all(requests, self.token.read()))

    async def _get_all(self, requests: Sequence[Request], token: str) -> list[bytes | SourceError]:
        async def one(path: str, query: Mapping[str, str]) -> bytes | SourceError:
            url = self.address.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
            try:
                return await download(session, url, self.timeout_s, self.max_bytes, token, shared)
            except SourceError as error:
                return type(error)(f"{self.address}: {error}")

        shared = SizeLimit()
        headers = {self.token_header: self.token_prefix + token} if token else {}
        async with open_session(self.trust.context(), headers, self.proxy) as session:
            return await asyncio.gather(*(one(*request) for request in requests))


def open_session(
    tls: ssl.SSLContext | bool, headers: Mapping[str, str], proxy: str | None = None
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=0, force_close=True),
        headers={"Accept": "application/json", "User-Agent": "pumice", **headers},
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=proxy,
    )


async def download(
    session: aiohttp.ClientSession,
    url: str,
    timeout_s: float,
    max_bytes: int,
    secret: str = "",
    shared: SizeLimit | None = None,
) -> bytes:
    """`secret` is kept out of errors, even if the server sends it back."""
    body, limit = bytearray(), shared or SizeLimit()
    try:
        async with asyncio.timeout(timeout_s), session.get(url, allow_redirects=False) as response:
            async for chunk in response.content.iter_any():
                limit.append(body, chunk, max_bytes)
    except TimeoutError:
        raise SourceError(f"no full answer within {timeout_s:g} s") from None
    except aiohttp.ClientHttpProxyError as error:
        raise SourceError(f"the proxy answered with HTTP {error.status}") from None
    except aiohttp.ClientResponseError:
        raise SourceError("the answer is not HTTP") from None
    except (aiohttp.ClientError, OSError, UnicodeError) as error:
        is_untrusted = isinstance(error, aiohttp.ClientConnectorCertificateError)
        kind = UntrustedError if is_untrusted else SourceError
        raise kind(f"no answer: {excerpt(_without(secret, _cause(error)))}") from None
    if response.status != 200:
        raise _refusal(response, body, secret)
    return bytes(body)


def decode(body: bytes, kind: type[T], meaning: str) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise SourceError(f"the answer is not {meaning}: {excerpt(str(error))}") from None


def _refusal(response: aiohttp.ClientResponse, body: bytearray, secret: str) -> SourceError:
    status = response.status
    if 300 <= status < 400:
        # The query of a login page differs each time, and may hold a credential.
        target = quoted(_without(secret, response.headers.get("Location", "")).partition("?")[0])
        return SourceError(f"HTTP {status}: redirects are not followed; it redirected to {target}")
    kind = DeniedError if status in (401, 403) else SourceError
    return kind(f"HTTP {status}: {excerpt(_without(secret, _complaint(body)))}".strip(": "))


def _without(secret: str, text: str) -> str:
    return text.replace(secret, "[token]") if secret else text


class _Complaint(msgspec.Struct):
    error: str = ""
    message: str = ""


def _complaint(body: bytearray) -> str:
    try:
        found = decode(bytes(body), _Complaint, "an error")
    except SourceError:
        return body[: MAX_TOKEN_LENGTH * 2].decode(errors="replace")
    return found.error or found.message


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.InvalidURL):  # Its text may hold a proxy's password.
        return "the address, or the proxy's, is no URL"
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError):
        return str(error)
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


def _check_address(address: str) -> None:
    # What may hold a credential is not repeated.
    if "@" in address or "?" in address or "#" in address:
        raise SourceError("the address may not hold a user, a password, a query or a fragment")
    problem = f"the address {quoted(address)} is not a URL like http://host:port"
    try:
        parts = urlsplit(address)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError as error:
        raise SourceError(f"{problem}: {excerpt(str(error))}") from error
    if not is_usable or " " in address or not address.isprintable():
        raise SourceError(problem)
