"""The `fill` policy: sell all idle CPU, and the memory between the online peak and a ceiling.

With CPU priority a CPU peak only makes batch work wait, so nothing is kept free for one, and it
evicts only a pod that starves. Memory can't be taken back without losing work, and most work is
in long jobs, so its peak is a whole day's.

cpu = allocatable - mean online use of about the last ten minutes
memory = ceiling - peak - an allowance while history is short - charges for new pods
"""

import math
from collections.abc import Iterator
from typing import ClassVar

from msgspec.structs import replace

from agent.config.sections import RESOURCES, Config, CpuLimits
from agent.model.causes import OverCeiling
from agent.model.names import CPU, MEMORY
from agent.model.plan import EvictionOrder
from agent.model.summary import Prospect
from agent.model.wording import amount
from agent.policy import caps, offer
from agent.policy.cpu import starvation
from agent.policy.given import Given
from agent.policy.history import day, week
from agent.policy.history.week import DAY, HOUR_S
from agent.policy.modes.base import Advice, Policy, Readings, Ruling
from agent.policy.offer import Estimate, OfferState
from agent.policy.options import Feature, Options
from agent.policy.pressure import relief
from agent.policy.pressure.state import MARGIN_PERCENT, Threshold, Thresholds
from agent.policy.state import State

# With no history, online memory may yet grow by this much of itself or of the node. The
# allowance shrinks to nothing over the first day.
_UNSEEN_GROWTH_PERCENT, _UNSEEN_NODE_PERCENT = 25, 10
_DEAD_BAND_PERCENT_OF_NODE = 1
# In the first of these, only the charges for new pods and a recent spike have faded.
_OUTLOOK_HOURS, _NEWS_FADES_S = (0, 1, *range(2, 27, 2)), 600
_EVICTING = dict.fromkeys(RESOURCES, "BE pods are being evicted for memory")
_STARVING = "BE pods were evicted, since online work leaves them no CPU"


class UnderCeiling(Estimate, frozen=True):
    ceiling: int
    predicted: int  # For the CPU, the typical use.
    charged: int = 0
    allowance: int = 0
    history_seconds: int = 0

    @property
    def value(self) -> int:
        return max(0, self.ceiling - self.predicted - self.charged - self.allowance)

    @property
    def expected_use(self) -> int:
        return self.predicted

    def reason(self, resource: str) -> str:
        ceiling, predicted = amount(resource, self.ceiling), amount(resource, self.predicted)
        if resource == CPU:
            return f"online work typically uses {predicted} of {ceiling}"
        text = f"{ceiling} fit under the memory ceiling, online use may peak at {predicted}"
        if self.allowance:
            text += f", plus {amount(resource, self.allowance)} while the history is short"
        if self.charged:
            text += f", plus {amount(resource, self.charged)} for new online pods"
        return text

    def arithmetic(self, resource: str) -> str:
        ceiling, predicted = amount(resource, self.ceiling), amount(resource, self.predicted)
        text = f"{ceiling} ceiling - {predicted} peak"
        if resource == CPU:
            text = f"{ceiling} - {predicted} typical online use"
        for value, what in ((self.charged, "new pods"), (self.allowance, "short history")):
            text += f" - {amount(resource, value)} {what}" if value else ""
        return f"fill: {text} = {amount(resource, self.value)}"


class Fill(Policy):
    name = "fill"
    readings = Readings(host_memory=True, work=True)
    # Jobs that fill the node would all run into exact quotas, and services would feel that.
    cpu_limits = CpuLimits.WHOLE_CPUS
    dials: ClassVar = {MEMORY: "fillConfig.memoryCeilingPercent"}
    fills_node = True
    settled_step_s = 300

    def lack(self, options: Options, config: Config) -> str | None:
        if Feature.CPU_QOS not in options.supported:
            return "it needs CPU priority and --supported-features leaves CPUQoS out"
        if not config.cpu_qos.enable:
            return "it needs CPU priority and cpuQosConfig.enable is false"
        return None

    def thresholds(self, config: Config) -> Thresholds:
        """Memory evicts from a margin above the ceiling, back down to it."""
        ceiling = config.fill.memory_ceiling_percent
        return {MEMORY: Threshold(ceiling - MARGIN_PERCENT, ceiling + MARGIN_PERCENT, OverCeiling)}

    def decide(self, given: Given, state: State) -> tuple[Ruling, State]:
        thresholds = self.thresholds(given.config)
        state, orders = relief.relieve(given, state, thresholds, self.trusts_offer)
        if new := offer.sampled(state.offer, given):
            size = given.snapshot.node.allocatable
            bands = {r: size[r] * _DEAD_BAND_PERCENT_OF_NODE / 100 for r in new.online}
            new = offer.steadied(
                new, given, self.name, _estimates(given, new), lambda r, _: bands[r]
            )
            state, starved = _evict_starved(given, replace(state, offer=new))
            orders += starved

        pressed = state.pressure
        is_closed = pressed is not None and pressed.is_closed
        closed = dict(_EVICTING) if is_closed else {}
        if state.starvation.is_closed:
            closed[CPU] = _STARVING
        # A taint keeps services away too, so it is only for pods that the offer can't keep away.
        is_tainted = pressed is not None and is_closed and pressed.has_bare_victims
        return Ruling(caps.offers(given, state, thresholds, closed), orders, is_tainted), state

    def rule(self, config: Config, resource: str) -> str:
        if resource == CPU:
            return "a peak evicts nothing"
        threshold = self.thresholds(config)[MEMORY]
        return f"ceiling {threshold.target}%, eviction from {threshold.high}%"

    def advice(self, config: Config, resource: str, online_percent: int) -> Advice:
        use = f"Online {resource} use is {online_percent}%"
        ceiling = config.fill.memory_ceiling_percent
        if resource == CPU:
            return Advice(f"{use}; fill offers the rest")
        if online_percent < ceiling:
            return Advice(f"{use}; fill offers memory up to {ceiling}%")
        return Advice(
            f"{use}, at or over the ceiling of fill, {ceiling}%: no memory is offered",
            f"If that use is normal, raise {self.dials[MEMORY]}, or use another node",
        )

    def outlook(self, given: Given, state: State, resource: str) -> Iterator[Prospect]:
        yield from super().outlook(given, state, resource)
        snapshot, past, now = given.snapshot, state.offer, state.offer.latest.get(MEMORY)
        if resource != MEMORY or not isinstance(now, UnderCeiling) or MEMORY not in past.online:
            return
        used, size = past.online[MEMORY], snapshot.node.allocatable[MEMORY]
        for hours in _OUTLOOK_HOURS:
            calm = (used,) * (hours * HOUR_S // day.BUCKET_S)
            last_day = (*past.day.histories[MEMORY].peaks, *calm)[-day.BUCKETS :]
            peak = week.memory_peak(
                week.after_calm(past.week, hours, used), last_day, snapshot, used
            )
            allowance = _allowance(peak, size, now.history_seconds + hours * HOUR_S)
            later = UnderCeiling(now.ceiling, peak, allowance=allowance)
            yield Prospect(hours * HOUR_S or _NEWS_FADES_S, later.value)

    def batch_capacity(self, given: Given, state: State, resource: str, online: int) -> int | None:
        estimate = state.offer.steady.get(resource)
        if not isinstance(estimate, UnderCeiling):
            return None
        return estimate.value if resource == CPU else min(estimate.value, estimate.ceiling - online)


def _estimates(given: Given, state: OfferState) -> dict[str, Estimate]:
    found: dict[str, Estimate] = {}
    snapshot, past, size = given.snapshot, state.week, given.snapshot.node.allocatable
    if CPU in state.online and past.millicores is not None:
        found[CPU] = UnderCeiling(size[CPU], round(past.millicores))
    if MEMORY in state.online and past.open_since is not None:
        peak = week.memory_peak(
            past, state.day.histories[MEMORY].peaks, snapshot, state.online[MEMORY]
        )
        history_s = len(past.hours) * HOUR_S + int(snapshot.now - past.open_since)
        found[MEMORY] = UnderCeiling(
            ceiling=size[MEMORY] * given.config.fill.memory_ceiling_percent // 100,
            predicted=peak,
            charged=_charged(given, state),
            allowance=_allowance(peak, size[MEMORY], history_s),
            history_seconds=history_s,
        )
    return found


def _allowance(peak: int, node_bytes: int, history_s: int) -> int:
    unseen = max(peak * _UNSEEN_GROWTH_PERCENT, node_bytes * _UNSEEN_NODE_PERCENT) // 100
    return unseen * max(0, DAY - history_s // HOUR_S) // DAY


def _charged(given: Given, state: OfferState) -> int:
    """The pods that ran at the first sample are measured in it, and the allowance covers them."""
    first_at, running_since = state.week.started_at, state.day.running_since or {}
    since = {uid: -math.inf if at == first_at else at for uid, at in running_since.items()}
    return day.charges(given.snapshot, since, state.replicas)[MEMORY]


def _evict_starved(given: Given, state: State) -> tuple[State, list[EvictionOrder]]:
    if Feature.EVICTION not in given.active or CPU not in state.offer.online:
        return state, []
    online = state.offer.day.histories[CPU].level
    withheld = max(online, 1000 * state.back_off.cpus.bit_count())
    after, order = starvation.advance(
        state.starvation, given, withheld, given.config.fill.starved_s
    )
    return replace(state, starvation=after), [order] if order else []
