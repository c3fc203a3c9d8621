"""Samples use, steadies a policy's estimates, and turns them into offers above the floor."""

from collections.abc import Callable, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from agent.model import wording
from agent.model.names import CPU, MEMORY
from agent.model.plan import Offer
from agent.model.snapshot import Amounts, Snapshot, Usage
from agent.policy import floor
from agent.policy.given import Given
from agent.policy.history import day, week
from agent.policy.history.day import Day
from agent.policy.history.replicas import Replicas
from agent.policy.history.week import Week
from agent.policy.options import Feature

_IDLE_SAMPLES = 10


class Estimate(Struct, frozen=True):
    """What a policy would offer of one resource. Its fields are the terms, and are public."""

    @property
    def value(self) -> int:
        raise NotImplementedError

    @property
    def expected_use(self) -> int | None:
        """The online use that the offer leaves room for, if the policy predicts any."""
        return None

    def reason(self, resource: str) -> str:
        raise NotImplementedError

    def arithmetic(self, resource: str) -> str:
        """How the terms come to the value."""
        raise NotImplementedError


class OfferState(Struct, frozen=True):
    day: Day = field(default_factory=Day)
    week: Week = field(default_factory=Week)
    idle: Mapping[str, tuple[int, ...]] = {}  # At the latest samples, oldest first.
    online: Amounts = {}  # At the last sample.
    replicas: Replicas = field(default_factory=Replicas)
    sampled_at: float | None = None
    sample_count: int = 0
    estimated_by: str = ""  # The name of a policy.
    latest: Mapping[str, Estimate] = {}  # By resource.
    steady: Mapping[str, Estimate] = {}  # Those on offer. A small change does not replace them.

    @property
    def history(self) -> "OfferState":
        """What outlasts a time in which nothing is offered."""
        return OfferState(self.day, self.week, replicas=self.replicas)


def sampled(state: OfferState, given: Given) -> OfferState | None:
    """The state with one more sample of use, or None if none is due."""
    snapshot, interval_s = given.snapshot, given.config.oversubscription.sample_interval_s
    usage, allocatable = snapshot.usage, snapshot.node.allocatable
    if usage is None or Feature.OVERSUBSCRIPTION not in given.active:
        return None
    if state.sampled_at is not None and not usage.is_due(state.sampled_at, interval_s):
        return None
    if not (taken := _taken(snapshot, usage)):
        return None
    idle = {
        r: (*state.idle.get(r, ())[1 - _IDLE_SAMPLES :], max(0, allocatable[r] - amount))
        for r, amount in taken.items()
    }
    batch = {resource: usage.of_batch(resource) for resource in taken}
    online = {r: max(0, taken[r] - used) for r, used in batch.items() if used is not None}
    if MEMORY in online:  # Those pods are charged while they last, and predict no peak.
        online[MEMORY] = max(0, online[MEMORY] - day.fallen_back_bytes(snapshot))
    return replace(
        state,
        day=day.advance(state.day, snapshot, online, state.replicas),
        week=week.advance(state.week, snapshot, online),
        idle={**state.idle, **idle},
        online=online,
        sampled_at=usage.measured_at,
        sample_count=state.sample_count + 1,
    )


def steadied(
    state: OfferState,
    given: Given,
    policy_name: str,
    fresh: Mapping[str, Estimate],
    dead_band: Callable[[str, int], float],
) -> OfferState:
    """`dead_band` gives the largest change of a resource's offer that is not worth publishing."""
    steady, sold = state.steady, given.config.oversubscription.resources
    if policy_name != state.estimated_by:
        return replace(state, estimated_by=policy_name, latest=fresh, steady=fresh)
    if any(
        r not in steady
        or (r in sold and abs(each.value - steady[r].value) > dead_band(r, steady[r].value))
        for r, each in fresh.items()
    ):
        steady = {**steady, **fresh}
    return replace(state, latest={**state.latest, **fresh}, steady=steady)


def proposal(state: OfferState, given: Given, resource: str) -> Offer | None:
    """What the policy would offer. None while there is nothing to say, not even zero."""
    snapshot, name = given.snapshot, given.options.batch_names[resource]
    published = snapshot.node.capacity.get(name)
    if resource not in given.config.oversubscription.resources:
        return Offer(0, f"{resource} is not among the oversubscription types")
    if (estimate := state.steady.get(resource)) is None:
        is_sold = published is not None or floor.of(snapshot, name)
        return Offer(published or 0, "use is not measured yet") if is_sold else None
    is_measured = snapshot.usage is not None and resource in snapshot.usage.node
    if not is_measured and published is not None and published < estimate.value:
        return Offer(published, "use cannot be measured")
    return Offer(estimate.value, estimate.reason(resource))


def held_up(offer: Offer, resource: str, least: int) -> Offer:
    """The offer, or the floor `least` if that is more."""
    if least <= (offer.value or 0):
        return offer
    lower = wording.amount(resource, offer.value or 0)
    return Offer(least, f"live pods request that much, or it would be {lower} ({offer.reason})")


def withdrawal(snapshot: Snapshot, name: str) -> Offer:
    """kubelet kills pods whose resource is missing when it restarts, so removal waits for them."""
    if any(pod.uses(name) for pod in snapshot.pods):
        return Offer(floor.of(snapshot, name), "it is being withdrawn, and pods still use it")
    return Offer(None, "it is no longer offered, and no pod uses it")


def _taken(snapshot: Snapshot, usage: Usage) -> dict[str, int]:
    """What is in use. Exclusive cores count as in use, whatever runs on them."""
    taken = {r: amount for r, amount in usage.node.items() if r in snapshot.node.allocatable}
    if MEMORY in taken:
        taken[MEMORY] = max(0, taken[MEMORY] - usage.leftover_bytes)
    if usage.has_exclusive_cores and CPU in snapshot.node.allocatable:
        taken.pop(CPU, None)
        if usage.shared_millicores is not None:
            taken[CPU] = usage.shared_millicores + sum(
                pod.cpu_request_millicores
                for pod in snapshot.pods
                if pod.qos_class == "Guaranteed" and not pod.gone_for_scheduler
            )
    return taken
