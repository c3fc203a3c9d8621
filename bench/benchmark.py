"""What a benchmark is."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from lab.agents import Agent
from lab.api import Json
from lab.story import Figure, Say

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

S = TypeVar("S", bound="DataclassInstance")


@dataclass(frozen=True)
class Benchmark(Generic[S]):
    """`measure` gets an agent that is not yet started, on a fresh node, and returns raw results.

    Figures and charts come from those alone. Settings are dataclasses of positive integers.
    """

    name: str
    full: S
    quick: S
    measure: Callable[[Agent, S, Say], Json]
    figures: Callable[[Json], Iterable[Figure]]
    chart: Callable[[Json, Path], None] | None = None
    needs_python: bool = False  # in its pods
    needs_vm: bool = False  # as its node
    prepare: Callable[[], object] = lambda: None  # Before the lab, which has no network.

    def settings(self, quick: bool, changes: Sequence[str]) -> S:
        settings = self.quick if quick else self.full
        for change in changes:
            key, _, value = change.partition("=")
            if key not in asdict(settings):
                raise ValueError(f"{self.name} has no {key!r}, only {', '.join(asdict(settings))}")
            if not value.isdecimal() or not int(value):
                raise ValueError(f"{key} must be a positive integer, not {value!r}")
            settings = replace(settings, **{key: int(value)})
        return settings


def percentile(values: Iterable[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was measured. NaN if there is none."""
    ordered = sorted(values)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)] if ordered else math.nan
