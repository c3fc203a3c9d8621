"""What every source gives. All figures are percent of the node's capacity."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from extender.nodes import NodeFacts
from kube.sources.errors import SourceError as SourceError


class Stat(Struct, frozen=True, gc=False):
    now: float  # The newest figure that the source has, which may be the mean.
    mean: float  # Over the window.
    deviation: float = 0


class Reading(Struct, frozen=True, gc=False):
    """Of one node. What is not known is None, never zero."""

    sampled_at: float  # Unix time at which it was measured, which is not when it was fetched.
    cpu: Stat | None = None
    memory: Stat | None = None
    # Only Pumice's agents know the rest. The load without the batch work that would give way:
    online_cpu: Stat | None = None
    online_memory: Stat | None = None
    # How much more batch work fits before the agent would evict; negative if it already would.
    cpu_room: float | None = None
    memory_room: float | None = None
    is_filled: bool = False  # Its agent sells the whole node, and its offer says what fits.


@dataclass(frozen=True)
class Round:
    readings: Mapping[str, Reading]  # By node name. A node that is left out keeps its last one.
    problems: tuple[str, ...] = ()  # Such as a query that gave nothing.


class Source(Protocol):
    @property
    def name(self) -> str:
        """As load-watcher calls it, such as "Prometheus"."""

    def fetch(self, nodes: Mapping[str, NodeFacts]) -> Round:
        """Blocks, in a thread of its own, for a bounded time. Raises SourceError."""
