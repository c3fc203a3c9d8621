"""A handle on the running lab's cluster."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from lab import names, waiting
from lab.api import Api, Json
from lab.commands import run
from lab.layout import run_dir

T = TypeVar("T")

# Owners come before their pods, which they would otherwise replace.
_WORKLOAD_KINDS = ("Deployment", "DaemonSet", "ReplicaSet", "Job", "PodDisruptionBudget")


class Cluster(Api):
    """The API server, with the things that tests often ask of it."""

    def __init__(self) -> None:
        self.kubeconfig = run_dir() / "kubeconfig"
        super().__init__(self.kubeconfig)
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": names.NAMESPACE}})

    def kubectl(self, *arguments: str, timeout_s: float = 60) -> str:
        return run("kubectl", "--kubeconfig", self.kubeconfig, *arguments, timeout_s=timeout_s)

    def configure(self, config: Mapping[str, Any] | str) -> None:
        """Set the agent's ConfigMap, from a dictionary or from raw text."""
        text = config if isinstance(config, str) else json.dumps(config)
        metadata = {"name": names.CONFIG_MAP, "namespace": names.NAMESPACE}
        data = {names.CONFIG_KEY: text}
        self.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})

    def pods(self, app: str = "", phase: str = "") -> list[Json]:
        """Pods that are not being deleted, optionally only those of one app or in one phase."""
        found = self.objects(
            "Pod", labels=app and f"app={app}", fields=phase and f"status.phase={phase}"
        )
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def wait_running(self, app: str, count: int = 1, timeout_s: float = 60) -> list[Json]:
        """Wait until an app has so many Ready pods, and return them."""

        def enough() -> list[Json]:
            ready = [pod for pod in self.pods(app) if condition(pod, "Ready")["status"] == "True"]
            return ready if len(ready) >= count else []

        return self.wait_until(enough, timeout_s, f"{count} Ready pod(s) of {app}")

    def exec(self, pod: Json, script: str, container: str = "", timeout_s: float = 60) -> str:
        """Run a shell script in a pod and return its output; LabError if it fails."""
        target = _kubectl_target(pod, container)
        return self.kubectl("exec", *target, "--", "sh", "-c", script, timeout_s=timeout_s)

    def logs(self, pod: Json, container: str = "") -> str:
        return self.kubectl("logs", *_kubectl_target(pod, container))

    def events(self, subject: Json, reason: str = "") -> list[Json]:
        """The events about an object, also after it has gone."""
        metadata = subject["metadata"]
        fields = f"involvedObject.name={metadata['name']}" + (reason and f",reason={reason}")
        found = self.objects("Event", metadata.get("namespace", "default"), fields=fields)
        # kubelet gives a node's name as its UID.
        own = (metadata["uid"], metadata["name"], None)
        return [event for event in found if event["involvedObject"].get("uid") in own]

    def wait_until(self, predicate: Callable[[], T | None], timeout_s: float, what: str) -> T:
        """Return the predicate's first true result, or fail with the state of the cluster."""
        return waiting.wait_until(predicate, timeout_s, what, self.describe)

    def holds_for(self, predicate: Callable[[], object], duration_s: float, what: str) -> None:
        """Fail, with the state of the cluster, if the predicate is false within the duration."""
        waiting.holds_for(predicate, duration_s, what, self.describe)

    def describe(self) -> str:
        """Nodes, pods and the latest warnings, a line each."""
        lines = [
            f"node {node['metadata']['name']}: allocatable {node['status'].get('allocatable')}, "
            f"taints {[taint['key'] for taint in node['spec'].get('taints', [])]}"
            for node in self.objects("Node")
        ]
        for pod in self.objects("Pod"):
            status, ending = pod["status"], "deletionTimestamp" in pod["metadata"]
            why = status.get("message") or condition(pod, "PodScheduled").get("message", "")
            phase = "Terminating" if ending else status["phase"]
            lines.append(f"pod {pod['metadata']['name']}: {phase} {why}")
        warnings = self.objects("Event", fields="type=Warning")
        for event in sorted(warnings, key=lambda each: each["metadata"]["creationTimestamp"])[-8:]:
            subject = event["involvedObject"]["name"]
            lines.append(f"warning on {subject}: {event.get('reason')}: {event.get('message')}")
        return "\n".join(lines)

    def remove_workloads(self) -> None:
        """Empty the default namespace, and wait until kubelet has let go of its pods."""
        for kind in _WORKLOAD_KINDS:
            self.delete(kind)

        def gone() -> bool:
            self.delete("Pod", grace_s=1)
            return not self.objects("Pod")

        self.wait_until(gone, 60, "every pod to go")

    def reset(self) -> None:
        """Remove workloads, events and the agent's ConfigMap."""
        self.remove_workloads()
        self.delete("ConfigMap", names.CONFIG_MAP, names.NAMESPACE)
        for namespace in ("default", names.NAMESPACE):
            self.delete("Event", namespace=namespace)


def condition(subject: Json, kind: str) -> Json:
    """One of an object's status conditions; its status is "Unknown" if it has none such."""
    conditions = subject["status"].get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {"status": "Unknown"})


def _kubectl_target(pod: Json, container: str) -> list[str]:
    metadata, chosen = pod["metadata"], container or pod["spec"]["containers"][0]["name"]
    return ["-n", metadata.get("namespace", "default"), metadata["name"], "-c", chosen]
