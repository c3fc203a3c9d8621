"""What a policy is: it returns offers, evictions and the taint, and can explain them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from msgspec.structs import asdict

from agent.config.sections import RESOURCES, Config, CpuLimits
from agent.model import wording
from agent.model.explanation import Explanation, OfferExplained, TaintExplained, UseExplained
from agent.model.names import CPU, MEMORY
from agent.model.plan import EvictionOrder, NodeGoal, Offer
from agent.model.summary import Prospect
from agent.policy.given import Given
from agent.policy.memory import reserve, room
from agent.policy.options import Feature, Options
from agent.policy.pressure import headroom, relief
from agent.policy.pressure.state import CALM, Thresholds
from agent.policy.state import State


class Readings(NamedTuple):
    """The costly readings that a policy needs, beyond the node's use."""

    host_memory: bool = False
    work: bool = False  # The CPU time of victims, who are then ranked by it.


class Ruling(NamedTuple):
    offers: dict[str, Offer]  # By resource name.
    evictions: Sequence[EvictionOrder]
    is_tainted: bool


class Advice(NamedTuple):
    """What `pumice doctor` says of a resource's online use."""

    detail: str
    fix: str | None = None  # None if all is well.


class Policy(ABC):
    name: ClassVar[str]
    readings: ClassVar[Readings] = Readings()
    cpu_limits: ClassVar[CpuLimits] = CpuLimits.EXACT  # Unless the ConfigMap says.
    dials: ClassVar[Mapping[str, str]]  # By resource, the setting that raises its offer.
    # Whether its offer alone keeps use under the thresholds, so that the node may open early.
    trusts_offer: ClassVar[bool] = True
    # Whether the node may be full without harm, which tells the extender to ignore its load.
    fills_node: ClassVar[bool] = False
    # A replay asks it only this often once it has taken a change in.
    settled_step_s: ClassVar[int] = 150

    def lack(self, options: Options, config: Config) -> str | None:
        """What keeps it from working on this node, if anything."""
        return None

    @abstractmethod
    def thresholds(self, config: Config) -> Thresholds: ...

    @abstractmethod
    def decide(self, given: Given, state: State) -> tuple[Ruling, State]: ...

    @abstractmethod
    def rule(self, config: Config, resource: str) -> str:
        """When a resource's use evicts, in a few words."""

    @abstractmethod
    def advice(self, config: Config, resource: str, online_percent: int) -> Advice: ...

    @abstractmethod
    def batch_capacity(self, given: Given, state: State, resource: str, online: int) -> int | None:
        """How much batch work fits on the node when online use peaks. None if that is unknown."""

    def room(
        self, given: Given, state: State, resource: str, total: int, online: int
    ) -> int | None:
        """How much more batch work the node can take. Under zero, a scheduler should keep away."""
        node, pressed = given.snapshot.node, state.pressure
        allocatable = node.allocatable.get(resource)
        if Feature.EVICTION not in given.active or not allocatable:
            return None
        if (capacity := self.batch_capacity(given, state, resource, online)) is None:
            return None
        room = capacity - (total - online)
        if resource == CPU and Feature.CPU_THROTTLE in given.active:
            # Throttled batch work fills the node, and only online use gets it evicted.
            room = max(room, min(0, capacity))
        is_kept = state.starvation.is_closed if resource == CPU else state.shortage.room.cause
        if node.tainted or (pressed and pressed.is_closed) or is_kept:
            return min(room, -max(1, allocatable // 100))
        if pressed and resource in pressed.scarce:
            return min(room, headroom.cap(pressed, resource) - (total - online))
        return room

    def outlook(self, given: Given, state: State, resource: str) -> Iterator[Prospect]:
        """When the offer is expected to rise, and to what."""
        estimate, pressed, now = (
            state.offer.latest.get(resource),
            state.pressure,
            given.snapshot.now,
        )
        wait_s = room.kept_for_s(state.shortage.room, now) if resource == MEMORY else 0
        if pressed and pressed.is_closed and pressed.held_from is not None:
            wait_s = max(wait_s, pressed.held_from + given.config.evicting.taint_hold_s - now)
        if estimate and wait_s > 0:
            yield Prospect(math.ceil(wait_s), estimate.value)

    def explain(self, given: Given, state: State, goal: NodeGoal | None) -> Explanation:
        return Explanation(
            {r: self._explain_use(given, state, r) for r in RESOURCES},
            {r: self._explain_offer(state, r) for r in RESOURCES},
            self._explain_taint(given, state, goal),
        )

    def _explain_use(self, given: Given, state: State, resource: str) -> UseExplained:
        config, pressed = given.config, state.pressure
        threshold = self.thresholds(config).get(resource)
        return UseExplained(
            self.rule(config, resource),
            relief.percent_used(given).get(resource),
            judges_online_only=resource == CPU and Feature.CPU_THROTTLE in given.active,
            low_percent=threshold.low if threshold else None,
            high_percent=threshold.high if threshold else None,
            high_checks=pressed.hits.get(resource, 0) if pressed else 0,
            high_checks_to_evict=config.evicting.high_usage_count_limit if pressed else None,
        )

    def _explain_offer(self, state: State, resource: str) -> OfferExplained:
        latest, steady = state.offer.latest.get(resource), state.offer.steady.get(resource)
        if latest is None or steady is None or state.offer.estimated_by != self.name:
            return OfferExplained(steady.value if steady else None)
        text = latest.arithmetic(resource)
        now, offered = (wording.amount(resource, each.value) for each in (latest, steady))
        text += f"; steadied at {offered}" if offered != now else ""
        return OfferExplained(steady.value, asdict(latest), text, latest.expected_use)

    def _explain_taint(self, given: Given, state: State, goal: NodeGoal | None) -> TaintExplained:
        snapshot, config, pressed = given.snapshot, given.config, state.pressure
        present, thresholds = snapshot.node.tainted, self.thresholds(config)
        if goal is None:
            why = "without a valid configuration the agent only observes"
            return TaintExplained(present, present, why)
        if pressed is None or not pressed.scarce:
            # An agent that has just started has inherited no cause, and has no reason of its own.
            reason = goal.taint_reason if present or pressed is None else CALM
            return TaintExplained(present, goal.tainted, str(reason))

        scarce, left_s = tuple(sorted(pressed.scarce)), None
        now = {r: f"{percent}%" for r, percent in relief.percent_used(given).items()}
        ways = [
            " and ".join(
                f"{r} use is at or under {thresholds[r].low}% (now {now.get(r, 'unknown')})"
                for r in scarce
            )
        ]
        if pressed.is_closed and pressed.held_from is not None:
            ends_at = pressed.held_from + config.evicting.taint_hold_s
            left_s = max(0, math.ceil(ends_at - snapshot.now))
            ways.append(f"no pod is evicted for another {left_s} s")
        if not pressed.is_closed and pressed.evicted:
            ways[0] += ", and the evicted pods would fit again"
        is_sold = pressed.scarce <= config.oversubscription.resources
        if self.trusts_offer and is_sold and pressed.scarce.isdisjoint(pressed.unmetered):
            ways.append(
                "a later check calls for no eviction, and the published offer admits no more "
                f"{' or '.join(scarce)} than fits"
            )
        stays = None
        has_victims = any(pod.evictable for pod in snapshot.roster.live_batch)
        if pressed.is_closed and state.shortage.since is not None and has_victims:
            enough = reserve.reserve_bytes(snapshot.node, config.memory_qos) * reserve.RELIEVED_FROM
            stays = (
                f"BE pods are evicted and less than {wording.amount(MEMORY, enough)} is available"
            )
        return TaintExplained(
            present, goal.tainted, str(pressed.reason), scarce, stays, tuple(ways), left_s
        )
