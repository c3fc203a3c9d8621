"""Decides how many cores batch work gives up, so that each service's wait stays within the bound.

Taking a few cores can be worse than taking none, since services then crowd on to those few. So the
search comes from the safe side: it takes many at once, and returns them while the waits allow. A
step down is a trial, which the next reading keeps or takes back.

No counter says whom a thread waited for. What a pod still waits when batch work is down to one core
is its own, and no core is kept from batch work for that.
"""

import math
from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from agent.config.sections import Config
from agent.model.causes import ServiceWaited
from agent.model.snapshot import Cores, Snapshot, Wait
from agent.model.statement import Statement, note
from agent.policy.cpu import core_order, load
from agent.policy.cpu.load import Load

_RESTING_READING_S, _SEARCHING_READING_S = 5, 2
_MOST_WATCHED = 4
# In multiples of the bound: under the first a core is returned, and over the second many are taken.
_AMPLE, _FAR_OVER = 0.6, 2
_FIRST_HOLD_S, _LONGEST_HOLD_S = 30, 480
# What was measured with no core or with all cores taken is measured again after this.
_MEMORY_S = 600
_OWN_WAIT_NOISE_RATIO = 0.25
_LOAD_STEP_RATIO = 0.1  # Of the node.
_LOAD_NOISE_CORES = 0.15
_CROWDED_FROM_RATIO = 0.65  # Services that keep their own cores this busy queue on them.


class Blame(StrEnum):
    """Of a wait that is over the bound. Metrics and status show these values."""

    BATCH = "batch"
    OTHER = "other"
    UNCHECKED = "unchecked"


class OwnWait(Struct, frozen=True):
    percent: float
    at: float


class Untaken(Struct, frozen=True):
    """The last reading with no core taken."""

    at: float = -math.inf
    online_millicores: int = 0
    percents: Mapping[str, float] = {}


class BackOffState(Struct, frozen=True):
    """Cores are masks of CPUs, and the mappings are by pod UID."""

    taken: tuple[int, ...] = ()  # The last one is returned first.
    before_trial: tuple[int, ...] = ()
    changed_at: float = -math.inf
    cause: ServiceWaited | None = None  # Of the last core that was taken.
    left_percent: int = 100  # Of the shared CPUs, at the last count that lasted.
    measured_at: float = -math.inf
    online_millicores: int = 0  # At that reading, or after a fall since.
    is_searching: bool = False
    causes: Mapping[str, Blame] = {}  # Of the pods over the bound, the longest wait first.
    watched: tuple[str, ...] = ()  # These pods are in every reading.
    own: Mapping[str, OwnWait] = {}
    untaken: Untaken = Untaken()
    hold_s: float = 0  # How long the last failure put off the next trial.
    trial_at: float = -math.inf

    @property
    def cpus(self) -> int:
        return sum(self.taken)

    @property
    def next_reading_at(self) -> float:
        return self.measured_at + (
            _SEARCHING_READING_S if self.is_searching else _RESTING_READING_S
        )


def may_act(config: Config) -> bool:
    return config.cpu_qos.back_off and not config.mode.pause


def advance(
    state: BackOffState, snapshot: Snapshot, config: Config, is_idle: bool
) -> tuple[BackOffState, list[Statement]]:
    """`is_idle` tells whether a CPU that runs batch work looks idle to a waking service."""
    waits, cores, used = snapshot.waits, snapshot.cores, load.of(snapshot)
    assert waits
    is_acting = may_act(config) and bool(snapshot.roster.live_batch)
    if state.changed_at > -math.inf and not is_acting:
        state = BackOffState(measured_at=state.measured_at, causes=state.causes, own=state.own)
    if cores and (shared := core_order.still_shared(state.taken, cores)) != state.taken:
        state = replace(state, taken=shared, before_trial=(), changed_at=snapshot.now)
    has_risen = (
        used is not None and is_acting and _is_step(used.online - state.online_millicores, used)
    )
    if waits.measured_at == state.measured_at:
        if used and _is_step(state.online_millicores - used.online, used):
            state = replace(state, online_millicores=used.online)
        return replace(state, is_searching=True) if has_risen else state, []

    search = _Search(state, snapshot, config.cpu_qos.max_wait_percent, used)
    if is_acting and cores and used and cores.count > 1 and search.is_informed:
        search.step(cores, used, is_idle)
    after = replace(
        search.state,
        measured_at=waits.measured_at,
        online_millicores=used.online if used else state.online_millicores,
        is_searching=has_risen or search.state.taken != state.taken,
        causes=search.causes(),
        watched=search.watched(),
    )
    return after, search.notes


def _is_step(change_millicores: int, used: Load) -> bool:
    return change_millicores > used.size * _LOAD_STEP_RATIO


def _in_cores(millicores: int, cores: Cores) -> float:
    return millicores * cores.count / (cores.shared.bit_count() * 1000)


class _Search:
    """One step of the search, from one reading."""

    def __init__(
        self, state: BackOffState, snapshot: Snapshot, bound_percent: int, used: Load | None
    ) -> None:
        assert snapshot.waits
        self._snapshot, self._now, self._bound = snapshot, snapshot.now, bound_percent
        self._batch_millicores = used.batch if used else math.inf
        self._known = {pod.uid: pod.reference for pod in snapshot.roster.live_online}
        # Pods take turns in being read, and a reading from before a change says nothing of it.
        self._waits = {
            uid: wait
            for uid, wait in snapshot.waits.pods.items()
            if uid in self._known and wait.since >= state.changed_at and wait.is_noticeable
        }
        self._percents = {
            uid: wait.percent for uid, wait in self._waits.items() if self._could_be_batchs(wait)
        }
        # A watched pod whose threads are all new has no figure yet, which is not one of zero.
        self.is_informed = all(u in snapshot.waits.pods for u in state.watched if u in self._known)
        self.is_informed |= self._worst(self._percents, state.own)[0] > 1
        own = {
            uid: replace(each, percent=min(each.percent, 2 * self._percent_of(uid, each.percent)))
            for uid, each in state.own.items()
            if uid in self._known and self._now - each.at < _MEMORY_S
        }
        self.state, self._was_trial = replace(state, own=own), bool(state.before_trial)
        self.notes: list[Statement] = []

    def step(self, cores: Cores, used: Load, is_idle: bool) -> None:
        state, most = self.state, cores.count - 1
        # Services would crowd on to too few cores, and batch work has less than one left anyway.
        if not is_idle and _in_cores(used.online, cores) > most + _LOAD_NOISE_CORES:
            most = 0
        if not state.taken:
            self._note_untaken(used)
        excess, worst = self._worst(self._percents, self.state.own)
        if state.taken and not most:
            self._try((), "since services use more than those")
        elif excess > 1 and state.before_trial and most:
            self._hold(is_failure=bool(state.taken) or len(state.before_trial) == 1)
            self._take(core_order.still_shared(state.before_trial, cores), worst)
        elif excess > 1 and len(state.taken) < most:
            count = min(most, self._more(excess, cores, used, is_idle))
            self._take(core_order.extended(state.taken, count, cores, self._waited_on()), worst)
        else:
            if excess > 1:
                self._note_own_waits()
            self._return_what_is_not_needed(cores, used, is_idle)

    def causes(self) -> dict[str, Blame]:
        over = [uid for uid, wait in self._waits.items() if wait.percent > self._bound]
        return {
            uid: self._cause(uid) for uid in sorted(over, key=lambda u: -self._waits[u].percent)
        }

    def watched(self) -> tuple[str, ...]:
        """Those that wait the longest, or did so before any core was taken."""
        own = self.state.own
        excess = {
            uid: max(
                self._excess(uid, percent, own), self._excess(uid, self._percents.get(uid, 0), own)
            )
            for uid, percent in {**self._percents, **self.state.untaken.percents}.items()
            if uid in self._known
        }
        near = [uid for uid in excess if excess[uid] > _AMPLE]
        return tuple(sorted(near, key=lambda uid: -excess[uid])[:_MOST_WATCHED])

    def _more(self, excess: float, cores: Cores, used: Load, is_idle: bool) -> int:
        count = len(self.state.taken)
        if count and excess < _FAR_OVER:
            self._hold(is_failure=True)
            more = math.ceil(cores.count / 8)
        else:
            more = (cores.count - count) // 2 if count else 1
        # Unless batch threads look idle, services use only the taken cores, and need spare ones.
        online_cores = _in_cores(used.online, cores)
        return max(count + more, math.ceil(online_cores if is_idle else 2 * online_cores + 0.5))

    def _return_what_is_not_needed(self, cores: Cores, used: Load, is_idle: bool) -> None:
        state, untaken = self.state, self.state.untaken
        fewer = state.taken[: -math.ceil(len(state.taken) / 8)]
        # Such a trial is sure to fail, and to hurt for as long as it lasts.
        crowds = not is_idle and 0 < len(fewer) * _CROWDED_FROM_RATIO < _in_cores(
            used.online, cores
        )
        fall = untaken.online_millicores - used.online
        is_over = any(percent > self._bound for percent in self._percents.values())
        is_outdated = (
            self._now - untaken.at >= _MEMORY_S
            or _is_step(fall, used)
            or (is_over and _is_step(-fall, used))
        )
        if state.taken and (is_outdated or self._worst(untaken.percents, state.own)[0] <= 1):
            self.state = replace(state, hold_s=0, trial_at=-math.inf)
            self._try((), "to see whether services still need them")
        elif (
            state.taken
            and not crowds
            and self._now >= state.trial_at
            and self._worst(self._percents, state.own)[0] < _AMPLE
        ):
            self._try(fewer, "since no service waits long")
        else:
            left_percent = 100 - 100 * state.cpus.bit_count() // cores.shared.bit_count()
            self.state = replace(state, before_trial=(), left_percent=left_percent)

    def _note_untaken(self, used: Load) -> None:
        own = dict(self.state.own)
        for uid, each in own.items() if self._was_trial else ():
            own[uid] = replace(each, percent=min(each.percent, self._percent_of(uid, each.percent)))
        untaken = Untaken(self._now, used.online, self._percents)
        self.state = replace(self.state, own=own, untaken=untaken)

    def _note_own_waits(self) -> None:
        own = dict(self.state.own)
        for uid, percent in self._percents.items():
            if self._excess(uid, percent, own) > 1:
                own[uid] = OwnWait(percent, self._now)
                message = (
                    f"it waits for a CPU {percent:.0f}% of the time even with batch work down "
                    "to one core, so no core is taken for that much of its wait"
                )
                self.notes.append(note(self._known[uid], message))
        self.state = replace(self.state, own=own)

    def _hold(self, is_failure: bool) -> None:
        """Each failure puts the next trial off for twice as long."""
        if is_failure:
            hold_s = min(max(2 * self.state.hold_s, _FIRST_HOLD_S), _LONGEST_HOLD_S)
            self.state = replace(self.state, hold_s=hold_s, trial_at=self._now + hold_s)

    def _take(self, taken: tuple[int, ...], uid: str) -> None:
        cause = ServiceWaited(self._known[uid])
        self.state = replace(
            self.state, taken=taken, before_trial=(), changed_at=self._now, cause=cause
        )
        message = (
            f"it waited for a CPU {self._percents[uid]:.0f}% of the time, so batch work is kept "
            f"off {len(taken)} core(s)"
        )
        self.notes.append(note(self._known[uid], message))

    def _try(self, taken: tuple[int, ...], why: str) -> None:
        before = self.state.taken
        self.state = replace(self.state, taken=taken, before_trial=before, changed_at=self._now)
        message = f"batch work gets {len(before) - len(taken)} core(s) back, {why}"
        self.notes.append(note(self._snapshot.node.reference, message))

    def _worst(
        self, percents: Mapping[str, float], own: Mapping[str, OwnWait]
    ) -> tuple[float, str]:
        found = (
            (self._excess(u, each, own), u) for u, each in percents.items() if u in self._known
        )
        return max(found, default=(0, ""))

    def _excess(self, uid: str, percent: float, own: Mapping[str, OwnWait]) -> float:
        """The part of a wait that is not the pod's own, in multiples of the bound."""
        own_percent = own[uid].percent if uid in own else 0
        return (percent - own_percent) / (self._bound + own_percent * _OWN_WAIT_NOISE_RATIO)

    def _percent_of(self, uid: str, unknown: float) -> float:
        assert self._snapshot.waits
        wait = self._snapshot.waits.pods.get(uid)
        return wait.percent if wait else unknown

    def _could_be_batchs(self, wait: Wait) -> bool:
        """Batch work can keep a thread waiting only for as long as it runs itself."""
        return self._batch_millicores >= wait.longest_ms_per_s / 2

    def _waited_on(self) -> int:
        mask = 0
        for uid, percent in self._percents.items():
            if self._excess(uid, percent, self.state.own) > 1:
                mask |= self._waits[uid].cpus
        return mask

    def _cause(self, uid: str) -> Blame:
        if uid not in self._percents or self._excess(uid, self._percents[uid], self.state.own) <= 1:
            return Blame.OTHER
        return Blame.BATCH if self._was_trial else Blame.UNCHECKED
