"""Finds out whether batch work is what stalls online pods, by giving it less and looking again."""

from dataclasses import dataclass, replace

_SUSTAINED_READINGS = 3
# Under this share of the node, batch work has no more to give.
_NEGLIGIBLE_PERCENT = 5
_HOLD_S = 10
_ACQUITTED_S = 120
# With batch work gone, a stall that is still this much of what it was has another cause.
_UNMOVED_RATIO = 0.7


@dataclass(frozen=True)
class StallState:
    streak: int = 0
    ceiling_millicores: int | None = None
    first_percent: float = 0  # The stall when the ceiling was first set.
    hold_until: float = 0
    # A stall that batch work did not cause; only a worse one counts for a while.
    excused_percent: float = 0
    excused_until: float = 0


def advance(
    state: StallState,
    now: float,
    stall_percent: float,
    threshold_percent: int,
    batch_percent: float,
    batch_millicores: int,
) -> StallState:
    """`stall_percent` is the worst among online pods that were not held by their own limit."""
    excused = state.excused_percent / _UNMOVED_RATIO if now < state.excused_until else 0
    if not threshold_percent or stall_percent < max(threshold_percent, excused):
        holding = now < state.hold_until
        return replace(
            state, streak=0, ceiling_millicores=state.ceiling_millicores if holding else None
        )
    state = replace(state, streak=state.streak + 1)
    if state.streak < _SUSTAINED_READINGS:
        return state
    tightened = state.ceiling_millicores is not None
    if batch_percent >= _NEGLIGIBLE_PERCENT and state.ceiling_millicores != 0:
        halved = min(batch_millicores, state.ceiling_millicores or batch_millicores) // 2
        return replace(
            state,
            ceiling_millicores=halved,
            first_percent=state.first_percent if tightened else stall_percent,
            hold_until=now + _HOLD_S,
        )
    if tightened and stall_percent >= state.first_percent * _UNMOVED_RATIO:
        return StallState(excused_percent=stall_percent, excused_until=now + _ACQUITTED_S)
    return replace(state, hold_until=now + _HOLD_S)
