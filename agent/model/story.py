"""The decisions that are kept on the node, so that `pumice why` can tell them later."""

from enum import StrEnum

from msgspec import Struct

VERSION = 1


class Kind(StrEnum):
    EVICTED = "evicted"
    EVICTION_REFUSED = "eviction-refused"
    TAINTED = "tainted"
    UNTAINTED = "untainted"
    CLAMPED = "clamped"  # Kept from growing while memory is short.
    THROTTLED = "throttled"  # Held under its own CPU limit, or kept off some cores.
    RELEASED = "released"  # From either of those two.
    LIMITED = "limited"  # To its own batch limits.
    NOT_CONVERTED = "not-converted"
    WARNING = "warning"
    NOTE = "note"


class Record(Struct, frozen=True):
    """One line of the journal. Its keys are public."""

    version: int
    time: float  # Unix time.
    kind: str
    pod: str  # As namespace/name. Empty if it is about the node.
    uid: str
    what: str
    why: str
    figures: dict[str, int] = {}
    cause: str = ""  # Of an eviction or a hold, as metrics name it.
    beneficiary: str = ""  # The online pod that an eviction made room for, as namespace/name.


class Excerpt(Struct, frozen=True):
    """The answer to /decisions."""

    version: int
    node: str
    entries: tuple[Record, ...]  # Oldest first.
