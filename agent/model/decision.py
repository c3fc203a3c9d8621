"""What the agent did and why, as data. The log, events, metrics and `status` all render these."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from agent.model.story import Kind
from kube.objects import Reference


class Importance(Enum):
    FREQUENT = auto()  # Too often to be shown one by one.
    ROUTINE = auto()  # Comes with every pod and every change in use.
    NOTABLE = auto()
    WARNING = auto()
    ERROR = auto()


class Action(Enum):
    """Each has what it writes to, if anything; how much it matters; and its wording."""

    SET = "cgroup", Importance.ROUTINE, "{old} -> {new}"
    ADJUST = "cgroup", Importance.FREQUENT, "{old} -> {new}"
    RECLAIM = "cgroup", Importance.NOTABLE, "reclaim {mebibytes}Mi"
    SIGNAL = "cgroup", Importance.NOTABLE, "{verb} {processes} process(es)"
    RESCHEDULE = "cgroup", Importance.ROUTINE, "make {threads} thread(s) {how}"
    RESCHEDULE_MORE = "cgroup", Importance.FREQUENT, "make {threads} more thread(s) {how}"
    TUNE = "cgroup", Importance.NOTABLE, "{old} -> {new}"
    MARK = "node", Importance.NOTABLE, "{changes}"  # The taint, the label or the annotation.
    OFFER = "node", Importance.ROUTINE, "{changes}"
    EVICT = "eviction", Importance.NOTABLE, "evict with {grace_s} s of grace"
    SHAPE = "network", Importance.NOTABLE, "{what}"
    MOVE_CAP = "network", Importance.FREQUENT, "{what}"
    SHARE_CAP = "network", Importance.ROUTINE, "share a cap of {low} to {high}{unit}"
    THROTTLE = None, Importance.ROUTINE, "BE pods may use {millicores}m together"
    UNTHROTTLE = None, Importance.NOTABLE, "no BE pod is throttled any more"
    RECORD = None, Importance.FREQUENT, "{message}"  # Sums up writes that the log has already.
    INFORM = None, Importance.NOTABLE, "{message}"
    WARN = None, Importance.WARNING, "{message}"
    REFUSE = None, Importance.ERROR, "{message}"

    def __init__(self, target: str | None, importance: Importance, wording: str) -> None:
        self.target, self.importance, self.wording = target, importance, wording


class Result(StrEnum):
    DONE = "done"
    FAILED = "failed"
    DRY_RUN = "dry_run"
    DEFERRED = "deferred"  # By the rate limit.


class Event(NamedTuple):
    """The Kubernetes event that goes with a decision."""

    subject: Reference
    reason: str
    message: str
    warning: bool = True


@dataclass(frozen=True)
class Decision:
    action: Action
    subject: Reference | None
    figures: Mapping[str, int | str]
    reason: str = ""
    part: str = ""  # Of the subject, worded to follow it.
    event: Event | None = None
    is_standing: bool = False  # A condition that `status` lists among its warnings.
    kind: Kind | None = None  # With one, it is kept on the node.
    result: Result = Result.DONE
    time: float = field(default_factory=time.time)

    @property
    def is_shown(self) -> bool:
        """Whether the log and `status` have it. Failures are reported once they persist."""
        is_rare = self.action.importance is not Importance.FREQUENT
        return self.result is Result.DRY_RUN or (self.result is Result.DONE and is_rare)

    @property
    def what(self) -> str:
        text, is_dry = self.action.wording.format_map(self.figures), self.result is Result.DRY_RUN
        if is_dry and self.action.importance is Importance.FREQUENT:
            text = "adjust"
        if self.subject:
            text = f"{self.subject}{self.part}: {text}"
        return f"dry run: {text}" if is_dry else text
