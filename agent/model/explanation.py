"""How the policy in force accounts for its plan. Routes and commands show it, and add no rule."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct


class UseExplained(Struct, frozen=True):
    """How a resource's use is judged. Percentages are of allocatable."""

    rule: str = ""
    judged_percent: int | None = None
    judges_online_only: bool = False
    low_percent: int | None = None  # None where no use, however high, evicts a pod.
    high_percent: int | None = None
    high_checks: int = 0
    high_checks_to_evict: int | None = None  # None while eviction is off.


class OfferExplained(Struct, frozen=True):
    computed: int | None = None  # By the policy, before any cap and the floor.
    terms: Mapping[str, object] | None = None  # Of the policy's formula.
    arithmetic: str | None = None
    predicted: int | None = None  # The online use that the policy expects.


class TaintExplained(Struct, frozen=True):
    """Its keys are public."""

    present: bool
    wanted: bool
    reason: str
    causes: tuple[str, ...] = ()  # The resources under pressure.
    stays_while: str | None = None
    lifts_when: tuple[str, ...] = ()  # Any one is enough.
    hold_left_seconds: int | None = None


class Explanation(NamedTuple):
    use: Mapping[str, UseExplained]  # By resource, like the offers.
    offers: Mapping[str, OfferExplained]
    taint: TaintExplained
