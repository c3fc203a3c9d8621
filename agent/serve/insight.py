"""What the last tick saw and decided. It never changes, so any thread may read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from agent.model.explanation import Explanation
from agent.model.mode import Mode
from agent.model.observation import Observation
from agent.model.plan import Offer, Plan
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Statement
from agent.policy.decide import explain
from agent.policy.options import Feature
from agent.policy.situation import Situation
from agent.policy.state import State
from netqos.model import Status

# Evictions and offers are sent together with a patch of the Node.
_NEED_THE_NODE = {Feature.EVICTION, Feature.OVERSUBSCRIPTION}


@dataclass(frozen=True)
class Insight:
    observation: Observation
    situation: Situation
    plan: Plan | None  # In a dry run, the rehearsed one. None without a configuration.
    state: State
    statements: tuple[Statement, ...] = ()  # All that was true on that tick.
    network: Status = field(default_factory=Status)

    @property
    def snapshot(self) -> Snapshot:
        return self.observation.snapshot

    @cached_property
    def explanation(self) -> Explanation:
        return explain(self.snapshot, self.situation, self.state, self.plan)

    def warnings(self, event: EventReason | None = None) -> list[Statement]:
        found = (each for each in self.statements if each.is_standing_warning)
        return [each for each in found if event in (None, each.event)]

    @property
    def offers(self) -> Mapping[str, Offer]:
        """What the policies decided, by resource name. An agent that cleans up has no offers."""
        is_leaving = self.situation.mode is Mode.CLEANING_UP
        return self.plan.node.offers if self.plan and not is_leaving else {}

    @property
    def features(self) -> frozenset[Feature]:
        """Those that are in force or, in a dry run, rehearsed."""
        active = self.situation.active
        return active - _NEED_THE_NODE if self.situation.mode is Mode.NODE_MISSING else active

    @property
    def sold_resources(self) -> frozenset[str]:
        """Those of which the operator expects an offer."""
        config, is_active = self.situation.config, self.situation.mode is Mode.ACTIVE
        if config and is_active and Feature.OVERSUBSCRIPTION in self.features:
            return frozenset(config.oversubscription.resources)
        return frozenset()
