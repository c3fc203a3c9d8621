"""Looks at the pods' cgroups, and measures online use as the agent would."""

import contextlib
import errno
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from agent.daemon.settings import Settings
from agent.model.snapshot import Amounts
from agent.model.workload import Workload
from agent.observe.interest import Interest
from agent.observe.usage import UsageMeter
from cgroups import host, processes, scheduler, threads
from cgroups.disks import SYS_BLOCK
from cgroups.files import SETTING_FILES
from cgroups.knobs import Knob
from cgroups.layout import Layout, LayoutError, container_id, discover, subdirectories
from cgroups.tree import Tree
from cgroups.watcher import Watcher
from ctl.doctor.facts import CgroupFacts

MEASURED_SECONDS = 2


def read_cgroups(settings: Settings, pods: tuple[Workload, ...] | None) -> CgroupFacts | str:
    try:
        layout = discover(settings.host.cgroup_base, settings.host.cgroup_hints)
        return _read(settings, Tree(layout, Watcher(SETTING_FILES)), pods)
    except (LayoutError, OSError, ValueError) as error:
        return str(error)


def _read(settings: Settings, tree: Tree, pods: tuple[Workload, ...] | None) -> CgroupFacts:
    layout, files = tree.layout, tree.files
    _, directories = tree.read_tiers(time.monotonic())
    paths = {uid: f"{layout.mounts['cpu']}/{directory}" for uid, directory in directories.items()}
    knobs = frozenset(files.settings(layout.kubepods, set(Knob) - {Knob.OOM_SCORE})[0])
    misplaced = frozenset(pod.uid for pod in pods or () if _is_misplaced(pod, paths))
    located = {p.uid: directories[p.cgroup_uid] for p in pods or () if p.cgroup_uid in directories}
    batch = {p.uid: located[p.uid] for p in pods or () if p.is_batch and p.uid in located}
    meter = UsageMeter(settings.host, settings.include_system_usage)
    online = _least_online_use(meter, tree, located, batch)
    return CgroupFacts(
        layout,
        knobs,
        read_only=_read_only(tree, knobs),
        has_idle=files.has_idle(layout.kubepods),
        release=host.kernel_release(),
        why_untunable=scheduler.refusal(settings.host.scheduler_path)
        if settings.options.tunes_host
        else "",
        has_thread_times=any(threads.times(os.getpid()) or ()),
        can_reclaim=files.can_reclaim(layout.kubepods),
        honours_disk_weight=_honours_disk_weight(layout, knobs),
        shows_processes=_shows_processes(paths.values()),
        misplaced_pods=misplaced,
        shielded_pods=tuple(
            pod.reference.path
            for pod in pods or ()
            if pod.uid in batch and _is_shielded(paths[pod.cgroup_uid])
        ),
        read_failures=meter.failures,
        least_online_use={} if pods is None else online,  # Batch use would pass for online use.
    )


def _is_misplaced(pod: Workload, paths: Mapping[str, str]) -> bool:
    children = subdirectories(paths[pod.cgroup_uid]) if pod.cgroup_uid in paths else ()
    return bool(pod.running_ids) and pod.running_ids.isdisjoint(map(container_id, children))


def _is_shielded(pod_path: str) -> bool:
    """Signal 0 is checked like any other, and never sent. A missing capability gives EPERM."""
    for pid in processes.first_pids(pod_path):
        try:
            os.kill(pid, 0)
        except OSError as error:
            if error.errno == errno.EACCES:
                return True
    return False


def _least_online_use(
    meter: UsageMeter, tree: Tree, located: Mapping[str, str], batch: Mapping[str, str]
) -> Amounts:
    least: dict[str, int] = {}
    interest = Interest(pod_use_from_bytes=0)
    meter.measure(time.monotonic(), tree, located, batch, interest)
    for _ in range(MEASURED_SECONDS):
        time.sleep(1)
        if usage := meter.measure(time.monotonic(), tree, located, batch, interest):
            for resource, used in usage.node.items():
                online = max(0, used - sum(pod.get(resource, 0) for pod in usage.pods.values()))
                least[resource] = min(online, least.get(resource, online))
    return least


def _read_only(tree: Tree, knobs: frozenset[Knob]) -> tuple[str, ...]:
    layout = tree.layout
    refused = {
        layout.mounts[controller]
        for controller, knob in (("cpu", Knob.WEIGHT), ("memory", Knob.MEMORY_LIMIT))
        if knob in knobs
        and not os.access(
            Path(layout.mounts[controller], layout.kubepods, tree.files.file_name(knob)), os.W_OK
        )
    }
    return tuple(sorted(refused))


def _honours_disk_weight(layout: Layout, knobs: frozenset[Knob]) -> bool:
    signs = []
    if Knob.BFQ_WEIGHT in knobs:
        signs += [(path, "[bfq]") for path in SYS_BLOCK.glob("*/queue/scheduler")]
    if Knob.IO_WEIGHT in knobs:
        signs.append((Path(layout.mounts["blkio"], "io.cost.qos"), "enable=1"))
    for path, sign in signs:
        with contextlib.suppress(OSError):
            if sign in path.read_text():
                return True
    return False


def _shows_processes(pod_paths: Iterable[str]) -> bool:
    """Looks for another container's process, since under `kubectl exec` doctor is not PID 1."""
    own, seen = Path("/proc/self/cgroup").read_bytes(), set()
    for pid in (pid for path in pod_paths for pid in processes.first_pids(path)):
        with contextlib.suppress(OSError):
            seen.add(Path(f"/proc/{pid}/cgroup").read_bytes())
    return seen != {own} and processes.are_visible()
