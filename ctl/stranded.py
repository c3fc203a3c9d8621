"""Replaces the converted pods that an uninstall would leave waiting for ever by ordinary ones."""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from kube import jobs
from kube.client import Api, ApiError
from kube.conversion.model import Json, Surroundings
from kube.conversion.pod import restored
from kube.conversion.record import record_in
from kube.conversion.shape import without_nulls
from kube.listing import read_list
from kube.names import JOB_FINALIZER, WEBHOOK_CONFIGURATION_PATH
from kube.objects import Metadata, Pod, Reference

_WAITING = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}
# A replacement is converted too if it comes before the API server has dropped the webhook.
_ROUNDS, _PAUSE_S = 10, 2
_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences")


def replace_stranded(api: Api, around: Surroundings, say: Callable[[str], None]) -> None:
    """Raises ApiError."""
    try:
        api.delete(WEBHOOK_CONFIGURATION_PATH)
    except ApiError as error:
        if error.status != 404:
            raise
    for _ in range(_ROUNDS):
        listed = read_list(api, "/api/v1/pods", Pod, _WAITING, _if_converted).items
        if not (pods := [each for each in listed if each]):
            return
        say(f"replacing {len(pods)} converted pod(s) that can no longer run")
        for own in pods:
            try:
                _replace(api, own, around, say)
            except ApiError as error:
                if error.status not in (404, 409):
                    say(f"cannot replace pod {own.namespace}/{own.name}: {error}")
        time.sleep(_PAUSE_S)


def _if_converted(pod: Pod) -> Metadata | None:
    own = pod.metadata
    return own if record_in(own.annotations) and not own.deletion_timestamp else None


def _replace(api: Api, own: Metadata, around: Surroundings, say: Callable[[str], None]) -> None:
    pod, pods = (
        Reference("Pod", own.name, own.namespace, own.uid),
        f"/api/v1/namespaces/{own.namespace}/pods",
    )
    ordinary = None
    if not any(each.controller for each in own.owner_references):
        ordinary = _ordinary(msgspec.json.decode(api.get(jobs.path_of(pod))), around)
        try:
            api.create(f"{pods}?dryRun=All", ordinary)
        except ApiError as error:
            if error.status != 409:  # Only its name may be in the way.
                raise
    if JOB_FINALIZER in own.finalizers:
        jobs.uncount(api, pod)
    api.create(f"{jobs.path_of(pod)}/eviction", jobs.eviction(pod, 0))
    if ordinary:
        try:
            api.create(pods, ordinary)
        except ApiError as error:
            text = msgspec.json.encode(ordinary).decode()
            say(f"pod {pod.path} is deleted, and could not be made again ({error}). It was: {text}")


def _ordinary(stored: Any, around: Surroundings) -> Json:
    pod = restored(without_nulls(stored), around)
    metadata = {key: each for key, each in pod["metadata"].items() if key in _KEPT_METADATA}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
