"""What Volcano's policies share: use over a high watermark evicts, and taints the node."""

from abc import abstractmethod

from msgspec.structs import replace

from agent.config.sections import RESOURCES, Config
from agent.model.causes import OverWatermark
from agent.model.names import CPU, MEMORY
from agent.policy import caps, offer
from agent.policy.given import Given
from agent.policy.history import day
from agent.policy.modes.base import Advice, Policy, Ruling
from agent.policy.offer import Estimate, OfferState
from agent.policy.pressure import relief
from agent.policy.pressure.state import Threshold, Thresholds
from agent.policy.state import State

KEYS = {CPU: "evictingCPU", MEMORY: "evictingMemory"}

_DEAD_BAND_PERCENT = 10
# Every so many samples a smaller change is published too, but not the ripple of a node at rest.
_FINE_EVERY_SAMPLES, _FINE_DEAD_BAND_PERCENT = 6, 1
_TAINTED = dict.fromkeys(RESOURCES, "the node is tainted")


class WatermarkPolicy(Policy):
    @abstractmethod
    def estimates(self, given: Given, state: OfferState) -> dict[str, Estimate]: ...

    def thresholds(self, config: Config) -> Thresholds:
        marks = config.evicting
        return {
            CPU: Threshold(marks.cpu_low, marks.cpu_high, OverWatermark),
            MEMORY: Threshold(marks.memory_low, marks.memory_high, OverWatermark),
        }

    def decide(self, given: Given, state: State) -> tuple[Ruling, State]:
        thresholds = self.thresholds(given.config)
        state, orders = relief.relieve(given, state, thresholds, self.trusts_offer)
        if new := offer.sampled(state.offer, given):
            is_fine = new.sample_count % _FINE_EVERY_SAMPLES == 0
            percent = _FINE_DEAD_BAND_PERCENT if is_fine else _DEAD_BAND_PERCENT
            fresh = self.estimates(given, new)
            new = offer.steadied(new, given, self.name, fresh, lambda _, now: now * percent / 100)
            state = replace(state, offer=new)
        is_tainted = state.pressure is not None and state.pressure.is_closed
        offers = caps.offers(given, state, thresholds, _TAINTED if is_tainted else {})
        return Ruling(offers, orders, is_tainted), state

    def rule(self, config: Config, resource: str) -> str:
        low, high, _ = self.thresholds(config)[resource]
        return f"watermarks {low}% and {high}%"

    def advice(self, config: Config, resource: str, online_percent: int) -> Advice:
        low, high, _ = self.thresholds(config)[resource]
        use, key = f"Online {resource} use is {online_percent}%", KEYS[resource]
        if online_percent >= high:
            return Advice(
                f"{use}, at or over the high watermark of {high}%: every BE pod will be evicted",
                f"If that use is normal, raise both {key} watermarks above it, or use another node",
            )
        if online_percent > low and not self.trusts_offer:
            return Advice(
                f"{use}, over the low watermark of {low}%: after an eviction, the taint stays for "
                "all of taintHoldSeconds, and the offer stays capped until online use itself falls",
                f"If that use is normal, raise {key}LowWatermark above {online_percent}",
            )
        return Advice(f"{use}; the watermarks are {low}% and {high}%")

    def batch_capacity(self, given: Given, state: State, resource: str, online: int) -> int:
        high_percent = self.thresholds(given.config)[resource].high
        peak = max(online, day.predicted(state.offer.day, resource) or 0)
        return given.snapshot.node.allocatable[resource] * high_percent // 100 - peak
