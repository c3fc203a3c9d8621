"""Ends a Job's pod without the Job counting it, as either a failure or a success.

A Job counts only the pods that have its finalizer. Its controller takes that off a pod which it no
longer wants, and so does Pumice. The Job then starts another pod, with no back-off.
"""

from collections.abc import Mapping
from typing import Any

from kube.client import Api
from kube.names import JOB_FINALIZER, UNCOUNTED, UNCOUNTED_ANNOTATION
from kube.objects import Reference


def path_of(pod: Reference) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def eviction(pod: Reference, grace_s: int) -> dict[str, Any]:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"gracePeriodSeconds": grace_s, "preconditions": {"uid": pod.uid}},
    }


def uncount(api: Api, pod: Reference) -> None:
    """The annotation tells the pod's agent to undo this, if the pod does not go after all."""
    removal = {"$deleteFromPrimitiveList/finalizers": [JOB_FINALIZER]}
    _patch(api, pod, {**removal, "annotations": {UNCOUNTED_ANNOTATION: UNCOUNTED}})


def count_again(api: Api, pod: Reference) -> None:
    _patch(api, pod, {"finalizers": [JOB_FINALIZER], "annotations": {UNCOUNTED_ANNOTATION: None}})


def disown(api: Api, pod: Reference) -> None:
    """Hides a terminating pod from its Job, whose FailJob rules see uncounted pods too."""
    _patch(api, pod, {"ownerReferences": None})


def _patch(api: Api, pod: Reference, metadata: Mapping[str, Any]) -> None:
    # A UID can't be changed, so this fails on a later pod of the same name.
    api.strategic_patch(path_of(pod), {"metadata": {"uid": pod.uid, **metadata}})
