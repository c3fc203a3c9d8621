"""What a trace of means does not show: rollouts, short spikes of memory, and nodes replaced."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from kube.durations import DAY_S

# A new replica takes its memory at the first, and the old one has gone at the second.
_REPLICA_STARTS_S, _ROLLOUT_S, _SPIKE_S = 10, 60, 45


class Phase(Enum):
    CALM = auto()
    REPLICA_STARTS = auto()
    BOTH_REPLICAS = auto()
    SPIKE = auto()
    NEW_NODE = auto()  # It takes no time.


class Change(NamedTuple):
    at_s: float  # Since the replay began.
    phase: Phase


def rollout(at_s: float, length_s: float = _ROLLOUT_S) -> list[Change]:
    started = Change(at_s + min(_REPLICA_STARTS_S, length_s / 2), Phase.BOTH_REPLICAS)
    return [Change(at_s, Phase.REPLICA_STARTS), started, Change(at_s + length_s, Phase.CALM)]


def spike(at_s: float, length_s: float = _SPIKE_S) -> list[Change]:
    return [Change(at_s, Phase.SPIKE), Change(at_s + length_s, Phase.CALM)]


@dataclass(frozen=True)
class Rates:
    """Each is for one node."""

    rollouts_per_day: float = 0
    spikes_per_day: float = 0
    node_life_s: float | None = None  # None is for ever.

    def __call__(self, total_s: float, seed: float) -> Sequence[Change]:
        """At random times, which are the same in every replay of one trace."""
        dice, found = random.Random(seed), list[list[Change]]()
        for per_day, make in ((self.rollouts_per_day, rollout), (self.spikes_per_day, spike)):
            count = int(per_day * total_s / DAY_S + dice.random())
            found += (make(dice.uniform(0, total_s)) for _ in range(count))
        if life_s := self.node_life_s:
            first_s = dice.uniform(0.5, 1.5) * life_s  # A fleet's nodes do not all go together.
            times_s = (first_s + n * life_s for n in range(int(total_s // life_s) + 1))
            found += ([Change(at_s, Phase.NEW_NODE)] for at_s in times_s)
        return list(_one_after_another(sorted(found, key=lambda each: each[0].at_s)))


def _one_after_another(events: Iterable[list[Change]]) -> Iterator[Change]:
    free_at = 0.0
    for changes in events:
        delay_s = max(0, free_at - changes[0].at_s)
        yield from (Change(at_s + delay_s, phase) for at_s, phase in changes)
        free_at = changes[-1].at_s + delay_s + _REPLICA_STARTS_S
