"""What the last tick saw and decided. It never changes, so any thread may read it."""

from dataclasses import dataclass

from agent.config.sections import Config
from agent.model.plan import Notice, Plan
from agent.model.snapshot import Snapshot
from agent.policy.mode import Mode
from agent.policy.options import Feature, Options, active_features
from agent.policy.state import State


@dataclass(frozen=True)
class Insight:
    snapshot: Snapshot
    options: Options
    config: Config | None  # With the node's annotations. None until one has been valid.
    config_error: str | None
    mode: Mode
    is_cleaning_up: bool
    plan: Plan | None  # None without a configuration, and while cleaning up.
    state: State
    notices: tuple[Notice, ...]

    @property
    def features(self) -> set[Feature]:
        """The features in force. A dry run has those that it rehearses."""
        if self.plan is None or self.config is None:
            return set()
        active = active_features(self.options, self.config, self.snapshot.node.labels)
        # Evictions and offers are sent together with a patch of the Node.
        blocked = {Feature.EVICTION, Feature.OVERSUBSCRIPTION}
        return active - blocked if self.mode is Mode.NODE_MISSING else active
