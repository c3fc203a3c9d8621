"""The order of writes that the kernel accepts.

It refuses a burst above the quota, whichever of the two is written, and on v1 a child's quota
above its parent's.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from cgroups.knobs import Knob
from cgroups.model import Group, is_tighter


@dataclass(frozen=True, slots=True)
class Write:
    group: Group
    knob: Knob
    value: int
    reason: str
    is_routine: bool = False

    @property
    def old_value(self) -> int:
        return self.group.values[self.knob]

    @property
    def tightens(self) -> bool:
        return is_tighter(self.value, self.old_value)


def in_safe_order(writes: Iterable[Write]) -> list[Write]:
    """Bursts down; limits up, parents first; limits down, leaves first; bursts up.

    OOM_WAIT goes off after the lower memory limit has gone, so that nothing is killed in between.
    """

    def position(write: Write) -> tuple[int, int]:
        if write.knob is Knob.OOM_WAIT:
            return 3, 0
        if write.knob is Knob.BURST:
            return (0 if write.tightens else 3), 0
        return (2, -write.group.depth) if write.tightens else (1, write.group.depth)

    return sorted(writes, key=position)
