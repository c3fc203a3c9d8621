"""The report. Its keys are public. Amounts are millicores or bytes; None is unknown or absent."""

from typing import Any

from msgspec import Struct, defstruct

from agent.config.sections import POLICIES
from agent.model.explanation import TaintExplained, UseExplained

VERSION = 1

# Each policy has a key for the terms of its formula, which is null unless it is in force.
_Terms: Any = defstruct(
    "_Terms", [(name, dict[str, Any] | None, None) for name in POLICIES], frozen=True, kw_only=True
)


class Use(UseExplained, frozen=True, kw_only=True):
    allocatable: int | None
    total: int | None
    online: int | None


class Offer(_Terms, frozen=True):  # type: ignore[call-arg,misc]
    name: str
    computed: int | None
    floor: int
    decided: int | None
    published: int | None
    reason: str
    arithmetic: str | None = None


class Throttle(Struct, frozen=True):
    budget_millicores: int
    reason: str


class Waiting(Struct, frozen=True):
    pod: str
    percent: float
    cause: str
    percent_without_batch: float | None  # When batch work was last down to one core.


class Waits(Struct, frozen=True):
    max_percent: int
    over: tuple[Waiting, ...]  # The longest wait first.
    checking: bool  # The last reading changed how many cores are taken.
    taken_cpus: str  # In the kernel's list form.
    taken_because: str | None


class Reserve(Struct, frozen=True):
    reserve_bytes: int
    available_bytes: int | None
    shortage: str | None


class Network(Struct, frozen=True):
    cap_bps: dict[str, int]
    online_bps: dict[str, int]
    problem: str | None


class Hold(Struct, frozen=True):
    kind: str
    message: str


class Pod(Struct, frozen=True):
    namespace: str
    name: str
    level: str | None
    leaving: bool
    cpu_millicores: int | None
    memory_bytes: int | None
    cpu_limit_millicores: int | None
    memory_limit_bytes: int | None
    burst_millicores: int | None
    throttled: bool  # By the kernel, at whichever limit.
    cpu_cap_millicores: int | None
    memory_clamp_bytes: int | None
    frozen: bool
    shaped: bool
    not_shaped_because: str | None
    cpu_wait_percent: float | None = None
    holds: tuple[Hold, ...] = ()


class Victim(Struct, frozen=True):
    pod: str
    priority: int
    frees: int


class StandingWarning(Struct, frozen=True):
    subject: str
    reason: str
    message: str


class Decision(Struct, frozen=True):
    time: str
    level: str
    what: str
    why: str | None
    routine: bool  # A pod's setting, or a new offer.


class Report(Struct, frozen=True):
    version: int
    time: str
    age_seconds: float  # Of the tick that it shows.
    node: str
    mode: str
    paused: bool  # A dry run can be paused too.
    cleaning_up: bool
    configured: bool
    config_error: str | None
    features: tuple[str, ...]
    policy: str
    use: dict[str, Use]
    offers: dict[str, Offer]
    taint: TaintExplained
    throttle: Throttle | None
    memory: Reserve | None
    network: Network | None
    pods: tuple[Pod, ...]
    next_evictions: dict[str, tuple[Victim, ...]]
    warnings: tuple[StandingWarning, ...]
    decisions: tuple[Decision, ...]  # Oldest first.
    waits: Waits | None = None
