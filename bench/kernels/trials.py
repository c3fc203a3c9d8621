"""What is tried in a guest, and what it reports. The host and the guest both read this."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

CPUS = 8
SERVICE_PODS = 2
STEP, HIGH = "step", "55%"
RESULT_PREFIX, END_LINE = "result ", "the end"

_STEP_S = 10  # The agent has this long to answer a step.
_SETTLE_S, _SETTLE_WITHOUT_AGENT_S = 15, 1


class SetUp(StrEnum):
    SOLO = "solo"
    NO_AGENT = "no agent"
    INSTALL = "README's install"
    TUNED = "host tuned"

    @property
    def has_agent(self) -> bool:
        return self in (SetUp.INSTALL, SetUp.TUNED)


class Service(Struct, frozen=True):
    threads: int
    work_us: int
    seed_s: float  # Long enough for a p99.
    percent: int = 30  # Of the node, before any step.

    @property
    def name(self) -> str:
        return f"{self.threads} x {self.work_us / 1000:g} ms"

    def interval_us(self, load_percent: int) -> int:
        """Between the requests of one thread, on average."""
        return self.work_us * self.threads * 100 // (load_percent * CPUS)


class Batch(Struct, frozen=True):
    name: str
    pods: int
    processes: int  # In each pod.
    sleep_us: int = 0
    limit_millicores: int | None = None


class Phase(Struct, frozen=True):
    load: str  # Empty while the set-up settles.
    percent: int
    seconds: float


class Trial(Struct, frozen=True):
    """One set of pods, which lives through all its phases. Each phase has a seed of its own."""

    set_up: SetUp
    service: Service
    batch: Batch | None
    phases: tuple[Phase, ...]


class Sample(Struct, frozen=True):
    """What one phase measured. Use is in percent of the node."""

    set_up: SetUp
    service: Service
    batch: str
    load: str
    latencies_us: list[int]
    service_percent: float
    batch_percent: float
    agent_percent: float
    batch_cpus: int  # At its end.


SHORT, USUAL, FEW = Service(12, 300, 2), Service(12, 2000, 4), Service(4, 8000, 4)
LIGHT = Service(4, 8000, 4, percent=10)  # It needs no help.
SPINNING = Batch("spinning", pods=4, processes=4)
WAKING = Batch("waking", pods=4, processes=5, sleep_us=800)
LIMITED = Batch("limited", pods=5, processes=3, limit_millicores=1000)

# A service, the batch work beside it, and whether its load then steps up.
Pairing = tuple[Service, Batch, bool]
FULL: tuple[Pairing, ...] = (
    (USUAL, SPINNING, True),
    (USUAL, WAKING, False),
    (USUAL, LIMITED, False),
    (SHORT, WAKING, True),
    (FEW, SPINNING, False),
    (LIGHT, SPINNING, False),
)
QUICK: tuple[Pairing, ...] = ((Service(12, 2000, 1), SPINNING, False),)


def trials(set_up: SetUp, pairings: tuple[Pairing, ...], seeds: int) -> Iterator[Trial]:
    if set_up is SetUp.SOLO:
        for service in dict.fromkeys(service for service, _, _ in pairings):
            steps = any(steps for each, _, steps in pairings if each == service)
            yield Trial(set_up, service, None, _phases(set_up, service, steps, seeds))
    else:
        for service, batch, steps in pairings:
            yield Trial(set_up, service, batch, _phases(set_up, service, steps, seeds))


def _phases(set_up: SetUp, service: Service, steps: bool, seeds: int) -> tuple[Phase, ...]:
    """With no agent nothing answers a step, so the high load stands for it."""
    settle_s = _SETTLE_S if set_up.has_agent else _SETTLE_WITHOUT_AGENT_S
    low = service.percent
    phases = [Phase("", low, settle_s), *[Phase(f"{low}%", low, service.seed_s)] * seeds]
    if steps:
        phases.append(Phase(STEP, 55, _STEP_S) if set_up.has_agent else Phase("", 55, settle_s))
        phases += [Phase(HIGH, 55, service.seed_s)] * seeds
    return tuple(phases)
