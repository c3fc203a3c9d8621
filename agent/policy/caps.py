"""What keeps an offer under the policy's estimate: a pause, pressure, or cores that were taken."""

from collections.abc import Mapping

from agent.config.sections import RESOURCES
from agent.model.names import CPU, MEMORY
from agent.model.plan import Offer
from agent.policy import floor, offer
from agent.policy.given import Given
from agent.policy.options import Feature
from agent.policy.pressure import headroom
from agent.policy.pressure.state import Thresholds
from agent.policy.state import State

PAUSED = "Pumice is paused"
_UNWRITABLE = "the agent cannot write to cgroups, so batch limits would not hold"


def offers(
    given: Given, state: State, thresholds: Thresholds, closed: Mapping[str, str]
) -> dict[str, Offer]:
    """By resource name. `closed` has the resources that the policy sells no more of, and why."""
    if Feature.OVERSUBSCRIPTION not in given.active:
        return {}
    result, left_percent = {}, state.back_off.left_percent
    for resource in RESOURCES:
        name, wanted = (
            given.options.batch_names[resource],
            offer.proposal(state.offer, given, resource),
        )
        if resource == CPU and wanted and left_percent < 100 and CPU in state.offer.steady:
            most = state.offer.steady[CPU].value * left_percent // 100
            reason = f"batch work has {left_percent}% of the CPUs; {wanted.reason}"
            wanted = Offer(min(wanted.value or 0, most), reason)
        cap = _cap(given, state, thresholds, resource, closed.get(resource))
        handover: floor.Handover | None = state.handover
        if resource == MEMORY and (cause := state.shortage.room.cause):
            # What a preempted pod gives up is for the online pods too.
            cap, handover = Offer(0, str(cause)), None
        if cap and (wanted is None or not cap.value or cap.value < (wanted.value or 0)):
            wanted = cap if wanted else Offer(0, cap.reason)
        if wanted:
            result[name] = offer.held_up(wanted, resource, floor.of(given.snapshot, name, handover))
    return result


def _cap(
    given: Given, state: State, thresholds: Thresholds, resource: str, why_closed: str | None
) -> Offer | None:
    if given.config.mode.pause:
        return Offer(0, PAUSED)
    if not given.snapshot.kernel.is_writable:
        return Offer(0, _UNWRITABLE)
    if state.retirement.cause:
        return Offer(0, str(state.retirement.cause))
    if why_closed:
        return Offer(0, why_closed)
    if state.pressure and resource in state.pressure.scarce:
        target = thresholds[resource].target
        reason = f"no more {resource} fits under {target}%, and pods were evicted for it"
        return Offer(headroom.cap(state.pressure, resource), reason)
    return None
