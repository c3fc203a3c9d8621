"""The agent as users run it: the DaemonSet from manifests/, in the image of the Dockerfile."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import yaml

from lab import agent_image, names
from lab.agents import UNPACED, Agent
from lab.api import Json
from lab.cluster import Cluster, condition
from lab.errors import LabError
from lab.manifests import MANIFESTS
from lab.node import Node
from lab.waiting import wait_until

NAME = "pumice"
STATE_DIR = "/var/lib/pumice"

_CTR = ("ctr", "--namespace=k8s.io")
_FINALIZER = "lab.local/exit-code"
_TIMEOUT_S = 300  # An emulated node is slow.


def import_image(node: Node) -> str:
    """Give the node the agent's image, and return its name."""
    reference = agent_image.reference()
    if reference not in node.machine.run(*_CTR, "images", "list", "--quiet").split():
        node.machine.run(*_CTR, "images", "import", str(agent_image.archive()))
    return reference


def tag_image(node: Node, image: str, name: str) -> None:
    """As with a pull, an image that has the name already stays."""
    if name not in node.machine.run(*_CTR, "images", "list", "--quiet").split():
        node.machine.run(*_CTR, "images", "tag", image, name)


def adapt(pod_spec: Json, node: Node) -> None:
    """Give a pod the lab's image, and a way to the API server that needs no kube-proxy."""
    server = urlsplit(node.cluster.server)
    (container,) = pod_spec["containers"]
    container["image"] = import_image(node)
    _set_env(
        container,
        {
            "KUBERNETES_SERVICE_HOST": str(server.hostname),
            "KUBERNETES_SERVICE_PORT": str(server.port),
        },
    )


def base_objects(cluster: Cluster) -> list[Json]:
    return list(yaml.safe_load_all(cluster.kubectl("kustomize", str(MANIFESTS / "base"))))


def agent_pods(node: Node) -> list[Json]:
    """The DaemonSet's pods on a node, terminating ones included."""
    labels, fields = f"app.kubernetes.io/name={NAME}", f"spec.nodeName={node.name}"
    return node.cluster.objects("Pod", names.NAMESPACE, labels=labels, fields=fields)


def agent_pid(node: Node) -> str:
    """Of the agent's own container, as the node's processes are numbered."""
    (pod,) = agent_pods(node)
    container = pod["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
    tasks = (line.split() for line in node.machine.run(*_CTR, "tasks", "list").splitlines())
    return next(pid for task, pid, *_ in tasks if task == container)


class DaemonSetAgent(Agent):
    """The kustomize base, with the node's name in place of the labels that select nodes.

    A cluster has one at a time. It needs `agent_image.archive()` to be called before the lab.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._cluster = node.cluster
        self._applied: list[Json] = []
        self._earlier_log = ""

    def pod(self) -> Json:
        pods = agent_pods(self.node)
        if not pods:
            raise LabError(f"the agent has no pod on {self.node.name}")
        return pods[0]

    def start(self, *flags: str, env: Mapping[str, str] | None = None, wait: bool = True) -> None:
        if agent_pods(self.node):
            raise LabError("the agent is already running")
        self._applied = base_objects(self._cluster)
        for manifest in sorted(self._applied, key=lambda each: each["kind"] == "DaemonSet"):
            if manifest["kind"] == "DaemonSet":
                spec = manifest["spec"]["template"]["spec"]
                adapt(spec, self.node)
                del spec["affinity"]
                spec["nodeSelector"]["kubernetes.io/hostname"] = self.node.name
                spec["containers"][0]["args"] += (*UNPACED, *flags)
                _set_env(spec["containers"][0], env or {})
            self._cluster.apply(manifest)
        if wait:
            self._wait_until_ready()

    def stop(self) -> int:
        name, log = self.pod()["metadata"]["name"], self._pod_log()
        # The finalizer keeps the pod's last status. Its log goes with its container.
        self._set_finalizers(name, [_FINALIZER])
        try:
            with ThreadPoolExecutor(1) as pool:
                following = pool.submit(self._pod_log, "follow=true")
                self._cluster.delete("DaemonSet", NAME, names.NAMESPACE)
                ended = self._cluster.wait_until(
                    lambda: self._status().get("state", {}).get("terminated"),
                    _TIMEOUT_S,
                    "the agent to exit",
                )
            self._earlier_log += max(log, following.result(), key=len)
        finally:
            self._set_finalizers(name, None)
        self._remove_pod()
        return int(ended["exitCode"])

    def kill(self) -> None:
        container = self._status()["containerID"].partition("://")[2]
        # Stopped first: it must neither see kubelet's SIGTERM nor be restarted.
        self.node.machine.run(*_CTR, "tasks", "kill", "--signal=SIGSTOP", container)
        self._earlier_log += self._pod_log()
        self._remove_pod()

    def running(self) -> bool:
        return bool(agent_pods(self.node)) and "running" in self._status().get("state", {})

    def log(self) -> str:
        return self._earlier_log + self._pod_log("previous=true") + self._pod_log()

    def reset(self) -> None:
        self._remove_pod()
        for manifest in self._applied:
            self._cluster.delete(manifest["kind"], manifest["metadata"]["name"], names.NAMESPACE)
        self._applied, self._earlier_log = [], ""
        self.node.machine.run("rm", "-rf", STATE_DIR)

    def _status(self) -> Json:
        return dict(self.pod()["status"].get("containerStatuses", [{}])[0])

    def _pod_log(self, query: str = "") -> str:
        """Empty if there is no such container, or none yet."""
        with contextlib.suppress(LabError):
            pods = f"/api/v1/namespaces/{names.NAMESPACE}/pods"
            name = self.pod()["metadata"]["name"]
            return self._cluster.request("GET", f"{pods}/{name}/log?{query}")
        return ""

    def _set_finalizers(self, pod: str, finalizers: list[str] | None) -> None:
        self._cluster.patch("Pod", pod, {"metadata": {"finalizers": finalizers}}, names.NAMESPACE)

    def _wait_until_ready(self) -> None:
        def settled() -> bool:
            crashed = self._status().get("restartCount")
            return bool(crashed) or condition(self.pod(), "Ready")["status"] == "True"

        def explain() -> str:
            return f"{self.pod()['status']}\n{self.log()}"

        wait_until(settled, _TIMEOUT_S, "the agent's pod to be Ready", explain)
        if self._status()["restartCount"]:
            raise LabError(f"the agent exited:\n{self.log()}")

    def _remove_pod(self) -> None:
        self._cluster.delete("DaemonSet", NAME, names.NAMESPACE)

        def gone() -> bool:
            pods = agent_pods(self.node)
            for pod in pods:
                self._cluster.delete("Pod", pod["metadata"]["name"], names.NAMESPACE, grace_s=1)
            return not pods

        self._cluster.wait_until(gone, _TIMEOUT_S, "the agent's pod to go")


def _set_env(container: Json, variables: Mapping[str, str]) -> None:
    kept = [each for each in container.get("env", []) if each["name"] not in variables]
    container["env"] = kept + [{"name": name, "value": value} for name, value in variables.items()]
