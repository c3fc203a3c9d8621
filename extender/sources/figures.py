"""What all sources do with a provider's numbers."""

from collections.abc import Mapping, Sequence

from extender.sources.model import Reading, Round, SourceError, Stat

# Use can pass 100% where a Node understates its capacity, but not by this much.
_MAX_PERCENT = 1e6
# Rounding in `1 - idle` gives an idle node a little less than nothing.
_MIN_PERCENT = -5
# Figures that are measured this much before the newest have stopped coming.
MAX_LAG_S = 120

Timed = tuple[float, Stat]


def percent(value: float | None) -> float | None:
    """None for what cannot be a share of a node, such as NaN."""
    return max(0.0, value) if value is not None and _MIN_PERCENT <= value <= _MAX_PERCENT else None


def share(amount: float | None, capacity: int) -> float | None:
    return percent(100 * amount / capacity) if amount is not None and capacity > 0 else None


def round_of(
    cpu: Mapping[str, Timed], memory: Mapping[str, Timed], problems: Sequence[str]
) -> Round:
    """From each resource's figures by node. Raises SourceError if there are none."""
    if not cpu and not memory:
        raise SourceError("; ".join(problems))
    readings = {name: _joined(cpu.get(name), memory.get(name)) for name in {*cpu, *memory}}
    return Round(readings, tuple(problems))


def _joined(cpu: Timed | None, memory: Timed | None) -> Reading:
    """A reading has one time, so a resource that has stopped must not borrow the other's."""
    newest = max(each[0] for each in (cpu, memory) if each)
    cpu, memory = (e if e and newest - e[0] <= MAX_LAG_S else None for e in (cpu, memory))
    sampled_at = min(each[0] for each in (cpu, memory) if each)
    return Reading(sampled_at, cpu[1] if cpu else None, memory[1] if memory else None)
