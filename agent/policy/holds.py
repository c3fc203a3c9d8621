"""Puts into words what each pod is held to, for the record that `pumice why` reads."""

from collections.abc import Iterator, Set

from agent.model.memo import remember_last
from agent.model.names import CPU, MEMORY
from agent.model.plan import Hold
from agent.model.snapshot import Snapshot
from agent.model.story import Kind
from agent.model.wording import amount
from agent.model.workload import Workload
from agent.policy.cpu.minimum import PEAK_REASON
from agent.policy.memory.clamp import Clamp
from agent.policy.options import Feature
from agent.policy.state import State


def of(snapshot: Snapshot, active: Set[Feature], state: State) -> tuple[Hold, ...]:
    lasting = _lasting(snapshot.pods, Feature.RESOURCES in active)
    if not (
        state.shortage.clamps
        or state.throttle.caps
        or state.back_off.cpus
        or state.peak.minimum.grants
    ):
        return lasting
    held = (pod for pod in snapshot.pods if pod.is_batch and not pod.finished)
    return (*lasting, *(hold for pod in held for hold in _passing(pod, state)))


@remember_last
def _lasting(pods: tuple[Workload, ...], enforces_limits: bool) -> tuple[Hold, ...]:
    holds = []
    for pod in (each for each in pods if not each.finished):
        if why := pod.why_not_converted:
            message = "it was admitted as an ordinary pod"
            holds.append(Hold(pod.reference, Kind.NOT_CONVERTED, message, why))
        if enforces_limits and pod.limits and (limit := pod.limits.pod.batch.cpu_limit):
            message = f"its batch limit is {amount(CPU, limit)} of CPU"
            holds.append(Hold(pod.reference, Kind.LIMITED, message, "", {"millicores": limit}))
    return tuple(holds)


def _passing(pod: Workload, state: State) -> Iterator[Hold]:
    subject, throttle, backed = pod.reference, state.throttle, state.back_off
    if clamp := state.shortage.clamps.get(pod.uid):
        figures, reason = {"limit_bytes": clamp.limit_bytes}, state.shortage.reason
        yield Hold(subject, Kind.CLAMPED, _clamped(clamp), reason, figures, "it may grow again")
    if (cap := throttle.caps.get(pod.uid)) is not None:
        message, figures = f"it may use {amount(CPU, cap)} of CPU", {"millicores": cap}
        release = "its CPU is no longer capped"
        yield Hold(subject, Kind.THROTTLED, message, throttle.caps_reason, figures, release)
    if grant := state.peak.minimum.grants.get(pod.uid):
        message, figures = f"it is left about {amount(CPU, grant)} of CPU", {"millicores": grant}
        release = "services no longer want all the CPU"
        yield Hold(subject, Kind.THROTTLED, message, PEAK_REASON, figures, release)
    if backed.cpus:
        figures, release = {"cpus_taken": backed.cpus.bit_count()}, "it has all its CPUs back"
        message = f"it is kept off {figures['cpus_taken']} of the node's CPUs"
        yield Hold(subject, Kind.THROTTLED, message, backed.reason, figures, release)


def _clamped(clamp: Clamp) -> str:
    text = f"it may hold {amount(MEMORY, clamp.limit_bytes)} of memory"
    if clamp.killed:
        return f"{text}; its processes were killed, since a service could not wait"
    if clamp.limited_at is not None:
        return f"{text}, which is now its memory limit"
    return f"{text}; {len(clamp.stopped)} of its processes are stopped" if clamp.stopped else text
