"""What the GPU extender asks of single pods. The calls block, and raise ApiError."""

import time
from collections.abc import Mapping
from urllib.parse import quote

from extender.gpu.grant import TILES_ANNOTATION, TIME_ANNOTATION, Grant, annotations_of
from extender.gpu.inventory import DESCHEDULE_LABEL
from kube.client import Api, ApiError, read_object
from kube.objects import Pod, Reference

VOID_ANNOTATION = "pumice.io/gpu-claim-void"


class Pods:
    def __init__(self, api: Api) -> None:
        self._api = api

    def read(self, pod: Reference) -> Pod | None:
        """Returns the pod as it is now, or None if it is gone or another has its name."""
        found = read_object(self._api, _path(pod), Pod)
        return found if found and found.metadata.uid == pod.uid else None

    def bind(self, pod: Pod, node: str, grant: Grant | None) -> None:
        """Sets node and annotations in one write, which holds only for this version of the pod."""
        own, annotations = pod.metadata, {}
        if grant:
            annotations = {**annotations_of(grant), TIME_ANNOTATION: str(time.time_ns())}
            if not annotations[TILES_ANNOTATION] and TILES_ANNOTATION not in own.annotations:
                del annotations[TILES_ANNOTATION]
        identity = {"name": own.name, "uid": own.uid, "resourceVersion": own.resource_version}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {**identity, "annotations": annotations},
            "target": {"kind": "Node", "name": node},
        }
        self._api.create(f"{_path(Reference('Pod', own.name, own.namespace))}/binding", binding)

    def outdate(self, pod: Reference, resource_version: str) -> None:
        """Gives the pod another version, so that no binding of this one can land."""
        change = {
            "resourceVersion": resource_version,
            "annotations": {VOID_ANNOTATION: resource_version},
        }
        self._patch(pod, change)

    def label(self, pod: Reference, is_descheduled: bool) -> None:
        self._patch(pod, {"labels": {DESCHEDULE_LABEL: "gpu" if is_descheduled else None}})

    def _patch(self, pod: Reference, metadata: Mapping[str, object]) -> None:
        try:
            self._api.merge_patch(_path(pod), {"metadata": {"uid": pod.uid, **metadata}})
        except ApiError as error:
            is_another = error.status == 422 and "metadata.uid" in str(error)
            if error.status not in (404, 409) and not is_another:
                raise


def _path(pod: Reference) -> str:
    return f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(pod.name, safe='')}"
