"""Why a pod is evicted or held back, as data. This is the only place where a cause is worded."""

from enum import Enum
from typing import ClassVar

from msgspec import Struct

from agent.model.names import CPU, MEMORY
from agent.model.wording import amount
from kube.objects import Reference

# The messages of the `Evicted` event are Volcano's, since users' alerts match on them.
_PRESSURE = "Evict offline pod due to {} resource pressure"


class RetirementSign(Enum):
    UNNEEDED = "cluster-autoscaler finds the node unneeded"
    REMOVED = "cluster-autoscaler is removing the node"
    NO_SERVICES = "the node runs no service, and Karpenter would remove it but for batch work"
    IN_THE_WAY = "Karpenter would remove or replace the node but for batch work"


class Cause(Struct, frozen=True):
    label: ClassVar[str]  # Metrics count by it, and the journal keeps it.

    def __str__(self) -> str:
        return self.words(names_pods=True)

    @property
    def anonymous(self) -> str:
        return self.words(names_pods=False)

    def words(self, names_pods: bool) -> str:
        raise NotImplementedError


class EvictionCause(Cause, frozen=True):
    @property
    def event_message(self) -> str:
        raise NotImplementedError


class HighUse(EvictionCause, frozen=True):
    """A resource's use has been over the policy's threshold for several checks."""

    resource: str
    percent: int
    checks: int
    threshold_percent: int
    target_percent: int
    needed: int = 0  # To get down to the target.
    freeable: int = 0
    online_percent: int = 0

    @property
    def event_message(self) -> str:
        return _PRESSURE.format(self.resource)

    @property
    def threshold(self) -> str:
        raise NotImplementedError

    def words(self, names_pods: bool) -> str:
        text = (
            f"{self.resource} use is {self.percent}%, and was at or above {self.threshold} "
            f"in {self.checks} checks in a row"
        )
        if not self.needed:
            return text
        if self.online_percent >= self.threshold_percent:
            alone = f"online use alone is {self.online_percent}%"
            return f"{text}; {alone}, so BE pods should run elsewhere"
        verb = "reach" if self.freeable >= self.needed else "get closer to"
        freed = amount(self.resource, min(self.needed, self.freeable))
        return f"{text}; {freed} must go to {verb} {self.target_percent}%"


class OverWatermark(HighUse, frozen=True):
    label = "watermark"

    @property
    def threshold(self) -> str:
        return f"the high watermark of {self.threshold_percent}%"


class OverCeiling(HighUse, frozen=True):
    label = "ceiling"

    @property
    def threshold(self) -> str:
        points = self.threshold_percent - self.target_percent
        return f"{self.threshold_percent}%, {points} points over the ceiling,"


class MemoryShort(EvictionCause, frozen=True, kw_only=True):
    """Memory is about to run out."""

    needed_bytes: int = 0  # Set once pods are evicted for it.

    @property
    def event_message(self) -> str:
        return _PRESSURE.format(MEMORY)

    def _with_need(self, text: str) -> str:
        return f"{text}; {amount(MEMORY, self.needed_bytes)} must go" if self.needed_bytes else text


class ReserveTouched(MemoryShort, frozen=True):
    label = "reserve"
    available_bytes: int
    reserve_bytes: int

    def words(self, names_pods: bool) -> str:
        return self._with_need(
            f"only {amount(MEMORY, max(0, self.available_bytes))} of memory was available, "
            f"less than the reserve of {amount(MEMORY, self.reserve_bytes)}"
        )


class ServiceNeedsMemory(MemoryShort, frozen=True):
    label = "service-needs-memory"
    pod: Reference
    bytes_per_s: int | None  # None for a pod that has just arrived.
    claimed_bytes: int
    free_bytes: int

    def words(self, names_pods: bool) -> str:
        rate = self.bytes_per_s
        what = f"grows by {amount(MEMORY, rate)} a second" if rate else "has arrived"
        return self._with_need(
            f"{_name(self.pod, names_pods)} {what}: online pods may take "
            f"{amount(MEMORY, self.claimed_bytes)} more of what they request, and only "
            f"{amount(MEMORY, max(0, self.free_bytes))} is free"
        )


class Starved(EvictionCause, frozen=True):
    label = "starvation"
    seconds: int
    percent_of_request: int

    @property
    def event_message(self) -> str:
        return "Evict offline pod due to cpu starvation"

    def words(self, names_pods: bool) -> str:
        return (
            f"it has wanted CPU for {self.seconds} s and got under {self.percent_of_request}% of "
            "its request, so it should run elsewhere"
        )


class OfferWithdrawn(EvictionCause, frozen=True):
    label = "oversubscription-off"

    @property
    def event_message(self) -> str:
        return "Evict offline pod due to node overSubscription is turned off"

    def words(self, names_pods: bool) -> str:
        return "it uses batch resources, and oversubscription is turned off"


class NodeRetires(EvictionCause, frozen=True):
    label = "node-retires"
    sign: RetirementSign

    @property
    def event_message(self) -> str:
        return "Evict offline pod due to node removal"

    def words(self, names_pods: bool) -> str:
        return self.sign.value


class PodEvicted(Cause, frozen=True):
    """An eviction that was long refused has gone through, which closes the node again."""

    label = "eviction"
    pod: Reference

    def words(self, names_pods: bool) -> str:
        return f"{_name(self.pod, names_pods)} was evicted"


class ServiceWaited(Cause, frozen=True):
    label = "service-waited"
    pod: Reference

    def words(self, names_pods: bool) -> str:
        return f"{_name(self.pod, names_pods)} waited for a CPU beside batch work"


class CpuPeak(Cause, frozen=True):
    label = "cpu-peak"

    def words(self, names_pods: bool) -> str:
        return "services want all the CPU, and BE pods still have to start, answer probes and end"


class CpuBudget(Cause, frozen=True):
    label = "cpu-budget"
    online_millicores: int
    left_millicores: int
    threshold_percent: int
    is_rising: bool = False

    def words(self, names_pods: bool) -> str:
        text = (
            f"online pods use {amount(CPU, self.online_millicores)} and leave "
            f"{amount(CPU, self.left_millicores)} under {self.threshold_percent}%"
        )
        return f"the budget is rising gradually; {text}" if self.is_rising else text


EVICTION_CAUSES = (
    OverWatermark,
    OverCeiling,
    ReserveTouched,
    ServiceNeedsMemory,
    Starved,
    OfferWithdrawn,
    NodeRetires,
)
HOLD_CAUSES = (ReserveTouched, ServiceNeedsMemory, ServiceWaited, CpuPeak, CpuBudget)


def _name(pod: Reference, names_pods: bool) -> str:
    return str(pod) if names_pods else "a pod"
