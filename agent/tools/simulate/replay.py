"""Runs the agent's policies on a trace, against an endless queue of batch jobs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import msgspec

from agent.config.sections import Config, CpuThrottling
from agent.model.names import CPU, MEMORY
from agent.model.node import NodeView, Stored
from agent.model.plan import EvictionOrder
from agent.model.snapshot import Amounts, Snapshot, Usage
from agent.policy.cgroup import throttle
from agent.policy.cgroup.throttle import ThrottleState
from agent.policy.eviction.pressure import PressureState, watermarks
from agent.policy.offer import harvest, headroom, oversubscription
from agent.policy.offer.oversubscription import OfferState
from agent.policy.options import Options
from agent.tools.simulate.jobs import Jobs
from agent.tools.simulate.model import Outcome, Scenario, Span, Trace
from agent.tools.simulate.tally import Tally
from kube.objects import Reference

_BYTES_PER_CORE = 4 * 2**30
# After so many samples of the same use, `extend` is within 0.4% of where it will stay.
_SETTLED_AFTER_TICKS = 8
# The policies are then asked less often, until something changes.
_SETTLED_STEP_S = 100
# A shorter span would never settle. It gets one tick, except under pressure.
_SHORT_SPAN_S = 150
_PROGRESS_EVERY_SPANS = 64


def replay(
    trace: Trace,
    scenario: Scenario,
    options: Options,
    on_progress: Callable[[float], None] = lambda _: None,
    *,
    every_tick: bool = False,
) -> Outcome:
    """`on_progress` gets the share that is done. `every_tick` skips no tick, however calm."""
    spans = trace.spans()
    total_s = sum(span.duration_s for span in spans)
    node = _Node(scenario, options, trace.memory_percent is not None, total_s, every_tick)
    for number, span in enumerate(spans):
        node.live_through(span)
        if number % _PROGRESS_EVERY_SPANS == 0:
            on_progress(node.now / total_s)
    on_progress(1)
    return node.tally.outcome()


class _Node:
    def __init__(
        self,
        scenario: Scenario,
        options: Options,
        has_memory: bool,
        total_s: float,
        every_tick: bool,
    ) -> None:
        self._scenario, self._options = scenario, options
        self._settled_after = math.inf if every_tick else _SETTLED_AFTER_TICKS
        self._every_tick, self._short_span_ends_at = every_tick, 0.0
        self._size = {CPU: scenario.cores * 1000, MEMORY: scenario.cores * _BYTES_PER_CORE}
        job = {CPU: max(1, self._amount(CPU, scenario.job_percent))}
        if has_memory:
            job[MEMORY] = self._amount(MEMORY, scenario.memory_percent_of_job)
        self._jobs = Jobs(job, scenario.job_s, options)
        self._view = NodeView(
            Reference("Node", ""), "", {}, {}, (), self._size, self._size, Stored()
        )
        self._published: Mapping[str, int] = {}
        self._offer, self._pressure, self._throttle = OfferState(), PressureState(), ThrottleState()
        self._published_from: object = None
        self._config: Config | None = None
        self._online: Amounts = {}
        self._calm_ticks = 0
        self._ticked_at = -math.inf
        self.now = 0.0
        self.tally = Tally(scenario, total_s)

    def live_through(self, span: Span) -> None:
        online = {CPU: self._amount(CPU, span.cpu_percent)}
        if span.memory_percent is not None:
            online[MEMORY] = self._amount(MEMORY, span.memory_percent)
        if online != self._online:
            self._online, self._calm_ticks = online, 0
        if span.duration_s < _SHORT_SPAN_S and not self._every_tick:
            self._short_span_ends_at = self.now + span.duration_s
        jobs, began_at, ends_at = self._jobs, self.now, self.now + span.duration_s
        cpu_name, per_percent = self._options.batch_names[CPU], self._size[CPU] / 100
        while self.now < ends_at:
            time_s = span.time_s + self.now - began_at
            config = self._scenario.config_at(time_s)
            if config is not self._config and config != self._config:
                self._config, self._calm_ticks = config, 0
            if self.now >= (tick_at := self._next_tick_at(config)):
                self._tick(config)
                tick_at = self._next_tick_at(config)
            pace = self._pace()
            finish_at = self.now + jobs.work_until_next_finish_s() / pace if pace else math.inf
            until = min(ends_at, tick_at, finish_at)
            batch = len(jobs.pods) * jobs.size[CPU] * pace / per_percent
            offer = self._published.get(cpu_name, 0) / per_percent
            self.tally.spend(time_s, until - self.now, span.cpu_percent, batch, offer)
            finished = jobs.work((until - self.now) * pace)
            self.now = until
            if finished:
                self.tally.completed_jobs += finished
                # The floor falls before the scheduler can refill the node.
                running = len(jobs.pods) + finished
                self._publish(config, self._snapshot(pace))
                if not self._pressure.tainted:
                    jobs.fill(self._published)
                if len(jobs.pods) != running:
                    self._calm_ticks = 0

    def _next_tick_at(self, config: Config) -> float:
        step_s = math.gcd(
            config.evicting.monitor_interval_s, config.oversubscription.sample_interval_s
        )
        if (
            self._calm_ticks
            >= self._settled_after * config.oversubscription.sample_interval_s / step_s
        ):
            # It stays on the grid of the ticks that are left out.
            return self._ticked_at + step_s * math.ceil(_SETTLED_STEP_S / step_s)
        due_at = max(self._ticked_at + step_s, math.ceil(self.now / step_s) * step_s)
        if self._short_span_ends_at > due_at and not self._is_under_pressure(config):
            # The last tick of the span, so that the time since the one before had this use.
            return max(due_at, (math.ceil(self._short_span_ends_at / step_s) - 1) * step_s)
        return due_at

    def _is_under_pressure(self, config: Config) -> bool:
        count, each = len(self._jobs.pods), self._jobs.size
        return self._pressure.tainted or any(
            self._pressure.hits.get(r)
            or (amount + count * each[r]) * 100 >= self._size[r] * watermarks(config.evicting, r)[1]
            for r, amount in self._online.items()
            if count
        )

    def _tick(self, config: Config) -> None:
        snapshot, running = self._snapshot(self._pace()), len(self._jobs.pods)
        is_on = config.oversubscription.enable and not (config.mode.pause or config.mode.dry_run)
        is_throttling = is_on and config.cpu_throttling.enable
        if is_throttling:
            section = _per_tick(config.cpu_throttling, self.now - self._ticked_at)
            self._throttle = throttle.advance(self._throttle, snapshot, section)
        elif self._throttle.caps:
            self._throttle = ThrottleState()
        self._ticked_at = self.now
        if config.mode.pause or config.mode.dry_run:
            self._pressure = PressureState()
        else:
            self._pressure, orders = harvest.relieve(
                self._pressure, self._offer, snapshot, config, self._options, is_throttling
            )
            if orders or not config.oversubscription.enable:
                self._evict(orders, everything=not config.oversubscription.enable)
                snapshot = replace(snapshot, pods=self._jobs.pods)
        self._publish(config, snapshot, sample=True)
        if not self._pressure.tainted:
            self._jobs.fill(self._published)
        is_calm = len(self._jobs.pods) == running and not (
            running and any(self._pressure.hits.values())
        )
        self._calm_ticks = self._calm_ticks + 1 if is_calm else 0

    def _publish(self, config: Config, snapshot: Snapshot, sample: bool = False) -> None:
        if sample:
            self._offer = oversubscription.advance(self._offer, snapshot, config, self._options)
        caps = {r: headroom.cap(self._pressure, r) for r in self._pressure.causes}
        inputs = (self._offer.held, len(snapshot.pods), self._pressure.tainted, caps, config)
        if inputs == self._published_from:
            return
        self._published_from = inputs
        offers = harvest.offers(self._offer, self._pressure, snapshot, config, self._options)
        published = {name: offer.value or 0 for name, offer in offers.items()}
        if config.mode.dry_run or not config.oversubscription.enable:
            published = {}
        if published != self._published:
            self._published, amounts = published, {**self._size, **published}
            self._view = replace(self._view, capacity=amounts, allocatable=amounts)

    def _evict(self, orders: list[EvictionOrder], everything: bool) -> None:
        victims = {pod.uid for pod in self._jobs.pods} if everything else set()
        for order in orders:
            freed = sum(each.frees for each in order.candidates if each.reference.uid in victims)
            for victim in order.candidates:
                if order.needed is not None and freed >= order.needed:
                    break
                if victim.reference.uid not in victims:
                    victims.add(victim.reference.uid)
                    freed += victim.frees
        for uid in sorted(victims):
            self.tally.evict(self._jobs.remove(uid))

    def _pace(self) -> float:
        """The share of their request that the jobs get. Online work comes first."""
        if not (wanted := len(self._jobs.pods) * self._jobs.size[CPU]):
            return 1
        left = self._size[CPU] - self._online[CPU]
        if caps := self._throttle.caps:
            left = min(left, sum(caps.values()) * len(self._jobs.pods) // len(caps))
        return max(0, min(1, left / wanted))

    def _snapshot(self, pace: float) -> Snapshot:
        pods, each = self._jobs.pods, self._jobs.size
        if pace < 1:
            each = {**each, CPU: int(each[CPU] * pace)}
        used = {r: amount + len(pods) * each[r] for r, amount in self._online.items()}
        usage = Usage(self.now, used, dict.fromkeys(self._jobs.uids, each))
        return Snapshot(self.now, self._view, pods, usage)

    def _amount(self, resource: str, percent: float) -> int:
        return round(self._size[resource] * percent / 100)


def _per_tick(config: CpuThrottling, tick_s: float) -> CpuThrottling:
    """The agent lets the budget rise each second, and a simulated tick stands for several."""
    growth = (1 + min(config.recover_limit_percent, 1000) / 100) ** min(tick_s, _SETTLED_STEP_S)
    return msgspec.structs.replace(config, recover_limit_percent=round((growth - 1) * 100))
