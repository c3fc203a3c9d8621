"""LC and HLS pods get no batch limits, but a pod can't shed its limits by a new annotation."""

from collections.abc import Set
from dataclasses import replace

from agent.model.memo import remember_last
from agent.model.snapshot import Snapshot
from agent.model.workload import Workload
from agent.policy.cgroup import limits
from cgroups.knobs import Knob


def holders(snapshot: Snapshot, known: Set[str]) -> frozenset[str]:
    """The UIDs of the LC and HLS pods that are under their batch limits, or are `known` to be."""
    exempt = _exempt(snapshot.pods)
    return frozenset(pod.uid for pod in exempt if pod.uid in known or _is_limited(pod, snapshot))


def applied(snapshot: Snapshot, uids: Set[str]) -> Snapshot:
    """The snapshot in which the `holders` have their limits like any other pod."""
    return replace(snapshot, pods=_with_limits(snapshot.pods, uids)) if uids else snapshot


def _is_limited(pod: Workload, snapshot: Snapshot) -> bool:
    cgroups = snapshot.cgroups.get(pod.uid)
    if cgroups is None or pod.waived_limits is None:
        return False
    wanted = limits.of(pod.waived_limits, cgroups, snapshot.kernel.cgroup_version)
    return any(
        (setting := wanted.get((group.path, knob))) and group.values.get(knob) == setting.value
        for group in cgroups.groups
        for knob in (Knob.QUOTA, Knob.MEMORY_LIMIT)
    )


@remember_last
def _exempt(pods: tuple[Workload, ...]) -> list[Workload]:
    return [pod for pod in pods if pod.waived_limits]


@remember_last
def _with_limits(pods: tuple[Workload, ...], uids: Set[str]) -> tuple[Workload, ...]:
    return tuple(replace(p, limits=p.waived_limits) if p.uid in uids else p for p in pods)
