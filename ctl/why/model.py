"""What `pumice why --json` prints. Its keys are public."""

from msgspec import Struct

VERSION = 1


class Fact(Struct, frozen=True):
    kind: str
    message: str


class Past(Struct, frozen=True):
    time: str
    node: str
    kind: str
    pod: str  # As namespace/name. Empty if it is about the node.
    uid: str
    what: str
    why: str
    figures: dict[str, int]
    cause: str
    beneficiary: str  # The service's pod that an eviction made room for.


class Answer(Struct, frozen=True):
    version: int
    subject: str
    exists: bool
    now: tuple[Fact, ...]
    decisions: tuple[Past, ...]  # Oldest first.
    unreachable: dict[str, str]  # The nodes that may know more, each with the cause.
