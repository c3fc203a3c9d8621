"""Most ticks see the same pods as the one before, and need not go through them again."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def remember_last(function: Callable[[*Arguments], Result]) -> Callable[[*Arguments], Result]:
    """For a pure function of values that never change. Unlike lru_cache it hashes nothing."""
    last: tuple[tuple[*Arguments], Result] | None = None

    @wraps(function)
    def remembering(*arguments: *Arguments) -> Result:
        nonlocal last
        known = last
        result = known[1] if known and known[0] == arguments else function(*arguments)
        last = arguments, result  # The newest objects, which the next call compares by identity.
        return result

    return remembering
