"""containerd and kubelet in the guest, as systemd units with the systemd cgroup driver."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from lab.api import Json
from lab.boot import kubelet
from lab.boot.worker import takes_pods
from lab.cluster import Cluster
from lab.layout import IMAGE, KUBELET_ROOT
from lab.node import Node
from lab.vm import channel
from lab.vm.layout import ADDRESS, ALL_CPUS, CPUS, NODE_NAME, POD_SUBNET
from lab.waiting import wait_until

_TIMEOUT_S = 300
_CONFIG = KUBELET_ROOT / "config.yaml"
_KUBECONFIG = KUBELET_ROOT / "kubeconfig"

_CONTAINERD_CONFIG = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ SystemdCgroup = true }}
"""
_KUBELET_UNIT = f"""
[Service]
ExecStart=kubelet --config {_CONFIG} --kubeconfig {_KUBECONFIG} --node-ip {ADDRESS}
Restart=on-failure
"""


class VmMachine:
    """The guest, as a `lab.machine.Machine`."""

    def run(self, *argv: str) -> str:
        return channel.run(*argv)

    def restart_kubelet(self, overrides: Mapping[str, Any]) -> None:
        channel.run("systemctl", "stop", "kubelet")
        config = _kubelet_config(overrides)
        if config["cpuManagerPolicy"] != _written_config()["cpuManagerPolicy"]:
            # kubelet refuses to start from another policy's checkpoint.
            channel.run("rm", "-f", str(KUBELET_ROOT / "cpu_manager_state"))
        channel.write(_CONFIG, json.dumps(config))
        channel.run("systemctl", "start", "kubelet")

    def kubelet_is_stock(self) -> bool:
        return _written_config() == _kubelet_config({})


def node(cluster: Cluster) -> Node:
    """The guest's node, once it has joined."""
    return Node(cluster, NODE_NAME, VmMachine())


def join(cluster: Cluster) -> None:
    """Return when the guest is a node that takes pods. Its second disk has the images."""
    addresses = {"type": "host-local", "subnet": POD_SUBNET, "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "vm", "plugins": [{"type": "ptp", "ipam": addresses}]}
    for path, text in {
        "/etc/cni/net.d/vm.conflist": json.dumps(network),
        "/etc/containerd/config.toml": _CONTAINERD_CONFIG,
        "/etc/systemd/system/kubelet.service": _KUBELET_UNIT,
        _CONFIG: json.dumps(_kubelet_config({})),
        _KUBECONFIG: cluster.kubectl("config", "view", "--raw", "--flatten"),
    }.items():
        channel.write(path, text)
    channel.run("modprobe", "virtio_blk")
    channel.run("mount", "--mkdir", "/dev/vda", "/var/lib/containerd")
    channel.run("systemctl", "start", "containerd")
    channel.run("systemctl", "start", "kubelet")
    wait_until(
        lambda: takes_pods(cluster.get("Node", NODE_NAME)),
        _TIMEOUT_S,
        f"node {NODE_NAME} to be Ready",
        journal,
    )


@contextlib.contextmanager
def all_cpus_online() -> Iterator[None]:
    """kubelet sees them after a restart."""

    def switch(state: str) -> None:
        for number in range(CPUS, ALL_CPUS):
            channel.write(f"/sys/devices/system/cpu/cpu{number}/online", state)

    switch("1")
    # kubelet confined its pods to the CPUs of its first start, and the static policy keeps that.
    allowed = f"AllowedCPUs=0-{ALL_CPUS - 1}"
    channel.run("systemctl", "set-property", "--runtime", "kubepods.slice", allowed)
    try:
        yield
    finally:
        switch("0")


def journal() -> str:
    """The guest's latest log lines."""
    return channel.run("journalctl", "--no-pager", "--lines=40")


def _written_config() -> Json:
    return dict(json.loads(channel.run("cat", str(_CONFIG))))


def _kubelet_config(overrides: Mapping[str, Any]) -> Json:
    memory_kib = int(channel.run("grep", "MemTotal", "/proc/meminfo").split()[1])
    size = kubelet.Size(CPUS, memory_kib * 1024)
    return kubelet.config(size, {"cgroupDriver": "systemd", **overrides})
