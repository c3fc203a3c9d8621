"""Faults of kubelet, the runtime, the Node object, the cgroups and the victims."""

import time

from lab import names
from lab.boot import daemons
from lab.boot.worker import takes_pods
from lab.commands import run
from lab.errors import LabError
from lab.faults import mounts
from lab.faults.scene import Scene, batch_pod
from lab.layout import CGROUP_ROOT


def kubelet_restart(scene: Scene) -> None:
    daemons.stop("kubelet")
    try:
        scene.change()
        time.sleep(scene.settings.fault_s)
    finally:
        scene.node.restart_kubelet()


def containerd_restart(scene: Scene) -> None:
    daemons.stop("containerd")
    try:
        scene.change()
        time.sleep(scene.settings.fault_s)
    finally:
        daemons.start_again("containerd")
        scene.wait(lambda: run("ctr", "version"), "containerd")


def node_recreated(scene: Scene) -> None:
    """It comes back with everyone's marks but Pumice's."""
    scene.change()
    node = scene.node.get()
    metadata, status = node["metadata"], node["status"]
    metadata["labels"].pop(names.MANAGED_LABEL)
    metadata["annotations"].pop(names.STATE_ANNOTATION)
    node["metadata"] = {key: metadata[key] for key in ("name", "labels", "annotations")}
    taints = node["spec"].get("taints", [])
    node["spec"]["taints"] = [each for each in taints if each["key"] != names.EVICTING_TAINT]
    for amounts in (status["capacity"], status["allocatable"]):
        del amounts[names.BATCH_CPU], amounts[names.BATCH_MEMORY]
    scene.cluster.delete("Node", scene.node.name)
    try:
        # Kubernetes removes the pods of a Node that stays away for 40 s.
        time.sleep(min(scene.settings.fault_s, 10))
        scene.lift_batch_limit()
        scene.cluster.wait_until(scene.has_batch_limit, 25, "the limit to return without a Node")
    finally:
        scene.cluster.request("POST", "/api/v1/nodes", node)


def cgroups_vanish(scene: Scene) -> None:
    """Cgroups named like containers come and go in the batch pod, each within milliseconds."""
    controllers = ("cpu", "memory") if scene.batch.version == 1 else ("",)
    scene.change()
    ends_at = time.monotonic() + scene.settings.fault_s
    while time.monotonic() < ends_at:
        name = scene.random.randbytes(32).hex()
        folders = [CGROUP_ROOT / each / scene.batch.path / name for each in controllers]
        for folder in folders:
            folder.mkdir()
        time.sleep(scene.random.uniform(0, 0.02))
        for folder in folders:
            folder.rmdir()


def counters_reset(scene: Scene) -> None:
    """Only cgroup v1 lets a counter be reset."""
    scene.change()
    cgroups = (scene.node.pods_cgroup(), scene.batch) if scene.batch.version == 1 else ()
    for _ in range(scene.settings.fault_s):
        for cgroup in cgroups:
            cgroup.write("cpuacct.usage", 0)
        time.sleep(scene.random.uniform(0.5, 1.5))


def cgroups_read_only(scene: Scene) -> None:
    mounts.set_read_only(scene.cgroup_view, True)
    try:
        scene.change()
        time.sleep(scene.settings.fault_s)
        batch = scene.cluster.get("Pod", "batch")
        scene.wait(lambda: scene.cluster.events(batch, "CgroupWriteFailed"), "an event")
    finally:
        mounts.set_read_only(scene.cgroup_view, False)


def every_victim_protected(scene: Scene) -> None:
    """Pressure lasts, and the budget refuses each eviction. No other pod may go instead."""
    started_at = _press(scene)
    scene.wait(lambda: _evictions(scene, started_at, "batch", 429) >= 2, "refused evictions")
    time.sleep(scene.settings.fault_s)
    scene.change()


def victim_stuck(scene: Scene) -> None:
    """Without kubelet an evicted pod runs on. It keeps its limit, and is not evicted again."""
    if scene.is_pressed:
        scene.change()
        scene.settle()
    scene.wait(lambda: takes_pods(scene.node.get()), "the node to be Ready")
    cgroup = scene.cgroup(scene.node.start(batch_pod("stuck", scene.node.name)))
    scene.wait(lambda: cgroup.quota_us() == scene.batch_quota_us, "the victim's limit")
    daemons.stop("kubelet")
    try:
        started_at = _press(scene)
        scene.wait(lambda: _evictions(scene, started_at, "stuck", 201), "an eviction")
        scene.cluster.holds_for(
            lambda: cgroup.quota_us() == scene.batch_quota_us, scene.settings.fault_s, "its limit"
        )
        if (count := _evictions(scene, started_at, "stuck", 201)) != 1:
            raise LabError(f"the victim was evicted {count} times")
        scene.change()
    finally:
        scene.node.restart_kubelet()
    scene.wait(lambda: not scene.cluster.find("Pod", "stuck"), "the victim to go")


def _press(scene: Scene) -> float:
    started_at = time.monotonic()
    if not scene.is_pressed:
        scene.change()
    scene.settle()
    return started_at


def _evictions(scene: Scene, since: float, pod_name: str, status: int) -> int:
    return sum(
        request.path.endswith(f"/{pod_name}/eviction") and request.status == status
        for request in scene.proxy.since(since)
    )
