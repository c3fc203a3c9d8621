"""Whether the agent acts and, if not, what keeps it from that."""

from enum import StrEnum

from agent.config.sections import Config


class Mode(StrEnum):
    """Only an active agent evicts. The values are public: metrics, status and doctor show them."""

    ACTIVE = "active"
    PAUSED = "paused"
    DRY_RUN = "dry-run"
    CLEANING_UP = "cleaning-up"
    OBSERVING = "observing"
    NODE_MISSING = "node-missing"


def mode_of(config: Config, has_dry_run_flag: bool) -> Mode:
    """The mode that the operator asks for.

    `config` includes the node's annotations. A dry run that is paused rehearses the pause.
    """
    if has_dry_run_flag or config.mode.dry_run:
        return Mode.DRY_RUN
    return Mode.PAUSED if config.mode.pause else Mode.ACTIVE


def mode_in_force(
    requested: Mode, *, is_cleaning_up: bool, is_configured: bool, has_node: bool
) -> Mode:
    """The mode to report. The agent and doctor both ask here, so that they agree."""
    if is_cleaning_up:
        return Mode.CLEANING_UP
    if requested is not Mode.ACTIVE:
        return requested
    if not is_configured:
        return Mode.OBSERVING
    return Mode.ACTIVE if has_node else Mode.NODE_MISSING
