"""Evicts a BE pod that has wanted CPU and got next to none for a long time."""

from collections.abc import Mapping

from msgspec import Struct

from agent.model.causes import Starved
from agent.model.names import CPU
from agent.model.plan import EvictionOrder
from agent.model.workload import Workload
from agent.policy import victims
from agent.policy.given import Given

# While less of the node is withheld, what is left is shared out, and nobody starves.
_BUSY_PERCENT = 80
_STARVED_BELOW_PERCENT = 10  # Of its request.
_ASSUMED_REQUEST_MILLICORES = 500
# A starved pod may get one short turn in a sample, so it is judged over several.
_LEAST_SPELL_S = 60


class Spell(Struct, frozen=True):
    """A time in which one pod has mostly wanted CPU, and hardly got any."""

    since: float
    used: float = 0  # Millicores times seconds.
    asleep_s: float = 0


class StarvationState(Struct, frozen=True):
    sampled_at: float | None = None
    is_busy: bool = False  # The pods are looked at one by one.
    spells: Mapping[str, Spell] = {}  # By pod UID.
    is_closed: bool = False  # No CPU is on offer, or the victims would come straight back.
    is_evicting: bool = False


def advance(
    state: StarvationState, given: Given, withheld_millicores: float, limit_s: int
) -> tuple[StarvationState, EvictionOrder | None]:
    """Judges the pods at one sample of the offer.

    What online work uses is withheld from batch work, and so are the cores that were taken.
    """
    snapshot, name = given.snapshot, given.options.batch_names[CPU]
    usage, now = snapshot.usage, snapshot.now
    allocatable = snapshot.node.allocatable.get(CPU, 0)
    if not (usage and limit_s) or withheld_millicores * 100 < allocatable * _BUSY_PERCENT:
        return StarvationState(now), None
    if usage.runnable is None or not usage.has_each_pod(CPU):
        return StarvationState(now, True, state.spells, state.is_closed), None
    step_s, spells, starved = now - (state.sampled_at or now), {}, []
    for pod in snapshot.roster.live_batch:
        used, is_runnable = usage.pods.get(pod.uid, {}).get(CPU), pod.uid in usage.runnable
        enough = _request(pod, name) * _STARVED_BELOW_PERCENT / 100
        if (spell := state.spells.get(pod.uid)) is None:
            if is_runnable and used is not None and used < enough:
                spells[pod.uid] = Spell(now)
            continue
        spell = Spell(
            spell.since,
            spell.used + (used or 0) * step_s,
            spell.asleep_s + (0 if is_runnable else step_s),
        )
        length_s = now - spell.since
        if spell.used < enough * max(length_s, _LEAST_SPELL_S) and spell.asleep_s <= length_s / 2:
            spells[pod.uid] = spell
            if length_s >= limit_s and spell.used < enough * length_s:
                starved.append(pod)
    ranked = victims.ranked(starved, {}, given.config.evicting.max_grace_period_s)
    after = StarvationState(now, True, spells, state.is_closed or bool(ranked), bool(ranked))
    cause = Starved(limit_s, _STARVED_BELOW_PERCENT)
    return after, EvictionOrder(cause, ranked, None) if ranked else None


def _request(pod: Workload, name: str) -> int:
    return pod.batch_requests.get(name) or pod.cpu_request_millicores or _ASSUMED_REQUEST_MILLICORES
