"""GET requests to a provider, bounded in time and size. No redirect or proxy is followed."""

import asyncio
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import aiohttp
import msgspec

from extender.sources.allowance import MAX_ANSWER_BYTES, Allowance
from extender.sources.model import SourceError

T = TypeVar("T")
Request = tuple[str, Mapping[str, str]]  # Path and query.

_TIMEOUT_S = 10
_MAX_TOKEN_BYTES = 16 * 1024
_MAX_QUOTED = 200


@dataclass(frozen=True)
class Token:
    """A credential, given outright or in a file that may be replaced at any time."""

    text: str = field(default="", repr=False)
    file: Path | None = None

    def read(self) -> str:
        text, origin = self.text, "the token"
        if self.file:
            origin = f"the token file {self.file}"
            try:
                with self.file.open("rb") as file:
                    text = file.read(_MAX_TOKEN_BYTES + 1).decode("utf-8-sig", "replace")
            except OSError as error:
                raise SourceError(f"cannot read {origin}: {error.strerror}") from error
            if not text.strip():
                raise SourceError(f"{origin} is empty")
        if len(text) > _MAX_TOKEN_BYTES or not re.fullmatch(r"[!-~]*", text.strip()):
            raise SourceError(f"{origin} is not one word of ASCII, of at most 16 KiB")
        return text.strip()


@dataclass(frozen=True)
class Trust:
    ca_file: Path | None = None
    is_insecure: bool = False

    def context(self) -> ssl.SSLContext | bool:
        """Made anew for each round, since a CA rotates too."""
        if self.is_insecure or not self.ca_file:
            return not self.is_insecure
        try:
            pem = self.ca_file.read_text("ascii", "ignore")  # Without a BOM, or comments' accents.
            return ssl.create_default_context(cadata=pem or "empty")
        except ssl.SSLError as error:
            raise SourceError(f"the CA file {self.ca_file} holds no PEM certificate") from error
        except OSError as error:
            message = f"cannot read the CA file {self.ca_file}: {error.strerror}"
            raise SourceError(message) from error


@dataclass(frozen=True)
class Endpoint:
    """Raises SourceError when it is made, if the address, token or CA is of no use."""

    address: str
    trust: Trust = Trust()
    token: Token = Token()
    token_header: str = "Authorization"
    token_prefix: str = "Bearer "
    timeout_s: float = _TIMEOUT_S
    max_bytes: int = MAX_ANSWER_BYTES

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
                return SourceError(f"{self.address}: {error}")

        shared = Allowance()
        headers = {self.token_header: self.token_prefix + token} if token else {}
        async with open_session(self.trust.context(), headers) as session:
            return await asyncio.gather(*(one(*request) for request in requests))


def open_session(tls: ssl.SSLContext | bool, headers: Mapping[str, str]) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=0, force_close=True),
        headers={"Accept": "application/json", "User-Agent": "pumice-extender", **headers},
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def download(
    session: aiohttp.ClientSession,
    url: str,
    timeout_s: float,
    max_bytes: int,
    secret: str = "",
    shared: Allowance | None = None,
) -> bytes:
    """`secret` is kept out of errors, even if the server sends it back."""
    body, allowance = bytearray(), shared or Allowance()
    try:
        async with asyncio.timeout(timeout_s), session.get(url, allow_redirects=False) as response:
            async for chunk in response.content.iter_any():
                allowance.append(body, chunk, max_bytes)
    except TimeoutError:
        raise SourceError(f"no full answer within {timeout_s:g} s") from None
    except aiohttp.ClientResponseError:
        raise SourceError("the answer is not HTTP") from None
    except (aiohttp.ClientError, OSError, UnicodeError) as error:
        raise SourceError(f"no answer: {quoted(_cause(error), secret)}") from None
    if 300 <= response.status < 400:
        raise SourceError(f"HTTP {response.status}: redirects are not followed")
    if response.status != 200:
        raise SourceError(f"HTTP {response.status}: {quoted(_complaint(body), secret)}".strip(": "))
    return bytes(body)


def decode(body: bytes, kind: type[T], meaning: str) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise SourceError(f"the answer is not {meaning}: {quoted(str(error))}") from None


def quoted(text: str, secret: str = "") -> str:
    """Someone else's words, fit for one line of a log."""
    text = text.replace(secret, "[token]") if secret else text
    return " ".join("".join(c if c.isprintable() else " " for c in text[:_MAX_QUOTED]).split())


class _Complaint(msgspec.Struct):
    error: str = ""
    message: str = ""


def _complaint(body: bytearray) -> str:
    try:
        found = decode(bytes(body), _Complaint, "an error")
    except SourceError:
        return body[: _MAX_TOKEN_BYTES * 2].decode(errors="replace")
    return found.error or found.message


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError):
        return str(error)
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


def _check_address(address: str) -> None:
    # What may hold a credential is not repeated.
    if "@" in address or "?" in address or "#" in address:
        raise SourceError("the address may not hold a user, a password, a query or a fragment")
    problem = f"the address {address[:_MAX_QUOTED]!r} is not a URL like http://host:port"
    try:
        parts = urlsplit(address)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError as error:
        raise SourceError(f"{problem}: {quoted(str(error))}") from error
    if not is_usable or " " in address or not address.isprintable():
        raise SourceError(problem)
