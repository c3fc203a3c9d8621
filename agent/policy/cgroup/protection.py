"""Whose memory the kernel takes last, and whom it kills first."""

from collections.abc import Set

from agent.model.memory_spec import Ratios
from agent.model.plan import PodSettings, Setting
from agent.model.workload import Workload
from agent.policy.cgroup.inputs import NodeInput, PodInput
from agent.policy.options import Feature
from cgroups.knobs import Knob
from cgroups.model import Tiers, memory_limit_bytes, whole_pages

_FIRST_TO_BE_KILLED = 1000
# `memory.low` yields when nothing else can be reclaimed; `memory.min` never does.
_HIGH_LEVEL_RATIOS, _ONLINE_RATIOS = Ratios(low_ratio=100, min_ratio=100), Ratios(low_ratio=100)
_MINIMUM_STEPS = 16
_ANNOTATED = "its colocation-config annotation says so"
_ONLINE = "online pods keep the memory that they request"


def settings(given: PodInput, _: PodSettings) -> PodSettings:
    pod, cgroups, active = given.pod, given.cgroups, given.platform.active
    wanted: PodSettings = {}
    if pod.is_batch and Feature.MEMORY_QOS in active:
        for group in cgroups.groups:
            wanted[group.path, Knob.MEMORY_LEVEL] = Setting(-1, "it is a BE pod", 0)
            # Not the sandbox: killing that would free nothing.
            if group.container_id in pod.running_ids:
                reason = "BE processes are killed first"
                score = Setting(_FIRST_TO_BE_KILLED, reason, _FIRST_TO_BE_KILLED)
                wanted[group.path, Knob.OOM_SCORE] = score
    ratios, annotated = _ratios(pod, active)
    if ratios is None:
        return wanted
    reason = _ANNOTATED if annotated else _ONLINE
    containers = {each.container_id: each for each in pod.memory.containers}
    for group in cgroups.groups:
        if not group.path:
            protected = _protected_bytes(pod, given.working_set_bytes, active)
            wanted |= _protection("", protected, reason)
        elif each := containers.get(group.container_id or "-"):
            request = each.request_bytes if annotated else each.native_request_bytes
            wanted |= _protection(group.path, _portions(request, ratios), reason)
            # A ratio of 0 would stop the container for good, so it means none, as 100 does.
            is_stuck = each.container_id in given.stuck_containers
            if each.limit_bytes and 0 < ratios.high_ratio < 100 and not is_stuck:
                high = memory_limit_bytes(each.limit_bytes * ratios.high_ratio // 100)
                wanted[group.path, Knob.MEMORY_HIGH] = Setting(
                    high, reason, memory_limit_bytes(None), is_maximum=True
                )
    return wanted


def tier_settings(node: NodeInput, tiers: Tiers) -> PodSettings:
    """A cgroup's protection holds only as far as every ancestor has it too."""
    by_class: dict[str, list[tuple[int, int]]] = {}
    for pod in node.pods:
        if not pod.gone_for_scheduler:
            protected = _protected_bytes(pod, node.working_sets.get(pod.uid), node.platform.active)
            by_class.setdefault(pod.qos_class, []).append(protected)
    classes = {tiers.burstable: ["Burstable"], tiers.besteffort: ["BestEffort"]}
    wanted: PodSettings = {}
    for group in tiers.cgroups.groups:
        members = [
            each for name in classes.get(group.path, by_class) for each in by_class.get(name, ())
        ]
        total = sum(low for low, _ in members), sum(least for _, least in members)
        wanted |= _protection(group.path, total, "the pods beneath it are protected")
    return wanted


def has_minimum(pod: Workload, active: Set[Feature]) -> bool:
    ratios, _ = _ratios(pod, active)
    return bool(ratios and ratios.min_ratio)


def _protected_bytes(
    pod: Workload, working_set: int | None, active: Set[Feature]
) -> tuple[int, int]:
    """`memory.low` and `memory.min` of the whole pod."""
    ratios, annotated = _ratios(pod, active)
    if ratios is None:
        return 0, 0
    if annotated:
        return _portions(sum(each.request_bytes for each in pod.memory.containers), ratios)
    low, least = _portions(pod.memory.request_bytes, ratios)
    # The rest of its request would fill with idle page cache that nobody could reclaim, although
    # that is the memory being sold.
    step = max(1, least // _MINIMUM_STEPS)
    steps = max(1, round((least if working_set is None else working_set) / step))
    return low, whole_pages(min(least, steps * step))


def _ratios(pod: Workload, active: Set[Feature]) -> tuple[Ratios | None, bool]:
    if pod.memory.ratios and Feature.MEMORY_QOS_V2 in active:
        return pod.memory.ratios, True
    if pod.is_batch or Feature.MEMORY_QOS not in active:
        return None, False
    return _HIGH_LEVEL_RATIOS if pod.level.is_high else _ONLINE_RATIOS, False


def _portions(request_bytes: int, ratios: Ratios) -> tuple[int, int]:
    low, least = (request_bytes * ratio // 100 for ratio in (ratios.low_ratio, ratios.min_ratio))
    return whole_pages(low), whole_pages(least)


def _protection(path: str, amounts: tuple[int, int], reason: str) -> PodSettings:
    return {
        (path, knob): Setting(whole_pages(amount), reason, 0, is_minimum=True)
        for knob, amount in zip((Knob.MEMORY_LOW, Knob.MEMORY_MIN), amounts, strict=True)
        if amount
    }
