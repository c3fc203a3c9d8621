"""kube-scheduler's extender messages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress

import msgspec

from extender import limits
from extender.decoding import (
    NULL,
    BadRequestError,
    Counted,
    check_count,
    check_size,
    decode,
    decode_pod,
)
from extender.standing import Standing, standing_of
from kube.objects import Pod

_LONGEST_REASON = 300
_LONGEST_ERROR = 1000


class _NodeList(msgspec.Struct):
    items: msgspec.Raw = NULL


class _Arguments(msgspec.Struct, rename="pascal"):
    """The parts of a call, left undecoded so that each can be measured first."""

    pod: msgspec.Raw = NULL
    nodes: _NodeList | None = None
    node_names: msgspec.Raw = NULL


class _Name(msgspec.Struct, gc=False):
    name: msgspec.Raw


class _Named(Counted):
    metadata: _Name


class Bind(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = msgspec.field(name="PodUID")


@dataclass(frozen=True)
class Request:
    """A call of filter or prioritize."""

    pod: Pod
    standing: Standing
    names: list[str]
    nodes: list[msgspec.Raw] | None  # As they came, without `nodeCacheCapable`.

    def index_of_nominated(self) -> int | None:
        """Returns the place of the pod's nominated node in `names`."""
        name = self.standing.nominated_node
        return self.names.index(name) if name and name in self.names else None


def read_request(body: bytes) -> Request:
    arguments = decode(body, _Arguments)
    pod = decode_pod(arguments.pod)
    standing = standing_of(pod, arguments.pod)
    if arguments.node_names != NULL:
        return Request(pod, standing, _read_names(arguments.node_names), None)
    if arguments.nodes is None:
        raise BadRequestError("the request has neither NodeNames nor Nodes")
    if (items := arguments.nodes.items) == NULL:
        return Request(pod, standing, [], [])
    names = [node.metadata.name for node in decode(items, list[_Named], "$.Nodes.items")]
    check_size(sum(map(len, names)), limits.MAX_NODE_NAMES_BYTES, "node names")
    nodes = decode(items, list[msgspec.Raw])
    return Request(pod, standing, decode(msgspec.json.encode(names), list[str]), nodes)


def _read_names(raw: msgspec.Raw) -> list[str]:
    check_size(len(raw), limits.MAX_NODE_NAMES_BYTES, "node names")
    check_count(bytes(raw).count(b",") + 1, limits.MAX_NODES, "nodes")  # No name has a comma.
    return decode(raw, list[str], "$.NodeNames")


def read_bind(body: bytes) -> Bind:
    check_size(len(body), limits.MAX_BIND_BYTES, "a bind")
    return decode(body, Bind)


def _as_text(message: str) -> str:
    """Makes a message safe for kube-scheduler, which uses it as the format of the pod's event.

    It does not for the pod's condition, so `%%` would be wrong there. A look-alike suits both.
    """
    return message[:_LONGEST_ERROR].replace("%", "\N{FULLWIDTH PERCENT SIGN}")


def as_reason(message: str) -> str:
    """Shortens a reason, since it is repeated for each node and may quote the pod."""
    return _as_text(message[:_LONGEST_REASON])


def filter_reply(request: Request, failed: Mapping[str, str], error: str = "") -> bytes:
    """Lets every node pass but those in `failed`, which has a reason for each."""
    names = request.names
    texts = {reason: as_reason(reason) for reason in set(failed.values())}
    if any(text != reason for reason, text in texts.items()):
        failed = {name: texts[reason] for name, reason in failed.items()}
    reply: dict[str, object] = {
        "Nodes": None,
        "NodeNames": None,
        "FailedNodes": failed,
        "Error": _as_text(error),
    }
    if request.nodes is not None:
        passes = (name not in failed for name in names)
        reply["Nodes"] = {"metadata": {}, "items": list(compress(request.nodes, passes))}
    else:
        reply["NodeNames"] = [name for name in names if name not in failed] if failed else names
    return msgspec.json.encode(reply)


class _HostPriority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


def priorities_reply(names: Iterable[str], scores: Iterable[int]) -> bytes:
    return msgspec.json.encode(list(map(_HostPriority, names, scores)))


def error_reply(message: str) -> bytes:
    return msgspec.json.encode({"Error": _as_text(message)})
