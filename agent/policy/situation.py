"""What the agent is to do just now, as one value: colocate, rehearse, undo, or only look on."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from msgspec.structs import replace

from agent.config.sections import Config, Policy
from agent.policy.offer import fill
from agent.policy.options import Feature, Options, active_features, policy_of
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
    why_not_fill: str | None = None  # If that was chosen, and `config` has `peak` in its place.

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
        annotated, why_not_fill = with_policy(options, annotated)
        return cls(mode, requested, options, annotated, active, problems, why_not_fill)


def with_policy(options: Options, config: Config) -> tuple[Config, str | None]:
    """The configuration as the chosen policy has it. `fill` relies on CPU priority."""
    if policy_of(options, config) is not Policy.FILL:
        return config, None
    if Feature.CPU_QOS not in options.supported:
        cause = "--supported-features leaves CPUQoS out"
    elif not config.cpu_qos.enable:
        cause = "cpuQosConfig.enable is false"
    else:
        return fill.configured(config), None
    as_peak = replace(config.oversubscription, policy=Policy.PEAK.value)
    why = f"fill behaves as peak, because it needs CPU priority and {cause}"
    return replace(config, oversubscription=as_peak), why
