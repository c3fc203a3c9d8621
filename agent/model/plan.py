"""What should be, with the reasons. Appliers turn it into writes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from agent.model.causes import Cause, EvictionCause
from agent.model.node import NodeView, Stored
from agent.model.statement import Statement
from cgroups.knobs import Knob
from cgroups.model import Manner, ProcessId
from kube.objects import Reference
from netqos.model import Shaping


@dataclass(frozen=True, slots=True)
class Setting:
    value: int
    reason: Cause | str
    # What the file holds without any colocation agent. It is restored when the wanted value was
    # already there, left by Volcano or by an agent whose ledger is lost.
    native_value: int
    # A higher value that someone else has set, such as kubelet's own memory.min, stays.
    is_minimum: bool = False
    # Likewise a lower one, such as kubelet's own memory.high.
    is_maximum: bool = False
    # It is written often, so single writes are neither logged nor saved in the ledger.
    is_volatile: bool = False


# By the group's path within its pod, and the knob.
PodSettings = dict[tuple[str, Knob], Setting]


@dataclass(frozen=True, slots=True)
class Yielding:
    """That a pod's threads are to yield. With each new container they are looked at afresh."""

    manner: Manner
    container_ids: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Signals:
    """What is to become of a pod's processes. One that is no longer listed as stopped runs on."""

    stopped: frozenset[ProcessId] = frozenset()
    why_stopped: Cause | str = ""
    why_killed: str = ""  # Set if all its containers' processes are to be killed.


@dataclass(frozen=True, slots=True, eq=False)
class PodPlan:
    settings: PodSettings  # What is not listed is restored.
    # Settings to take back if they are found in force, although the ledger does not have them.
    strays: PodSettings = field(default_factory=dict)
    signals: Signals = Signals()
    warnings: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Offer:
    value: int | None  # None removes the resource.
    reason: str


@dataclass(frozen=True)
class NodeGoal:
    based_on: NodeView
    managed: bool
    stored: Stored
    tainted: bool
    taint_reason: Cause | str
    offers: Mapping[str, Offer]  # By resource name.


@dataclass(frozen=True)
class Victim:
    reference: Reference
    grace_period_s: int
    frees: int
    spares_job: bool = False  # Its Job is not to count it.
    rank: tuple[int, int] = (0, 0)  # No pod goes while one of a lower rank would do.
    is_hog: bool = False  # It has made memory scarce itself.
    work_s: float = 0  # The CPU time that is lost with it, where that is read.
    is_killed: bool = False  # It is deleted, since a disruption budget has nothing left to protect.


@dataclass(frozen=True)
class EvictionOrder:
    """Evict candidates in turn, passing over any that is refused, until `needed` is freed."""

    cause: EvictionCause
    candidates: tuple[Victim, ...]
    needed: int | None  # None takes them all.
    is_emergency: bool = False  # Exempt from the rate limit.
    resource: str = ""  # What `needed` and each victim's `frees` are amounts of.
    beneficiary: Reference | None = None  # The online pod that takes what is freed.


@dataclass(frozen=True, slots=True)
class Reclaim:
    uid: str
    amount_bytes: int


@dataclass(frozen=True)
class Plan:
    node: NodeGoal
    # By pod UID, or TIERS_UID for the cgroups above the pods.
    cgroups: Mapping[str, PodPlan] = field(default_factory=dict)
    # By the UID in the cgroup's name. The threads of a pod that is not listed run as before.
    yielding: Mapping[str, Yielding] = field(default_factory=dict)
    host_features: frozenset[str] = frozenset()  # Of its scheduler. Any others are restored.
    reclaims: tuple[Reclaim, ...] = ()
    evictions: tuple[EvictionOrder, ...] = ()
    may_evict: bool = False  # Otherwise orders that are still waiting are called off.
    recounts: tuple[Reference, ...] = ()  # Pods that have stayed, for their Jobs to count again.
    shaping: Shaping | None = None
    statements: tuple[Statement, ...] = ()  # Warnings, holds and notes.


class Plans(NamedTuple):
    """A dry run has both: it undoes what it must for real, and rehearses the rest."""

    live: Plan | None = None
    rehearsed: Plan | None = None  # Only logged.
