"""Decodes the API server's objects so that an odd one fails alone, and can still be named."""

import re
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

Decoded = TypeVar("Decoded")

# Far below any field that Pumice reads, and far from Python's recursion limit.
_DEEPEST_LEVEL = 64
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<opens>[\[{])|(?P<closes>[\]}])')
_MAX_CAUSE_LENGTH = 200


class Identity(msgspec.Struct, rename="camel", frozen=True):
    """The part of an object's metadata that the server itself vouches for."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Identified(msgspec.Struct):
    metadata: Identity = Identity()


@dataclass(frozen=True)
class Unreadable:
    """An object that exists, but that could not be decoded or understood."""

    identity: Identity
    cause: str

    @classmethod
    def of(cls, body: msgspec.Raw, error: Exception) -> Self:
        return cls(identify(body), f"{type(error).__name__}: {error}"[:_MAX_CAUSE_LENGTH])

    def __str__(self) -> str:
        path = "/".join(filter(None, (self.identity.namespace, self.identity.name)))
        return f"cannot read {path or 'an object without a name'} ({self.cause})"


def identify(body: msgspec.Raw) -> Identity:
    """Empty if not even the metadata can be read."""
    try:
        return decode(body, _Identified).metadata
    except (msgspec.DecodeError, ValueError):
        return Identity()


def decode(body: bytes | msgspec.Raw, kind: type[Decoded]) -> Decoded:
    """Go allows 10,000 levels of nesting, which is more than msgspec can even skip."""
    try:
        return msgspec.json.decode(body, type=kind)
    except RecursionError:
        return msgspec.json.decode(_without_deep_values(bytes(body)), type=kind)


def _without_deep_values(body: bytes) -> bytes:
    kept, level, start = bytearray(), 0, 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token.lastgroup == "opens":
            level += 1
            if level == _DEEPEST_LEVEL:
                kept += body[start : token.start()] + b"null"
        elif token.lastgroup == "closes":
            if level == _DEEPEST_LEVEL:
                start = token.end()
            level -= 1
    return bytes(kept) + (body[start:] if level < _DEEPEST_LEVEL else b"")
