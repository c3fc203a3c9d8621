"""What one tick found: the snapshot for the policies, and what the appliers need beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.model.snapshot import Snapshot
from agent.model.statement import Statement
from cgroups.tree import Tree


@dataclass(frozen=True)
class Observation:
    snapshot: Snapshot
    tree: Tree | None = None  # None while the pods' cgroups can't be found.
    directories: Mapping[str, str] = field(default_factory=dict)  # By the UID in each one's name.
    has_node: bool = True  # Otherwise the snapshot has the Node as it last was.
    failures: Mapping[str, str] = field(default_factory=dict)  # Of readings, by their source.
    warnings: tuple[Statement, ...] = ()
    config_error: str | None = None
