"""The answer to /summary: one node's line in `pumice fleet`. Its keys are public.

Anyone who can reach the node may read it. So it has no pod's name, and no reason in words, since
reasons name pods. Amounts are millicores or bytes.
"""

from msgspec import Struct

VERSION = 1
RECENT_S = 3600


class Prospect(Struct, frozen=True):
    """A higher offer that is expected, if online pods go on using what they use now."""

    in_seconds: int
    offered: int


class Share(Struct, frozen=True):
    allocatable: int
    used: int | None  # The mean of half a minute, like `online`.
    online: int | None
    is_sold: bool  # The operator expects an offer.
    offered: int
    taken: int
    outlook: tuple[Prospect, ...] = ()  # The soonest first.


class Taint(Struct, frozen=True):
    causes: tuple[str, ...]  # The resources under pressure.
    age_seconds: int | None


class Requests(Struct):
    pods: int = 0
    cpu: int = 0
    memory: int = 0

    def add(self, other: "Requests") -> None:
        self.pods += other.pods
        self.cpu += other.cpu
        self.memory += other.memory


class Summary(Struct, frozen=True):
    version: int
    node: str
    age_seconds: float  # Of the tick that it shows.
    mode: str
    policy: str
    config_valid: bool
    cpu: Share
    memory: Share
    taint: Taint | None
    recent_evictions: int
    waiting: dict[str, int] | None  # Online pods that wait for a CPU, by the cause.
    cpus_taken: int
    memory_short: bool
    namespaces: dict[str, Requests]  # Of the BE pods that run or will run.
