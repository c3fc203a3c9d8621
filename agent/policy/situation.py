"""What the agent is to do just now, as one value: colocate, rehearse, undo, or only look on."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from agent.config.sections import Config
from agent.policy.options import Feature, Options, active_features
from agent.policy.overrides import with_annotations


class Mode(StrEnum):
    """Only an active agent evicts. Metrics, status and doctor show these values."""

    ACTIVE = "active"
    PAUSED = "paused"
    DRY_RUN = "dry-run"
    CLEANING_UP = "cleaning-up"
    OBSERVING = "observing"  # No configuration has been valid yet.
    NODE_MISSING = "node-missing"
    EXITING = "exiting"  # For the last tick, which nobody gets to see.


@dataclass(frozen=True)
class Situation:
    mode: Mode
    requested: Mode  # By the operator: active, paused or a dry run. `mode` may override it.
    options: Options
    config: Config | None  # With the node's annotations. None until one has been valid.
    active: frozenset[Feature]  # A dry run has those that it rehearses.
    annotation_problems: tuple[str, ...] = ()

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
        requested = Mode.PAUSED if annotated.mode.pause else Mode.ACTIVE
        if options.dry_run or annotated.mode.dry_run:
            requested = Mode.DRY_RUN  # One that is paused rehearses the pause.
        if is_cleaning_up:
            return cls(Mode.CLEANING_UP, requested, options, config and annotated, frozenset())
        if config is None:
            idle = Mode.OBSERVING if requested is Mode.ACTIVE else requested
            return cls(idle, requested, options, None, frozenset())
        mode = Mode.NODE_MISSING if requested is Mode.ACTIVE and not has_node else requested
        active = active_features(options, annotated, labels)
        return cls(mode, requested, options, annotated, active, problems)
