"""What the policies remember from one tick to the next."""

from msgspec import Struct, field

from agent.model.mode import Mode
from agent.policy.cgroup.planner import Planned
from agent.policy.cgroup.throttle import ThrottleState
from agent.policy.cpu.back_off import BackOffState
from agent.policy.cpu.minimum import NO_PEAK, MinimumState
from agent.policy.cpu.starvation import StarvationState
from agent.policy.floor import Handover
from agent.policy.memory.reserve import ShortageState
from agent.policy.offer import OfferState
from agent.policy.pressure.state import PressureState


class State(Struct, frozen=True):
    offer: OfferState = field(default_factory=OfferState)
    requested: Mode = Mode.ACTIVE  # The mode under which the rest was gathered.
    pressure: PressureState | None = None  # None while eviction is off.
    throttle: ThrottleState = field(default_factory=ThrottleState)
    shortage: ShortageState = field(default_factory=ShortageState)
    starvation: StarvationState = field(default_factory=StarvationState)
    back_off: BackOffState = field(default_factory=BackOffState)
    cpu_peak: MinimumState = NO_PEAK
    planned: Planned = field(default_factory=Planned)
    handover: Handover = field(default_factory=Handover)
    limited_uids: frozenset[str] = frozenset()  # Of LC and HLS pods that keep their batch limits.
    withdrawn_at: float | None = None
    emergency_order_at: float | None = None
    shortage_just_ended: bool = False

    @property
    def may_evict(self) -> bool:
        """Whether the cause of the last evictions still stands."""
        if self.withdrawn_at is not None or self.starvation.is_evicting:
            return True
        if self.pressure is None or self.shortage_just_ended:
            return False
        return self.shortage.since is not None or any(self.pressure.hits.values())
