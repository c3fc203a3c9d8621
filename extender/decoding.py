"""Decodes a caller's JSON, and refuses it before it can take much memory."""

import re
from collections.abc import Iterator
from contextvars import ContextVar
from itertools import count, islice
from typing import TypeVar

import msgspec

from extender import limits
from kube.objects import Pod

Message = TypeVar("Message")

NULL = msgspec.Raw(b"null")

# A comma, an opening bracket, or a whole string, whatever it holds.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[,{\[]')
_counted: ContextVar[Iterator[int]] = ContextVar("counted")


class BadRequestError(Exception):
    """The message says what is wrong with the request."""


class TooLargeError(BadRequestError):
    """A part of the request has more bytes than its limit."""


class Counted(msgspec.Struct, gc=False):
    """An item of which `decode` takes only so many. msgspec's own `max_length` checks too late."""

    def __post_init__(self) -> None:
        check_count(next(_counted.get()), limits.MAX_NODES, "nodes or victims")


def decode(body: bytes | msgspec.Raw, kind: type[Message], path: str = "$") -> Message:
    """`path` says where in the request this part is, for the error."""
    _counted.set(count(1))
    try:
        return msgspec.json.decode(body, type=kind)
    except RecursionError:
        raise BadRequestError("the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = str(error).replace("`$", f"`{path}")
        raise BadRequestError(f"cannot read the request: {cause}") from None


def check_size(size: int, limit: int, part: str) -> None:
    if size > limit:
        stated = f"{limit // limits.MIB} MiB" if limit >= limits.MIB else f"{limit // 1024} KiB"
        raise TooLargeError(f"the request is over the limit of {stated} for {part}")


def check_count(number: int, limit: int, things: str) -> None:
    if number > limit:
        raise BadRequestError(f"the request has more than the limit of {limit} {things}")


def decode_pod(raw: msgspec.Raw) -> Pod:
    check_size(len(raw), limits.MAX_POD_BYTES, "its Pod")
    if len(raw) > limits.MAX_POD_TOKENS:
        tokens = islice(_TOKEN.finditer(bytes(raw)), limits.MAX_POD_TOKENS + 1)
        check_count(sum(1 for _ in tokens), limits.MAX_POD_TOKENS, "JSON tokens in its Pod")
    if raw == NULL:
        raise BadRequestError("the request has no Pod")
    pod = decode(raw, Pod, "$.Pod")
    own = pod.metadata
    check_count(len(pod.all_containers), limits.MAX_CONTAINERS, "containers")
    check_size(sum(map(len, own.annotations.values())), limits.MAX_ANNOTATIONS_BYTES, "annotations")
    # These two are kept after the answer.
    longest = max(len(own.uid), len(own.resource_version))
    check_count(longest, limits.MAX_IDENTIFIER_LENGTH, "characters in a UID or resource version")
    return pod
