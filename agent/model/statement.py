"""The one way in which the agent says something: what it did, found or holds, and why.

The log, events, metrics, `status` and the journal each show the statements that concern them.
"""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto

from msgspec import Struct

from agent.model.causes import Cause
from agent.model.story import Kind
from kube.objects import Reference


class Importance(Enum):
    QUIET = auto()  # Too frequent for the log, or a summary of what the log has already.
    ROUTINE = auto()  # Comes with every pod and every change in use.
    NOTABLE = auto()
    WARNING = auto()
    ERROR = auto()


class Target(StrEnum):
    """What a write is made to."""

    CGROUP = "cgroup"
    NODE = "node"
    EVICTION = "eviction"
    POD = "pod"
    NETWORK = "network"


class Result(StrEnum):
    DONE = "done"
    FAILED = "failed"
    DRY_RUN = "dry_run"
    DEFERRED = "deferred"  # By the rate limit.


class EventReason(StrEnum):
    """Users' filters and alerts match on these names."""

    BATCH_BACKED_OFF = "BatchBackedOff"
    BATCH_LIMITS_NOT_ENFORCED = "BatchLimitsNotEnforced"
    BATCH_RESOURCES_WITHOUT_LEVEL = "BatchResourcesWithoutLevel"
    CGROUP_WRITE_FAILED = "CgroupWriteFailed"
    CLEANING_UP = "CleaningUp"
    COLOCATION_CONFIG_PARSE_FAILED = "ColocationConfigParseFailed"
    CONFIG_APPLY_FAILED = "ConfigApplyFailed"
    CONFIG_APPLY_SUCCESS = "ConfigApplySuccess"
    CPU_BURST_UNAVAILABLE = "CPUBurstUnavailable"
    CPU_QOS_UNAVAILABLE = "CPUQoSUnavailable"
    CPU_WEIGHT_NOT_RAISED = "CPUWeightNotRaised"
    EVICTED = "Evicted"
    EVICTION_DETAILS = "EvictionDetails"
    HOST_TUNING_FAILED = "HostTuningFailed"
    INVALID_ANNOTATION = "InvalidAnnotation"
    KILLED_FOR_MEMORY = "KilledForMemory"
    LEDGER_NOT_SAVED = "LedgerNotSaved"
    MEMORY_HIGH_LIFTED = "MemoryHighLifted"
    MEMORY_LIMIT_EXCEEDED = "MemoryLimitExceeded"
    MEMORY_QOS_UNAVAILABLE = "MemoryQoSUnavailable"
    MEMORY_SHORT = "MemoryShort"
    NETWORK_QOS_SKIPPED = "NetworkQoSSkipped"
    NETWORK_QOS_UNAVAILABLE = "NetworkQoSUnavailable"
    NO_EXCLUSIVE_CORES = "NoExclusiveCores"
    NODE_TAINTED = "NodeTainted"
    NODE_UNTAINTED = "NodeUntainted"
    POLICY_UNAVAILABLE = "FillUnavailable"
    READING_FAILED = "ReadingFailed"
    SHAPING_NOT_UNDONE = "ShapingNotUndone"
    SUSPICIOUS_BATCH_RESOURCE = "SuspiciousBatchResource"

    @property
    def is_warning(self) -> bool:
        return self not in (self.CONFIG_APPLY_SUCCESS, self.EVICTION_DETAILS, self.NODE_UNTAINTED)


class Statement(Struct, frozen=True):
    """A plan repeats a statement for as long as it is true, and it is told when it is news."""

    subject: Reference | None
    what: str
    why: Cause | str = ""
    importance: Importance = Importance.NOTABLE
    target: Target | None = None  # Set for a write.
    part: str = ""  # The part of the subject that is written to, worded to follow its name.
    event: EventReason | None = None  # With one, it is sent as a Kubernetes event.
    kind: Kind | None = None  # With one, it is kept in the journal.
    figures: Mapping[str, int] = {}
    beneficiary: Reference | None = None  # The online pod that an eviction makes room for.
    ending: str = ""  # What to say when it stops being true.
    result: Result = Result.DONE
    is_rehearsed: bool = False  # Told in a dry run, which sends no events.
    time: float = 0  # The Unix time at which it was told.

    @property
    def is_shown(self) -> bool:
        """Whether the log and `status` have it. Failures are reported once they persist."""
        is_rare = self.importance is not Importance.QUIET
        return self.result is Result.DRY_RUN or (self.result is Result.DONE and is_rare)

    @property
    def is_standing_warning(self) -> bool:
        return self.event is not None and self.importance is Importance.WARNING

    @property
    def heading(self) -> str:
        """What was done to whom, as the log has it."""
        text, is_dry = self.what, self.result is Result.DRY_RUN
        if is_dry and self.target and self.importance is Importance.QUIET:
            text = "adjust"  # Its figures change with every tick.
        if self.subject:
            text = f"{self.subject}{self.part}: {text}"
        return f"dry run: {text}" if is_dry else text

    @property
    def message(self) -> str:
        return f"{self.what}, because {self.why}" if self.why else self.what

    @property
    def event_message(self) -> str:
        """Names no other pod, since whoever reads events may have no right to know of it."""
        why = self.why.anonymous if isinstance(self.why, Cause) else self.why
        return f"{self.what[:1].upper()}{self.what[1:]}, because {why}" if why else self.what


def warning(subject: Reference, event: EventReason, what: str, why: Cause | str = "") -> Statement:
    """A condition that `status` lists while it lasts, and that is sent as an event once."""
    return Statement(subject, what, why, Importance.WARNING, event=event, kind=Kind.WARNING)


def note(subject: Reference | None, what: str) -> Statement:
    """Something that the agent has found or begun, where no write would show it."""
    return Statement(subject, what, kind=Kind.NOTE)
