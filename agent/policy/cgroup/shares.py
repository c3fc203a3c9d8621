"""Splits a CPU budget between pods by what they want."""

import math
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Claim:
    weight: int
    demand: float  # Millicores; infinite if the pod would take whatever it gets.
    limit: float = math.inf


def split(budget: int, claims: Mapping[str, Claim]) -> dict[str, int]:
    """Weighted max-min fairness. What no demand takes is spread as headroom, up to the limits."""
    needs = _fill(budget, {uid: (c.weight, min(c.demand, c.limit)) for uid, c in claims.items()})
    spare = budget - sum(needs.values())
    extra = _fill(spare, {uid: (c.weight, c.limit - needs[uid]) for uid, c in claims.items()})
    return {uid: int(needs[uid] + extra[uid]) for uid in claims}


def _fill(budget: float, wants: Mapping[str, tuple[int, float]]) -> dict[str, float]:
    given = {}
    weights = sum(weight for weight, _ in wants.values())
    for uid, (weight, most) in sorted(wants.items(), key=lambda item: item[1][1] / item[1][0]):
        given[uid] = max(0, min(most, budget * weight / weights))
        budget -= given[uid]
        weights -= weight
    return given
