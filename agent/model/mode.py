"""What the agent as a whole is doing. Metrics, status and doctor show these values."""

from enum import StrEnum


class Mode(StrEnum):
    ACTIVE = "active"  # Only an active agent evicts.
    PAUSED = "paused"
    DRY_RUN = "dry-run"
    CLEANING_UP = "cleaning-up"
    OBSERVING = "observing"  # No configuration has been valid yet.
    NODE_MISSING = "node-missing"
    EXITING = "exiting"  # For the last tick, which nobody gets to see.
