"""The report. Its keys are public. Amounts are millicores or bytes; None is unknown or absent."""

from msgspec import Struct

VERSION = 1


class Use(Struct, frozen=True):
    allocatable: int | None
    total: int | None
    online: int | None
    judged_percent: int | None  # What is compared with the watermarks.
    judges_online_only: bool
    low_percent: int | None  # `fill` has none for the CPU.
    high_percent: int | None
    high_checks: int
    high_checks_to_evict: int | None  # None while eviction is off.


class Extend(Struct, frozen=True):
    ratio_percent: int
    samples: tuple[int, ...]  # Oldest first.
    weighted_mean: int


class Peak(Struct, frozen=True):
    ceiling: int
    predicted: int
    charged: int
    share_percent: int
    history_seconds: int


class Fill(Struct, frozen=True):
    ceiling: int
    predicted: int  # For the CPU, the typical use.
    charged: int
    allowance: int  # While the history is short.
    history_seconds: int


class Offer(Struct, frozen=True):
    name: str
    extend: Extend | None
    peak: Peak | None
    computed: int | None
    floor: int
    decided: int | None
    published: int | None
    reason: str
    fill: Fill | None = None


class Taint(Struct, frozen=True):
    present: bool
    wanted: bool
    reason: str
    causes: tuple[str, ...] = ()
    stays_while: str | None = None
    lifts_when: tuple[str, ...] = ()  # Any one is enough.
    hold_left_seconds: int | None = None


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


class Victim(Struct, frozen=True):
    pod: str
    priority: int
    frees: int


class Notice(Struct, frozen=True):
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
    taint: Taint
    throttle: Throttle | None
    memory: Reserve | None
    network: Network | None
    pods: tuple[Pod, ...]
    next_evictions: dict[str, tuple[Victim, ...]]
    warnings: tuple[Notice, ...]
    decisions: tuple[Decision, ...]  # Oldest first.
    waits: Waits | None = None
