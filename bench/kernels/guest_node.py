"""Does kubelet's part in the guest: the Node, and each pod's cgroups, process and API object."""

import hashlib
import os
import subprocess
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from bench.kernels.guest_api import Api, Json
from bench.kernels.trials import CPUS
from cgroups import cpus
from cgroups.model import kubelet_weight

NAME, NAMESPACE = "node1", "volcano-system"
BURSTABLE, BEST_EFFORT = "burstable", "besteffort"

_ROOT = Path("/sys/fs/cgroup")
_CONTROLLERS = "+cpu +cpuset +memory +io"
_QOS_CLASSES = {BURSTABLE: "Burstable", BEST_EFFORT: "BestEffort"}


@dataclass(frozen=True)
class Pod:
    name: str
    container: Path  # Its cgroup.
    request_millicores: int
    process: subprocess.Popen[bytes]

    def used_s(self) -> float:
        return int((self.container / "cpu.stat").read_text().split()[1]) / 1e6

    def cpu_count(self) -> int:
        return cpus.parse((self.container / "cpuset.cpus.effective").read_text()).bit_count()


class Node:
    def __init__(self) -> None:
        self.api, self._pods = Api(), list[Pod]()
        (_ROOT / "cgroup.subtree_control").write_text(_CONTROLLERS)
        _make_cgroup(_ROOT / "kubepods", CPUS * 1000)
        for tier in _QOS_CLASSES:
            _make_cgroup(_ROOT / "kubepods" / tier, 0)
        size = {"cpu": str(CPUS), "memory": "2Gi", "pods": "110"}
        labels = {"volcano.sh/oversubscription": "true"}
        status = {"capacity": size, "allocatable": size, "nodeInfo": {"kubeletVersion": "v1.34.0"}}
        metadata = {"name": NAME, "uid": str(uuid.uuid4()), "labels": labels}
        self.api.put("nodes", {"metadata": metadata, "status": status})

    def start(
        self,
        name: str,
        command: Sequence[str],
        request_millicores: int = 0,
        limit_millicores: int | None = None,
        batch_resources: Json | None = None,
        output: IO[bytes] | None = None,
    ) -> Pod:
        """With `batch_resources` it is a BE pod. With no request it is BestEffort."""
        uid, tier = str(uuid.uuid4()), BURSTABLE if request_millicores else BEST_EFFORT
        container_id = hashlib.sha256(uid.encode()).hexdigest()
        container = _ROOT / "kubepods" / tier / f"pod{uid}" / container_id
        _make_cgroup(container.parent, request_millicores, limit_millicores)
        _make_cgroup(container, request_millicores, limit_millicores, is_leaf=True)
        enter = f'echo $$ >{container}/cgroup.procs && exec "$@"'
        process = subprocess.Popen(
            ["sh", "-c", enter, "sh", *command], stdout=output, stderr=output
        )
        self._pods.append(pod := Pod(name, container, request_millicores, process))
        self._weigh_tier()
        requests = {"requests": {"cpu": f"{request_millicores}m"}}
        annotations = {"volcano.sh/qos-level": "BE"} if batch_resources else {}
        running = {"containerID": f"containerd://{container_id}", "state": {"running": {}}}
        manifest = {
            "metadata": {
                "name": name,
                "namespace": NAMESPACE,
                "uid": uid,
                "annotations": annotations,
            },
            "spec": {
                "nodeName": NAME,
                "containers": [{"name": "main", "resources": batch_resources or requests}],
            },
            "status": {
                "phase": "Running",
                "qosClass": _QOS_CLASSES[tier],
                "containerStatuses": [{"name": "main", **running}],
            },
        }
        self.api.put("pods", manifest)
        return pod

    def remove(self, pod: Pod) -> None:
        (pod.container / "cgroup.kill").write_text("1")
        pod.process.wait()
        while "populated 1" in (pod.container / "cgroup.events").read_text():
            time.sleep(0.02)
        os.rmdir(pod.container)
        os.rmdir(pod.container.parent)
        self._pods.remove(pod)
        self._weigh_tier()
        self.api.delete("pods", pod.name)

    def _weigh_tier(self) -> None:
        weight = kubelet_weight(sum(pod.request_millicores for pod in self._pods), 2)
        (_ROOT / "kubepods" / BURSTABLE / "cpu.weight").write_text(str(weight))


def _make_cgroup(
    path: Path, request_millicores: int, limit_millicores: int | None = None, is_leaf: bool = False
) -> None:
    path.mkdir()
    (path / "cpu.weight").write_text(str(kubelet_weight(request_millicores, 2)))
    if limit_millicores:
        (path / "cpu.max").write_text(f"{limit_millicores * 100} 100000")
    if not is_leaf:
        (path / "cgroup.subtree_control").write_text(_CONTROLLERS)
