"""Metrics from Pumice's agents, in percent of the node's capacity."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from extender.sources.model import Reading, Source, SourceError, Stat
from extender.telemetry.columns import NO_ROW, Answers, Column, Roster, Value
from extender.telemetry.pacing import in_turns

Readings = Callable[[Roster], Mapping[str, Reading]]  # Raises SourceError.

_FIELDS = {
    "pumice_cpu_pressure": "cpu",
    "pumice_memory_pressure": "memory",
    "pumice_cpu_online_pressure": "online_cpu",
    "pumice_memory_online_pressure": "online_memory",
    "pumice_cpu_batch_headroom": "cpu_room",
    "pumice_memory_batch_headroom": "memory_room",
}


class AgentMetrics:
    def __init__(self, readings: Readings) -> None:
        self._readings = readings

    def read(self, metrics: Sequence[str], roster: Roster) -> Answers:
        yield from ((name, Column.of(roster)) for name in metrics if name not in _FIELDS)
        if offered := [name for name in metrics if name in _FIELDS]:
            readings = list(self._readings(roster).items())
            yield from ((name, _column(_FIELDS[name], readings, roster)) for name in offered)


def asking(agents: Source) -> Readings:
    """Asks the agents. One that misses a round keeps its last reading, until that expires."""
    last: dict[str, Reading] = {}

    def readings(roster: Roster) -> Mapping[str, Reading]:
        for name in last.keys() - roster.rows.keys():
            del last[name]
        last.update(agents.fetch(roster.nodes).readings)
        return last

    return readings


def sharing(latest: Callable[[], Mapping[str, Reading]]) -> Readings:
    """Reuses the readings of a load-aware extender that asks the agents anyway."""

    def readings(_: Roster) -> Mapping[str, Reading]:
        if found := latest():
            return found
        raise SourceError("no agent has given a reading lately")

    return readings


def _column(field: str, readings: list[tuple[str, Reading]], roster: Roster) -> Column:
    parts: Iterator[list[Value]] = (
        [
            (roster.rows.get(name, NO_ROW), _latest(figure), reading.sampled_at)
            for name, reading in part
            if (figure := getattr(reading, field)) is not None
        ]
        for part in in_turns(readings)
    )
    return Column.of(roster, parts)


def _latest(figure: Stat | float) -> float:
    return figure.now if isinstance(figure, Stat) else figure
