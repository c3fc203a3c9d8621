"""What pod owners and operators should be told about."""

from collections.abc import Iterator, Set

from agent.model.memo import remember_last
from agent.model.names import LEVEL_ANNOTATION, Level, colocation_on
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, Statement, warning
from agent.model.workload import Workload
from agent.policy.cgroup import priority
from agent.policy.options import Feature

_MISPLACED = (
    "The pod's containers are not under its cgroup, so its batch limits do not hold; "
    "check that kubelet and the container runtime use the same cgroup driver"
)
_NO_LEVEL = (
    "The pod has batch resources but no level, so it runs as a service: it does not yield, and is "
    f"never evicted. Annotate it {LEVEL_ANNOTATION}: BE"
)
_NO_BURST = "CPU burst is off: this kernel has no burst setting, which came with Linux 5.14"
_NO_PROTECTION = "memoryQosV2Config has no effect: it needs cgroup v2"
_STUCK = (
    "A container was stuck at its memory.high, so that is lifted until it restarts; raise its "
    "highRatio or its memory limit"
)
_NO_PROCESSES = (
    "BE processes keep kubelet's OOM score: the agent cannot see them without the host's PID "
    "namespace"
)
_NO_THREADS = (
    "BE threads do not yield at once, and services' waits are not measured: the agent cannot see "
    "threads without the host's PID namespace"
)


def warnings(snapshot: Snapshot, active: Set[Feature]) -> Iterator[Statement]:
    node = snapshot.node.reference
    colocated = colocation_on(snapshot.node.labels)
    for pod in _candidates(snapshot.pods, snapshot.misplaced_pods, snapshot.stuck_containers):
        for reason, message in _about_pod(pod, snapshot, active, colocated):
            yield warning(pod.reference, reason, message)
    if Feature.CPU_BURST in active and not snapshot.kernel.has_burst:
        yield warning(node, EventReason.CPU_BURST_UNAVAILABLE, _NO_BURST)
    if Feature.CPU_QOS in active and not snapshot.kernel.shows_processes:
        yield warning(node, EventReason.CPU_QOS_UNAVAILABLE, _NO_THREADS)
    if Feature.MEMORY_QOS_V2 in active and snapshot.kernel.cgroup_version == 1:
        yield warning(node, EventReason.MEMORY_QOS_UNAVAILABLE, _NO_PROTECTION)
    if Feature.MEMORY_QOS in active and not snapshot.kernel.shows_processes:
        yield warning(node, EventReason.MEMORY_QOS_UNAVAILABLE, _NO_PROCESSES)


@remember_last
def _candidates(
    pods: tuple[Workload, ...], misplaced: frozenset[str], stuck_containers: frozenset[str]
) -> list[Workload]:
    """The few pods of which `_about_pod` may have something to say."""
    return [
        pod
        for pod in pods
        if not pod.finished
        and (
            pod.annotation_problems
            or pod.quantity_problems
            or pod.lacks_level
            or pod.memory.problem
            or pod.level is Level.LC
            or pod.uid in misplaced
            or stuck_containers & pod.running_ids
        )
    ]


def _about_pod(
    pod: Workload, snapshot: Snapshot, active: Set[Feature], colocated: bool
) -> Iterator[tuple[EventReason, str]]:
    if colocated:
        for problem in pod.annotation_problems:
            yield EventReason.INVALID_ANNOTATION, problem
        if pod.lacks_level:
            yield EventReason.BATCH_RESOURCES_WITHOUT_LEVEL, _NO_LEVEL
    if Feature.RESOURCES in active:
        for problem in pod.quantity_problems:
            yield EventReason.SUSPICIOUS_BATCH_RESOURCE, problem
        if pod.limits and pod.uid in snapshot.misplaced_pods:
            yield EventReason.BATCH_LIMITS_NOT_ENFORCED, _MISPLACED
    if Feature.MEMORY_QOS_V2 in active and pod.memory.problem:
        yield EventReason.COLOCATION_CONFIG_PARSE_FAILED, pod.memory.problem
    if Feature.MEMORY_QOS_V2 in active and not snapshot.stuck_containers.isdisjoint(
        pod.running_ids
    ):
        yield EventReason.MEMORY_HIGH_LIFTED, _STUCK
    if Feature.CPU_QOS in active and (why := priority.why_no_exclusive_cores(pod, snapshot)):
        yield EventReason.NO_EXCLUSIVE_CORES, why
