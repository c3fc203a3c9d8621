"""Runs the agent's policies on a trace, beside a queue of batch jobs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from agent.apply.token_bucket import TokenBucket
from agent.config.sections import Config, CpuThrottling
from agent.model.names import CPU, MEMORY, OVERSUBSCRIPTION_LABEL, TAINT_KEY
from agent.model.node import NodeView, Stored
from agent.model.plan import EvictionOrder, NodeGoal
from agent.model.snapshot import Amounts, Memory, Snapshot, Usage
from agent.policy.decide import decide
from agent.policy.options import Options
from agent.policy.situation import Situation
from agent.policy.state import State
from cgroups.model import MemoryUse
from ctl.simulate.events import Change, Phase
from ctl.simulate.jobs import Jobs
from ctl.simulate.model import WAIT, Outcome, Scenario, Span, Trace
from ctl.simulate.service import Service
from ctl.simulate.tally import Tally
from kube.objects import Reference

_BYTES_PER_CORE = 4 * 2**30
# In percent of the node. Each sample halves what a policy that follows idle use has yet to take in.
_SETTLED_WITHIN_PERCENT = 0.5
_LONGEST_RISE_S = 100
# A shorter span would never settle. It gets one tick, except under pressure.
_SHORT_SPAN_S = 150
_SHORTAGE_STEP_S = 2


def replay(
    trace: Trace, scenario: Scenario, options: Options, *, every_tick: bool = False
) -> Outcome:
    """Replays one node. Ticks are left out while nothing changes, unless `every_tick` is set."""
    spans = trace.spans()
    total_s = sum(span.duration_s for span in spans)
    has_memory = trace.memory_percent is not None
    highest = max(trace.memory_percent) if trace.memory_percent else None
    node = _Node(scenario, options, highest, total_s, every_tick)
    for span, phase in _cut(spans, scenario.changes(total_s, sum(trace.cpu_percent))):
        if phase is Phase.NEW_NODE:
            node.renew()
        else:
            node.live_through(span, phase if has_memory else Phase.CALM)
    return node.tally.outcome()


def _cut(spans: Sequence[Span], changes: Sequence[Change]) -> Iterator[tuple[Span, Phase]]:
    """The spans in pieces, each of which has one phase."""
    ahead, now, phase = list(reversed(changes)), 0.0, Phase.CALM
    for span in spans:
        ends_at = now + span.duration_s
        while now < ends_at:
            while ahead and ahead[-1].at_s <= now:
                if (new := ahead.pop().phase) is Phase.NEW_NODE:
                    yield span, new
                else:
                    phase = new
            until = min(ends_at, ahead[-1].at_s) if ahead else ends_at
            time_s = span.time_s + span.duration_s - (ends_at - now)
            yield span._replace(time_s=time_s, duration_s=until - now), phase
            now = until


class _Node:
    def __init__(
        self,
        scenario: Scenario,
        options: Options,
        highest_memory_percent: float | None,
        total_s: float,
        every_tick: bool,
    ) -> None:
        self._scenario, self._options = scenario, options
        self.now = 0.0
        self._every_tick, self._short_span_ends_at = every_tick, 0.0
        self._size = {CPU: scenario.cores * 1000, MEMORY: scenario.cores * _BYTES_PER_CORE}
        job = {CPU: max(1, self._amount(CPU, scenario.job_percent))}
        if highest_memory_percent is not None:
            job[MEMORY] = self._amount(MEMORY, scenario.memory_percent_of_job)
        self._jobs = Jobs(
            job, scenario.job_s, scenario.demand_percent / scenario.job_percent, options
        )
        # The service that is rolled out requests twice the most that it uses.
        request_percent = 2 * (highest_memory_percent or 0) * scenario.rolled_out_percent / 100
        self._service = Service(self._amount(MEMORY, min(request_percent, 45)), options)
        labels = {OVERSUBSCRIPTION_LABEL: "true"}
        node = Reference("Node", "")
        self._view = NodeView(node, "", labels, {}, (), self._size, self._size, Stored())
        self._new_view, self._phase = self._view, Phase.CALM
        self._state, self._situation = State(), Situation.of(options, None, labels, {})
        self._bounds: dict[str, int] = {}  # How many jobs the wait budget admits, if it binds.
        self._batch_millicores = 0  # The most that services' use and waits leave.
        self._rate = TokenBucket(options.max_evictions_per_minute, lambda: self.now)
        self._config: Config | None = None
        self._online: Amounts = {}
        self._usage: Usage | None = None
        self._settled_at = 0.0
        self._ticked_at = -math.inf
        self.tally = Tally(scenario, total_s)

    def renew(self) -> None:
        """The node is replaced by one that has the same services, and no history."""
        for uid in list(self._jobs.uids):
            self.tally.evict(self._jobs.remove(uid))
        self._view, self._state, self._usage = self._new_view, State(), None
        self._unsettle(100)

    def live_through(self, span: Span, phase: Phase) -> None:
        online = {CPU: self._amount(CPU, span.cpu_percent)}
        if span.memory_percent is not None:
            online[MEMORY] = self._online_memory(span.memory_percent, phase)
            span = span._replace(memory_percent=100 * online[MEMORY] / self._size[MEMORY])
        self._bound_by_waits(span)
        is_event, self._phase = Phase.CALM is not phase or phase is not self._phase, phase
        if is_event:
            self._settled_at, self._short_span_ends_at = self.now + min(span.duration_s, 60), 0
        if online != self._online:
            moves = (abs(online[r] - self._online.get(r, 0)) / self._size[r] for r in online)
            self._online = online
            self._unsettle(100 * max(moves))
        if phase is Phase.SPIKE and self._usage:  # The agent sees memory fall between its ticks.
            self._decide(self._situation, self._usage)
        if span.duration_s < _SHORT_SPAN_S and not (self._every_tick or is_event):
            self._short_span_ends_at = self.now + span.duration_s
        jobs, began_at, ends_at = self._jobs, self.now, self.now + span.duration_s
        per_percent = self._size[CPU] / 100
        while self.now < ends_at:
            time_s = span.time_s + self.now - began_at
            given = self._scenario.config_at(time_s)
            if given is not self._config and given != self._config:
                self._situation = Situation.of(self._options, given, self._view.labels, {})
                self._unsettle(100)
            self._config, config = given, self._situation.config or given
            if self.now >= (tick_at := self._next_tick_at(config)):
                self._tick(config)
                tick_at = self._next_tick_at(config)
            pace = self._pace()
            finish_at = self.now + jobs.work_until_next_finish_s() / pace if pace else math.inf
            arrival_at = jobs.next_arrival_at(self.now)
            until = min(ends_at, tick_at, finish_at, arrival_at)
            batch = len(jobs.pods) * jobs.size[CPU] * pace / per_percent
            self.tally.spend(time_s, until - self.now, span, len(jobs.pods), batch)
            self.tally.note_bound(until - self.now, span, jobs.fits, batch)
            finished = jobs.work((until - self.now) * pace)
            self.now = until
            if finished or until == arrival_at:
                for length_s in finished:
                    self.tally.complete(length_s)
                # The floor falls before the scheduler can refill the node.
                running = len(jobs.pods) + len(finished)
                if self._usage:
                    self._decide(self._situation, self._usage)
                self._follow_jobs(running)

    def _online_memory(self, percent: float, phase: Phase) -> int:
        scenario, usual = self._scenario, self._amount(MEMORY, percent)
        each = round(usual * scenario.rolled_out_percent / 100)
        more = self._service.enter(self.now, phase, each)
        more += self._amount(MEMORY, scenario.spike_percent) if phase is Phase.SPIKE else 0
        return max(usual, min(usual + more, self._size[MEMORY]))

    def _bound_by_waits(self, span: Span) -> None:
        scenario, idle = self._scenario, 100 - span.cpu_percent
        config = scenario.config_at(span.time_s).cpu_qos
        is_held = scenario.host and config.enable and config.back_off
        left = scenario.host.batch_percent(span.cpu_percent) if scenario.host and is_held else idle
        self._batch_millicores, self._bounds = self._amount(CPU, left), {}
        if left <= idle - scenario.job_percent:
            self._bounds[WAIT] = int(left / scenario.job_percent)

    def _unsettle(self, change_percent: float) -> None:
        """Keeps every tick until the policy has taken the change in."""
        config, samples = self._situation.config or Config(), 1.0
        if not self._situation.policy.trusts_offer or config.cpu_throttling.enable:
            samples = max(1, math.log2(max(1, change_percent / _SETTLED_WITHIN_PERCENT)))
        until = self.now + (math.ceil(samples) - 1) * config.oversubscription.sample_interval_s
        self._settled_at = max(self._settled_at, until, math.nextafter(self._ticked_at, math.inf))

    def _follow_jobs(self, earlier_count: int) -> None:
        if change := abs(len(self._jobs.pods) - earlier_count):
            self._unsettle(change * self._scenario.job_percent)

    def _next_tick_at(self, config: Config) -> float:
        if self._usage is None:  # The agent has just started.
            return self.now
        if self._state.shortage.since is not None:
            return max(self.now, self._ticked_at + _SHORTAGE_STEP_S)
        section = config.oversubscription
        step_s = math.gcd(config.evicting.monitor_interval_s, section.sample_interval_s)
        if self._ticked_at >= self._settled_at and not self._every_tick:
            # It stays on the grid of the ticks that are left out.
            return self._ticked_at + step_s * math.ceil(
                self._situation.policy.settled_step_s / step_s
            )
        due_at = max(self._ticked_at + step_s, math.ceil(self.now / step_s) * step_s)
        if self._short_span_ends_at > due_at and not self._is_under_pressure(config):
            # The last tick of the span, so that the time since the one before had this use.
            return max(due_at, (math.ceil(self._short_span_ends_at / step_s) - 1) * step_s)
        return due_at

    def _is_under_pressure(self, config: Config) -> bool:
        count, each, hits = len(self._jobs.pods), self._jobs.size, self._hits()
        thresholds = self._situation.policy.thresholds(config)
        return self._is_closed() or any(
            hits.get(r) or (amount + count * each[r]) * 100 >= self._size[r] * thresholds[r].high
            for r, amount in self._online.items()
            if count and r in thresholds
        )

    def _is_closed(self) -> bool:
        return self._state.pressure is not None and self._state.pressure.is_closed

    def _hits(self) -> Mapping[str, int]:
        return self._state.pressure.hits if self._state.pressure else {}

    def _tick(self, config: Config) -> None:
        situation, running = self._situation, len(self._jobs.pods)
        if config.cpu_throttling.enable:
            section = _per_tick(config.cpu_throttling, self.now - self._ticked_at)
            paced = msgspec.structs.replace(config, cpu_throttling=section)
            situation = replace(situation, config=paced)
        self._ticked_at, self._usage = self.now, self._measure()
        self._decide(situation, self._usage)
        self._follow_jobs(running)
        if (running and any(self._hits().values())) or (
            self._is_closed() and not self._view.tainted
        ):
            self._unsettle(0)

    def _decide(self, situation: Situation, usage: Usage) -> None:
        """Plays the API server and the scheduler. An eviction wakes the agent again at once."""
        has_evicted, work_s = True, self._jobs if situation.policy.readings.work else None
        while has_evicted:
            pods, reading = self._jobs.pods + self._service.pods, self._service.reading
            snapshot = Snapshot(
                self.now, self._view, pods, usage, self._memory(), reading, work_s=work_s
            )
            (plan, _), self._state = decide(snapshot, situation, self._state)
            assert plan, "the simulated agent has a configuration"
            self._publish(plan.node)
            has_evicted = bool(plan.evictions) and self._evict(plan.evictions)
        if not self._view.tainted:
            self._jobs.fill(self.now, self._view.allocatable, self._bounds)

    def _publish(self, goal: NodeGoal) -> None:
        view = self._view
        amounts = self._size | {n: o.value for n, o in goal.offers.items() if o.value is not None}
        if (amounts, goal.tainted, goal.stored) != (view.capacity, view.tainted, view.stored):
            taints = ({"key": TAINT_KEY, "effect": "NoSchedule"},) if goal.tainted else ()
            self._view = replace(
                view, taints=taints, capacity=amounts, allocatable=amounts, stored=goal.stored
            )

    def _evict(self, orders: tuple[EvictionOrder, ...]) -> bool:
        victims: set[str] = set()
        for order in orders:
            freed = sum(each.frees for each in order.candidates if each.reference.uid in victims)
            for victim in (each for each in order.candidates if each.reference.uid not in victims):
                if order.needed is not None and freed >= order.needed:
                    break
                if not order.is_emergency:
                    if not self._rate.has_room():
                        break
                    self._rate.take()
                victims.add(victim.reference.uid)
                freed += victim.frees
        for uid in sorted(victims):
            self.tally.evict(self._jobs.remove(uid))
        return bool(victims)

    def _memory(self) -> Memory | None:
        """Returns None for a trace that has no memory."""
        if MEMORY not in self._online:
            return None
        each = self._jobs.size[MEMORY]
        available = self._size[MEMORY] - self._online[MEMORY] - len(self._jobs.pods) * each
        jobs = dict.fromkeys(self._jobs.uids, MemoryUse(each, each, 0))
        return Memory(available, jobs, online=self._service.use)

    def _pace(self) -> float:
        """Returns the share of their request that the jobs get after online work."""
        if not (wanted := len(self._jobs.pods) * self._jobs.size[CPU]):
            return 1
        left = self._batch_millicores
        if caps := self._state.throttle.caps:
            left = min(left, sum(caps.values()) * len(self._jobs.pods) // len(caps))
        return max(0, min(1, left / wanted))

    def _measure(self) -> Usage:
        pods, each, pace = self._jobs.pods, self._jobs.size, self._pace()
        if pace < 1:
            each = {**each, CPU: int(each[CPU] * pace)}
        used = {r: amount + len(pods) * each[r] for r, amount in self._online.items()}
        return Usage(self.now, used, dict.fromkeys(self._jobs.uids, each), runnable=self._jobs)

    def _amount(self, resource: str, percent: float) -> int:
        return round(self._size[resource] * percent / 100)


def _per_tick(config: CpuThrottling, tick_s: float) -> CpuThrottling:
    """Scales the budget's rise, which is per second, to a simulated tick of several."""
    growth = (1 + min(config.recover_limit_percent, 1000) / 100) ** min(tick_s, _LONGEST_RISE_S)
    return msgspec.structs.replace(config, recover_limit_percent=round((growth - 1) * 100))
