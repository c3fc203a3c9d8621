"""Deletes a converted pod that waits for a node, so that an ordinary one takes its place."""

import re
import time
from typing import Any

import msgspec

from kube import jobs
from kube.client import Api, ApiError, read_object
from kube.conversion.model import Json, Surroundings
from kube.conversion.pod import restored
from kube.conversion.selection import is_replaced_by_its_maker
from kube.conversion.shape import without_nulls
from kube.names import JOB_FINALIZER
from kube.objects import Metadata, Object, Reference

_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")
_POD_QUOTA = re.compile(r"exceeded quota: [^,]+, requested: (count/)?pods=1, used")
_PAUSES_S = (1, 2, 4, 8, 15, 30, 30, 30)


class LostPodError(Exception):
    """A pod is deleted, and could not be made again."""

    def __init__(self, message: str, manifest: Json) -> None:
        super().__init__(message)
        self.manifest = manifest


def replace(api: Api, own: Metadata, around: Surroundings) -> None:
    """A pod that has no controller is made again here. After an ApiError, the pod is as it was."""
    pod = own.reference("Pod")
    pods, ordinary = f"/api/v1/namespaces/{own.namespace}/pods", None
    if own.controller is None and not is_replaced_by_its_maker(own):
        if own.finalizers:
            raise ApiError("it has no controller, and a finalizer would keep its name in use")
        ordinary = _ordinary(msgspec.json.decode(api.get(jobs.path_of(pod))), around)
        try:
            api.create(f"{pods}?dryRun=All", ordinary)
        except ApiError as error:
            # Only the old pod may be in the way, by its name or in a quota on pods.
            if error.status != 409 and not _POD_QUOTA.search(str(error)):
                raise
    if JOB_FINALIZER in own.finalizers:
        jobs.uncount(api, pod)
    try:
        api.delete(jobs.path_of(pod), {"preconditions": {"uid": pod.uid}})
    except ApiError as error:
        if not (ordinary and error.may_pass):
            raise
        _make_again(api, pod, ordinary)  # The answer may be all that was lost.
        if (found := read_object(api, jobs.path_of(pod), Object)) and found.metadata.uid == pod.uid:
            raise
    else:
        if ordinary:
            _make_again(api, pod, ordinary)


def _make_again(api: Api, pod: Reference, manifest: Json) -> None:
    for pause_s in (*_PAUSES_S, None):
        try:
            api.create(f"/api/v1/namespaces/{pod.namespace}/pods", manifest)
        except ApiError as error:
            if error.status == 409:  # There is such a pod.
                return
            # A quota's 403 passes too, once it has counted the old pod out.
            if pause_s is None or not (error.may_pass or error.status == 403):
                problem = f"{pod} is deleted, and could not be made again: {error}"
                raise LostPodError(problem, manifest) from error
            time.sleep(pause_s)
        else:
            return


def _ordinary(stored: Any, around: Surroundings) -> Json:
    pod = restored(without_nulls(stored), around)
    metadata = {key: each for key, each in pod["metadata"].items() if key in _KEPT_METADATA}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
