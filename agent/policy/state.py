"""What the policies remember from one tick to the next."""

from collections.abc import Mapping

from msgspec import Struct, field

from agent.model.mode import Mode
from agent.policy.cgroup.planner import Planned
from agent.policy.cgroup.throttle import ThrottleState
from agent.policy.cpu.back_off import BackOffState
from agent.policy.cpu.minimum import NO_PEAK, MinimumState
from agent.policy.cpu.starvation import StarvationState
from agent.policy.floor import Handover
from agent.policy.memory.emergency import NO_EMERGENCY, EmergencyState
from agent.policy.memory.hogs import NO_HOGS, HogState
from agent.policy.memory.reserve import ShortageState
from agent.policy.offer import OfferState
from agent.policy.pressure.state import PressureState
from agent.policy.retirement import STAYING, Retirement


class State(Struct, frozen=True):
    offer: OfferState = field(default_factory=OfferState)
    requested: Mode = Mode.ACTIVE  # The mode under which the rest was gathered.
    pressure: PressureState | None = None  # None while eviction is off.
    throttle: ThrottleState = field(default_factory=ThrottleState)
    shortage: ShortageState = field(default_factory=ShortageState)
    hogs: HogState = NO_HOGS
    emergency: EmergencyState = NO_EMERGENCY
    starvation: StarvationState = field(default_factory=StarvationState)
    back_off: BackOffState = field(default_factory=BackOffState)
    cpu_peak: MinimumState = NO_PEAK
    planned: Planned = field(default_factory=Planned)
    handover: Handover = field(default_factory=Handover)
    limited_uids: frozenset[str] = frozenset()  # Of LC and HLS pods that keep their batch limits.
    retirement: Retirement = STAYING
    withdrawn_at: float | None = None
    uncounted_since: Mapping[str, float] = {}  # By pod UID.
    shortage_just_ended: bool = False

    @property
    def without_colocation(self) -> "State":
        """What an agent that undoes everything still needs."""
        return State(
            self.offer.history,
            self.requested,
            shortage=self.shortage,
            hogs=self.hogs,
            emergency=self.emergency,
            uncounted_since=self.uncounted_since,
        )

    @property
    def may_evict(self) -> bool:
        """Whether the cause of the last ordinary evictions still stands."""
        if self.withdrawn_at is not None or self.starvation.is_evicting:
            return True
        if self.pressure is None or self.shortage_just_ended:
            return False
        return any(self.pressure.hits.values())
