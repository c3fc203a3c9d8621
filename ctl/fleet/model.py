"""What `pumice fleet --json` prints. Its keys are public. Amounts are millicores or bytes."""

from msgspec import Struct

from agent.model.summary import Requests, Summary, Taint

VERSION = 1


class Concern(Struct, frozen=True):
    kind: str
    message: str


class NodeState(Struct, frozen=True):
    name: str
    reachable: bool
    concerns: tuple[Concern, ...]  # The gravest first.
    taint: Taint | None  # From the Node, if its agent does not answer.
    agent: Summary | None


class Sum(Struct):
    """Of the nodes that answered. The first three only of those that have measured their use."""

    allocatable: int = 0
    used: int = 0
    online: int = 0
    offered: int = 0
    taken: int = 0


class Totals(Struct, frozen=True):
    nodes: int
    need_attention: int
    modes: dict[str, int]  # With "unreachable" and "unheard".
    not_labelled: int  # Further nodes, which have no agent and want none.
    tainted: int
    recent_evictions: int
    services_waiting: int
    cpu: Sum
    memory: Sum
    namespaces: dict[str, Requests]


class PendingPod(Struct, frozen=True):
    namespace: str
    name: str
    cpu: int
    memory: int
    created: str | None


class Fleet(Struct, frozen=True):
    version: int
    time: str
    totals: Totals
    nodes: tuple[NodeState, ...]  # Those that need attention first.
    pending: tuple[PendingPod, ...] | None  # Oldest first. None if pods can't be listed.
    pending_error: str | None
