"""How much to offer batch pods: by Volcano's `extend` formula, `peak` or `fill`, above a floor."""

from collections.abc import Mapping
from itertools import count
from operator import lshift

from msgspec import Struct, field

from agent.config.sections import Config, Oversubscription, Policy
from agent.model import wording
from agent.model.names import CPU
from agent.model.plan import Offer
from agent.model.snapshot import Amounts, Snapshot, Usage
from agent.policy.eviction.pressure import watermarks
from agent.policy.offer import fill, floor, peak
from agent.policy.offer.fill import FillState
from agent.policy.offer.peak import Forecast, PeakState
from agent.policy.options import Options, policy_of
from kube.quantity import INT64_MAX

_HISTORY_LENGTH = 10
_DEAD_BAND_PERCENT = 10
# Every so many samples a smaller change is published too, but not the ripple of a node at rest.
_FINE_REPORT_EVERY, _FINE_DEAD_BAND_PERCENT = 6, 1


class OfferState(Struct, frozen=True):
    """All policies are fed all the time, so that a switch between them needs no warm-up."""

    samples: Mapping[str, tuple[int, ...]] = {}  # For `extend`, oldest first.
    peak: PeakState = field(default_factory=PeakState)
    fill: FillState = field(default_factory=FillState)
    sampled_at: float | None = None
    reports: int = 0
    online: Amounts = {}  # At the last sample.
    policy: Policy | None = None  # That the rest is from.
    held: Amounts = {}  # The offer, steadied by the dead band.
    forecasts: Mapping[str, Forecast] = {}  # That `peak` or `fill` made it from.

    @property
    def history(self) -> "OfferState":
        """What outlasts a time in which nothing is offered."""
        return OfferState(peak=self.peak, fill=self.fill)


def advance(state: OfferState, snapshot: Snapshot, config: Config, options: Options) -> OfferState:
    usage, section = snapshot.usage, config.oversubscription
    if usage is None:
        return state
    if state.sampled_at is not None and not usage.is_due(
        state.sampled_at, section.sample_interval_s
    ):
        return state
    taken, allocatable = _taken(snapshot, usage), snapshot.node.allocatable
    if not taken:
        return state
    samples = dict(state.samples)
    for resource, amount in taken.items():
        idle = max(0, allocatable[resource] - amount)
        sample = min(idle * options.ratio_percent // 100, INT64_MAX)
        samples[resource] = (*samples.get(resource, ())[1 - _HISTORY_LENGTH :], sample)
    online = _online(usage, taken)
    learnt = peak.advance(state.peak, snapshot, online)
    filled = fill.advance(state.fill, snapshot, online)

    policy, forecasts = policy_of(options, config), {}
    if policy is Policy.EXTEND:
        fresh = {resource: weighted_mean(samples[resource]) for resource in taken}
    else:
        if policy is Policy.FILL:
            forecasts = fill.forecasts(filled, learnt, snapshot, config.fill, online)
        for r in online if policy is Policy.PEAK else ():
            high_percent = watermarks(config.evicting, r)[1]
            if forecast := peak.forecast(learnt, r, allocatable[r], high_percent):
                forecasts[r] = forecast
        fresh = {resource: forecast.offer for resource, forecast in forecasts.items()}
    reports, held = state.reports + 1, state.held
    if policy is not state.policy or any(
        r not in held
        or (
            abs(amount - held[r]) * 100 > _dead_band(policy, reports, held[r], allocatable[r])
            and r in section.resources
        )
        for r, amount in fresh.items()
    ):
        held = {**held, **fresh}
        forecasts = {**state.forecasts, **forecasts} if policy is not Policy.EXTEND else {}
    else:
        forecasts = dict(state.forecasts)
    sampled_at = usage.measured_at
    return OfferState(samples, learnt, filled, sampled_at, reports, online, policy, held, forecasts)


def weighted_mean(samples: tuple[int, ...]) -> int:
    """Each sample weighs twice as much as the one before it."""
    return sum(map(lshift, samples, count())) // ((1 << len(samples)) - 1)


def proposal(
    state: OfferState, snapshot: Snapshot, config: Oversubscription, options: Options, resource: str
) -> Offer | None:
    """What the policy would offer. None while there is nothing to say, not even zero."""
    name = options.batch_names[resource]
    published = snapshot.node.capacity.get(name)
    if resource not in config.resources:
        return Offer(0, f"{resource} is not among the oversubscription types")
    if (value := state.held.get(resource)) is None:
        is_sold = published is not None or requested(snapshot, name)
        return Offer(published or 0, "use is not measured yet") if is_sold else None
    is_measured = snapshot.usage is not None and resource in snapshot.usage.node
    if not is_measured and published is not None and published < value:
        return Offer(published, "use cannot be measured")
    if forecast := state.forecasts.get(resource):
        return Offer(value, forecast.explain(resource))
    return Offer(value, f"{options.ratio_percent}% of the {resource} that was idle lately")


def held_up(offer: Offer, resource: str, least: int) -> Offer:
    """The offer, or the floor `least` if that is more."""
    if least <= (offer.value or 0):
        return offer
    lower = wording.amount(resource, offer.value or 0)
    return Offer(least, f"live pods request that much, or it would be {lower} ({offer.reason})")


def withdrawal(snapshot: Snapshot, name: str) -> Offer:
    """kubelet kills pods whose resource is missing when it restarts, so removal waits for them."""
    if any(pod.uses(name) for pod in snapshot.pods):
        return Offer(requested(snapshot, name), "it is being withdrawn, and pods still use it")
    return Offer(None, "it is no longer offered, and no pod uses it")


def requested(snapshot: Snapshot, name: str) -> int:
    """The floor: with less than this published, a restarting kubelet kills pods."""
    return floor.of(snapshot, name)


def _dead_band(policy: Policy, reports: int, held: int, allocatable: int) -> int:
    """In hundredths. The figures of `fill` are steady as they are, and its aim is the last job."""
    if policy is Policy.FILL:
        return allocatable * _FINE_DEAD_BAND_PERCENT
    return held * (_DEAD_BAND_PERCENT if reports % _FINE_REPORT_EVERY else _FINE_DEAD_BAND_PERCENT)


def _taken(snapshot: Snapshot, usage: Usage) -> dict[str, int]:
    """What is in use. Exclusive cores count as in use, whatever runs on them."""
    taken = {r: amount for r, amount in usage.node.items() if r in snapshot.node.allocatable}
    if usage.has_exclusive_cores and CPU in snapshot.node.allocatable:
        taken.pop(CPU, None)
        if usage.shared_millicores is not None:
            taken[CPU] = usage.shared_millicores + sum(
                pod.cpu_request_millicores
                for pod in snapshot.pods
                if pod.qos_class == "Guaranteed" and not pod.gone_for_scheduler
            )
    return taken


def _online(usage: Usage, taken: Amounts) -> dict[str, int]:
    batch = {resource: usage.of_batch(resource) for resource in taken}
    return {r: max(0, taken[r] - used) for r, used in batch.items() if used is not None}
