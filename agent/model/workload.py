"""A pod, reduced to what the policies ask about it, once for each version of the Pod."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Self

from agent.model import names
from agent.model.declared import Declared, declared_limits, quantity_problems
from agent.model.family import Family, family_of
from agent.model.memory_spec import MemorySpec, memory_spec
from agent.model.names import CPU, DEFAULT_BATCH_NAMES, TAINT_KEY, Level, parse_bool
from cgroups.model import TIERS_UID
from kube.conversion.record import why_not_converted
from kube.names import (
    DO_NOT_DISRUPT_ANNOTATION,
    JOB_FINALIZER,
    PATIENT_PROBE_S,
    UNCOUNTED_ANNOTATION,
)
from kube.objects import Container, Metadata, Owner, Pod, Reference, Toleration
from kube.requests import declared, effective_request, is_sidecar
from kube.text import excerpt, quoted

_LEVELS = {level.value: level for level in Level}
_CRITICAL_PRIORITY = 2_000_000_000
_STATIC_POD_HASH = re.compile(r"[0-9a-f]{32}")
_POSITIVE_INTEGER = re.compile(r"\+?0*[1-9][0-9]{0,18}")


@dataclass(frozen=True, slots=True)
class Workload:
    reference: Reference
    cgroup_uid: str  # Differs from the UID for a static pod's mirror.
    level: Level
    qos_class: str
    protected: bool  # Static or critical.
    priority: int
    grace_period_s: int
    controller_uid: str  # Empty if nothing would replace the pod.
    family: Family | None
    is_daemon: bool
    is_static: bool
    keeps_its_node: bool  # Karpenter may not disrupt it.
    is_of_job: bool  # Its Job counts it, or did until Pumice had it stop.
    is_uncounted: bool
    tolerates_taint: bool
    admitted: bool  # By kubelet, which may still reject a pod that is only bound.
    preempted: bool  # By the scheduler.
    terminating: bool
    finished: bool  # No container will start again.
    gone_for_scheduler: bool  # Succeeded or Failed.
    succeeded: bool
    # The control plane has marked it as not ready, because it lost sight of the node.
    has_stale_readiness: bool
    running_ids: frozenset[str]  # Of the containers that the status shows as running.
    ends_with: frozenset[str]  # The pod is finished once these containers have exited.
    awaits_startup_probe: bool
    has_impatient_probe: bool  # One that kills a container which takes seconds to answer.
    batch_requests: Mapping[str, int]  # By resource name, for every name with a prefix.
    cpu_request_millicores: int
    has_whole_cores: bool
    memory: MemorySpec
    limits: Declared | None
    waived_limits: Declared | None  # Those that an LC or HLS pod would have at a lower level.
    wants_burst: bool
    burst_time_us: int | None
    resizing: bool
    host_network: bool
    addresses: tuple[str, ...]
    annotated_directions: frozenset[str]  # Those with a bandwidth annotation for the CNI.
    asked_to_clean_up: bool  # Meant for the agent's own pod.
    annotation_problems: tuple[str, ...]
    quantity_problems: tuple[str, ...]
    lacks_level: bool  # Although it has batch resources.
    why_not_converted: str  # As the webhook noted it.
    # Fields, since every loop over the pods asks for them.
    uid: str = field(init=False)
    is_batch: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "uid", self.reference.uid)
        object.__setattr__(self, "is_batch", self.level is Level.BE)

    @property
    def evictable(self) -> bool:
        return self.is_batch and not self.protected

    @property
    def has_fallen_back(self) -> bool:
        """Whether it is batch work that found no batch capacity, and runs as an ordinary pod."""
        return bool(self.why_not_converted) and not self.is_batch

    @property
    def memory_limit_bytes(self) -> int | None:
        sizes = self.limits and self.limits.pod
        return (sizes.batch.memory_limit or sizes.native.memory_limit) if sizes else None

    def uses(self, resource_name: str) -> bool:
        """Whether the resource has to stay on the Node for this pod's sake."""
        return resource_name in self.batch_requests and not self.gone_for_scheduler

    @classmethod
    def of(cls, pod: Pod, batch_names: Mapping[str, str]) -> Self:
        metadata, annotations = pod.metadata, pod.metadata.annotations
        level = _LEVELS.get(annotations.get(names.LEVEL_ANNOTATION), Level.NONE)
        # The one annotation that can't be borrowed: kubelet never runs a pod that has it.
        static = names.MIRROR_ANNOTATION in annotations
        config_hash = annotations.get(names.STATIC_HASH_ANNOTATION, "")
        has_hash = static and _STATIC_POD_HASH.fullmatch(config_hash)
        terminal = pod.status.phase in ("Succeeded", "Failed")
        burst_time = annotations.get(names.BURST_TIME_ANNOTATION, "")
        controller = metadata.controller or Owner()
        limits = declared_limits(pod, batch_names, is_online=level is not Level.BE)
        return cls(
            reference=metadata.reference("Pod"),
            cgroup_uid=config_hash if has_hash else metadata.uid,
            level=level,
            qos_class=pod.status.qos_class,
            protected=static or pod.spec.priority >= _CRITICAL_PRIORITY,
            priority=pod.spec.priority,
            grace_period_s=(
                pod.spec.termination_grace_period_seconds
                if metadata.deletion_grace_period_seconds is None
                else metadata.deletion_grace_period_seconds
            ),
            controller_uid=controller.uid,
            family=family_of(metadata),
            is_daemon=controller.kind == "DaemonSet",
            is_static=static,
            keeps_its_node=DO_NOT_DISRUPT_ANNOTATION in annotations,
            is_of_job=JOB_FINALIZER in metadata.finalizers or UNCOUNTED_ANNOTATION in annotations,
            is_uncounted=UNCOUNTED_ANNOTATION in annotations,
            tolerates_taint=any(map(_tolerates_taint, pod.spec.tolerations)),
            admitted=_is_admitted(pod),
            preempted=pod.is_preempted,
            terminating=metadata.deletion_timestamp is not None,
            finished=terminal or _has_finished(pod),
            gone_for_scheduler=terminal,
            succeeded=pod.status.phase == "Succeeded" and not pod.is_evicted_for_memory,
            has_stale_readiness=_has_stale_readiness(pod),
            running_ids=frozenset(
                status.runtime_id
                for status in map(pod.status_of, pod.all_containers)
                if status.state.running is not None
            ),
            ends_with=_ends_with(pod),
            awaits_startup_probe=_awaits_startup_probe(pod),
            has_impatient_probe=any(
                probe and probe.timeout_seconds < PATIENT_PROBE_S
                for each in pod.all_containers
                for probe in (each.liveness_probe, each.startup_probe)
            ),
            batch_requests=_prefixed_requests(pod),
            cpu_request_millicores=effective_request(pod, CPU),
            has_whole_cores=_has_whole_cores(pod),
            memory=memory_spec(pod, batch_names, prefers_batch=not level.is_high),
            limits=None if level.is_high else limits,
            waived_limits=limits if level.is_high else None,
            wants_burst=parse_bool(annotations.get(names.BURST_ANNOTATION, "")) is True,
            burst_time_us=int(burst_time[-19:]) if _is_positive(burst_time) else None,
            resizing=_is_resizing(pod),
            host_network=pod.spec.host_network,
            addresses=tuple(entry.ip for entry in pod.status.pod_ips),
            annotated_directions=frozenset(
                way for way, key in names.CNI_BANDWIDTH_ANNOTATIONS.items() if key in annotations
            ),
            asked_to_clean_up=annotations.get(names.CLEANUP_ANNOTATION) == "true",
            annotation_problems=tuple(_annotation_problems(annotations)),
            quantity_problems=tuple(quantity_problems(pod, batch_names)),
            lacks_level=names.LEVEL_ANNOTATION not in annotations
            and any(effective_request(pod, name) for name in batch_names.values()),
            why_not_converted=excerpt(why_not_converted(annotations)),
        )


def find(pods: Iterable[Workload], wanted: Reference) -> Workload | None:
    """By namespace and name, so that `wanted` needs no UID."""
    return next((pod for pod in pods if pod.reference.path == wanted.path), None)


def with_placeholders(pods: tuple[Workload, ...], cgroup_uids: Set[str]) -> tuple[Workload, ...]:
    """Adds a pod that wants nothing for each cgroup that no pod claims."""
    unclaimed = sorted(cgroup_uids - {TIERS_UID, *(pod.cgroup_uid for pod in pods)})
    extra = (Workload.of(Pod(Metadata(uid, uid=uid)), DEFAULT_BATCH_NAMES) for uid in unclaimed)
    return (*pods, *extra)


def users_of(resources: Collection[str], pods: Iterable[Workload]) -> list[str]:
    """The pods, as namespace/name, for whose sake the resources have to stay on the Node."""
    return sorted(pod.reference.path for pod in pods if any(map(pod.uses, resources)))


def _tolerates_taint(toleration: Toleration) -> bool:
    matches = toleration.operator == "Exists" or not toleration.value
    return matches and toleration.key in ("", TAINT_KEY) and toleration.effect in ("", "NoSchedule")


def _is_admitted(pod: Pod) -> bool:
    """kubelet's first report on a pod either starts it or fails it."""
    status = pod.status
    return status.phase == "Running" or bool(status.start_time or status.container_statuses)


def _has_stale_readiness(pod: Pod) -> bool:
    found = {each.type: each.status for each in pod.status.conditions}
    disagrees = (found.get("ContainersReady"), found.get("Ready")) == ("True", "False")
    return disagrees and not pod.spec.readiness_gates


def _awaits_startup_probe(pod: Pod) -> bool:
    probed = (pod.status_of(each) for each in pod.all_containers if each.startup_probe)
    return any(status.state.running is not None and not status.started for status in probed)


def _has_whole_cores(pod: Pod) -> bool:
    requests = (declared(container.resources.requests, CPU) for container in pod.spec.containers)
    whole = any(millicores and millicores % 1000 == 0 for millicores in requests)
    return whole and not pod.spec.resources.requests


def _is_positive(text: str) -> bool:
    return _POSITIVE_INTEGER.fullmatch(text) is not None


def _annotation_problems(annotations: Mapping[str, str]) -> Iterator[str]:
    if (level := annotations.get(names.LEVEL_ANNOTATION)) is not None and level not in _LEVELS:
        yield (
            f"{names.LEVEL_ANNOTATION} is {quoted(level)}, not LC, HLS, LS or BE; "
            "the pod is treated as online"
        )
    if (enable := annotations.get(names.BURST_ANNOTATION)) is not None and parse_bool(
        enable
    ) is None:
        yield f"{names.BURST_ANNOTATION} is {quoted(enable)}, not true or false; burst stays off"
    if (time := annotations.get(names.BURST_TIME_ANNOTATION)) is not None and not _is_positive(
        time
    ):
        yield (
            f"{names.BURST_TIME_ANNOTATION} is {quoted(time)}, not a positive number of "
            "microseconds; each container may burst by its whole quota"
        )


def _prefixed_requests(pod: Pod) -> dict[str, int]:
    # Not only today's batch names: a resource that an earlier agent published is still ours.
    lists = [pod.spec.overhead, *(c.resources.requests for c in pod.all_containers)]
    prefixed = {name for requests in lists for name in requests if "/" in name}
    return {name: amount for name in prefixed if (amount := effective_request(pod, name))}


def _restart_policy(pod: Pod, container: Container) -> str:
    if container.restart_policy_rules or _may_restart_whole(pod):
        return "Always"
    return container.restart_policy or pod.spec.restart_policy


def _may_restart_whole(pod: Pod) -> bool:
    """Whether one container's exit can start the others again, also those that have ended."""
    return any(
        isinstance(rule, dict) and rule.get("action") == "RestartAllContainers"
        for container in (*filter(is_sidecar, pod.spec.init_containers), *pod.spec.containers)
        for rule in container.restart_policy_rules
    )


def _has_exited_for_good(pod: Pod, container: Container) -> bool:
    ended, policy = pod.status_of(container).state.terminated, _restart_policy(pod, container)
    return ended is not None and (
        policy == "Never" or (policy == "OnFailure" and ended.exit_code == 0)
    )


def _has_finished(pod: Pod) -> bool:
    for container in pod.spec.init_containers:
        ended = pod.status_of(container).state.terminated
        failed = ended is not None and ended.exit_code != 0 and not is_sidecar(container)
        if failed and _has_exited_for_good(pod, container):
            return True
    return all(_has_exited_for_good(pod, container) for container in pod.spec.containers)


def _ends_with(pod: Pod) -> frozenset[str]:
    """Empty if an exit is not enough to tell, as when the exit code decides about a restart."""
    running = [c for c in pod.spec.containers if not _has_exited_for_good(pod, c)]
    ids = frozenset(pod.status_of(container).runtime_id for container in running)
    certain = "" not in ids and all(_restart_policy(pod, c) == "Never" for c in running)
    return ids if certain else frozenset()


def _is_resizing(pod: Pod) -> bool:
    """Whether kubelet is about to write a weight or quota, which cpu.idle or a burst blocks."""
    conditions = {c.type for c in pod.status.conditions if c.status == "True"}
    if "PodResizeInProgress" in conditions or pod.status.resize == "InProgress":
        return True
    # It may wait for ever. Once kubelet accepts it, it is in progress.
    if "PodResizePending" in conditions or pod.status.resize in ("Deferred", "Infeasible"):
        return False
    return any(
        CPU in wanted and CPU in found and declared(wanted, CPU) != declared(found, CPU)
        for container in pod.all_containers
        if (actual := pod.status_of(container).resources) is not None
        and pod.status_of(container).state.terminated is None
        for wanted, found in (
            (container.resources.requests, actual.requests),
            (container.resources.limits, actual.limits),
        )
    )
