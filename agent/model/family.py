"""The pods that a pod is a replica of, through all revisions of its Deployment or the like."""

from typing import NamedTuple

from kube.names import pod_name_prefix
from kube.objects import Metadata

# Any other label may change with a release.
_NAME_LABELS = ("app", "app.kubernetes.io/name", "k8s-app")
_HASH_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")


class Family(NamedTuple):
    namespace: str
    name: str
    selector: str  # A label selector that matches all of them, and perhaps others.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def has(self, pod_name: str) -> bool:
        return pod_name.startswith(pod_name_prefix(self.name))


def family_of(pod: Metadata) -> Family | None:
    if (controller := pod.controller) is None:
        return None
    name = controller.name
    for key in _HASH_LABELS:
        name = name.removesuffix(f"-{pod.labels.get(key)}")
    shared = (f"{key}={pod.labels[key]}" for key in _NAME_LABELS if key in pod.labels)
    return Family(pod.namespace, name, ",".join(shared))
