"""What the agent is to do just now, as one value: colocate, rehearse, undo, or only look on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from agent.config.sections import Config
from agent.model.mode import Mode
from agent.model.snapshot import Snapshot
from agent.policy import modes
from agent.policy.given import Given
from agent.policy.modes.base import Policy
from agent.policy.options import Feature, Options, active_features
from agent.policy.overrides import with_annotations


@dataclass(frozen=True)
class Situation:
    mode: Mode
    requested: Mode  # By the operator: active, paused or a dry run. `mode` may override it.
    options: Options
    config: Config | None  # With the node's annotations. None until one has been valid.
    policy: Policy
    active: frozenset[Feature] = frozenset()  # A dry run has those that it rehearses.
    annotation_problems: tuple[str, ...] = ()
    why_other_policy: str | None = None  # Set if `policy` stands in for the one that was chosen.

    @classmethod
    def of(
        cls,
        options: Options,
        config: Config | None,
        labels: Mapping[str, str],
        annotations: Mapping[str, str],
        is_cleaning_up: bool = False,
        has_node: bool = True,
    ) -> Self:
        """The agent, doctor and simulate all ask here, so that they agree."""
        annotated, problems = with_annotations(config or Config(), annotations)
        policy, why_other = modes.chosen(options, annotated)
        requested = Mode.PAUSED if annotated.mode.pause else Mode.ACTIVE
        if options.dry_run or annotated.mode.dry_run:
            requested = Mode.DRY_RUN  # One that is paused rehearses the pause.
        if is_cleaning_up:
            return cls(Mode.CLEANING_UP, requested, options, config and annotated, policy)
        if config is None:
            idle = Mode.OBSERVING if requested is Mode.ACTIVE else requested
            return cls(idle, requested, options, None, policy)
        mode = Mode.NODE_MISSING if requested is Mode.ACTIVE and not has_node else requested
        active = active_features(options, annotated, labels)
        return cls(mode, requested, options, annotated, policy, active, problems, why_other)

    def given(self, snapshot: Snapshot) -> Given:
        return Given(snapshot, self.config or Config(), self.options, self.active)
