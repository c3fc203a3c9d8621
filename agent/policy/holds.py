"""States what each pod is held to, since the writes that hold it are too many to keep."""

from collections.abc import Iterator, Set

from agent.model.causes import Cause, CpuPeak
from agent.model.memo import remember_last
from agent.model.names import CPU
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Importance, Statement, warning
from agent.model.story import Kind
from agent.model.wording import amount
from agent.model.workload import Workload
from agent.policy.options import Feature
from agent.policy.state import State


def of(snapshot: Snapshot, active: Set[Feature], state: State) -> tuple[Statement, ...]:
    lasting = _lasting(snapshot.pods, Feature.RESOURCES in active)
    if not (state.throttle.caps or state.back_off.cpus or state.cpu_peak.minimum.grants):
        return lasting
    held = (pod for pod in snapshot.pods if pod.is_batch and not pod.finished)
    passing = (hold for pod in held for hold in _passing(pod, state))
    return (*lasting, *passing, *_of_the_node(snapshot, state))


@remember_last
def _lasting(pods: tuple[Workload, ...], enforces_limits: bool) -> tuple[Statement, ...]:
    holds = []
    for pod in (each for each in pods if not each.finished):
        if why := pod.why_not_converted:
            holds.append(_hold(pod, Kind.NOT_CONVERTED, "it was admitted as an ordinary pod", why))
        if enforces_limits and pod.limits and (limit := pod.limits.pod.batch.cpu_limit):
            what = f"its batch limit is {amount(CPU, limit)} of CPU"
            holds.append(_hold(pod, Kind.LIMITED, what, None, millicores=limit))
    return tuple(holds)


def _passing(pod: Workload, state: State) -> Iterator[Statement]:
    throttle, backed = state.throttle, state.back_off
    if (cap := throttle.caps.get(pod.uid)) is not None:
        what, ending = f"it may use {amount(CPU, cap)} of CPU", "its CPU is no longer capped"
        yield _hold(pod, Kind.THROTTLED, what, throttle.caps_cause, ending, millicores=cap)
    if grant := state.cpu_peak.minimum.grants.get(pod.uid):
        what = f"it is left about {amount(CPU, grant)} of CPU"
        ending = "services no longer want all the CPU"
        yield _hold(pod, Kind.THROTTLED, what, CpuPeak(), ending, millicores=grant)
    if count := backed.cpus.bit_count():
        what, ending = f"it is kept off {count} of the node's CPUs", "it has all its CPUs back"
        yield _hold(pod, Kind.THROTTLED, what, backed.cause, ending, cpus_taken=count)


def _of_the_node(snapshot: Snapshot, state: State) -> Iterator[Statement]:
    node, throttle = snapshot.node.reference, state.throttle
    if state.back_off.cpus:
        what = "Cores are taken from BE pods"
        yield warning(node, EventReason.BATCH_BACKED_OFF, what, state.back_off.cause or "")
    if throttle.caps:
        what = f"BE pods may use {throttle.budget}m together"
        ending = "no BE pod is throttled any more"
        yield Statement(None, what, throttle.cause or "", Importance.ROUTINE, ending=ending)


def _hold(
    pod: Workload, kind: Kind, what: str, why: Cause | str | None, ending: str = "", **figures: int
) -> Statement:
    return Statement(
        pod.reference, what, why or "", Importance.QUIET, kind=kind, figures=figures, ending=ending
    )
