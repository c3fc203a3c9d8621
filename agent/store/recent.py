"""Keeps what the offer was last made from, so that a restart changes no offer.

Its times are on the machine's monotonic clock, so it holds only until the machine restarts.
"""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from agent.model.causes import ServiceNeedsMemory
from agent.policy.history.day import Day
from agent.policy.history.replicas import Replicas
from agent.policy.history.week import Week
from agent.policy.memory.reserve import ShortageState
from agent.policy.memory.room import RoomState
from agent.policy.offer import OfferState
from agent.policy.state import State
from agent.store import statefile

FILE_NAME = "recent.json"
_VERSION = 1


class _Content(statefile.Versioned):
    boot_id: str
    day: Day
    week: Week
    idle: Mapping[str, tuple[int, ...]]
    # The rest is the room that is kept for services.
    requests: Mapping[str, int] | None
    arrivals: Mapping[str, tuple[float, float]]
    kept_until: float | None
    kept_for: frozenset[str]
    cause: ServiceNeedsMemory | None
    replicas: Replicas = Replicas()


class RecentFile:
    """Without a directory, nothing is kept."""

    def __init__(self, directory: Path | None, boot_id: str) -> None:
        self._path, self._boot_id = directory / FILE_NAME if directory else None, boot_id
        self._saved: tuple[object, ...] = ()

    def restored(self, state: State) -> State:
        found = self._path and statefile.load(self._path, _Content, _VERSION)
        if not found or found.boot_id != self._boot_id:
            return state
        if len(found.week.lasting) != len(found.week.hours):  # week.json has the whole of it.
            return state
        room = RoomState(
            found.requests,
            found.arrivals,
            kept_until=-math.inf if found.kept_until is None else found.kept_until,
            kept_for=found.kept_for,
            cause=found.cause,
        )
        offer = OfferState(found.day, found.week, found.idle, replicas=found.replicas)
        return replace(state, offer=offer, shortage=ShortageState(room=room))

    def keep(self, state: State) -> None:
        """Saves after each sample, and when room begins or ceases to be kept."""
        offer, room = state.offer, state.shortage.room
        if self._path is None or offer.sampled_at is None:
            return
        if (news := (offer.sampled_at, room.cause is None, room.kept_for)) == self._saved:
            return
        self._saved, until = news, room.kept_until if math.isfinite(room.kept_until) else None
        kept = room.requests, room.arrivals, until, room.kept_for, room.cause, offer.replicas
        content = _Content(_VERSION, self._boot_id, offer.day, offer.week, offer.idle, *kept)
        with contextlib.suppress(OSError):  # The ledger and the history report a full disk.
            statefile.save(self._path, content, durable=False)
